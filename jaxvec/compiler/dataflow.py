"""Finds out by tracing whether a function uses its argument."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import partial_eval as pe


def depends_on(fn: Callable[[Any], Any], value: Any) -> bool:
    """Say whether any result of `fn(value)` is computed from `value`."""
    jaxpr = jax.make_jaxpr(fn)(value).jaxpr
    _, used = pe.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return any(used[len(used) - len(jax.tree.leaves(value)) :])
