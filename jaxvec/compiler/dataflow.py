"""Finds out by tracing whether a function uses its argument."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def depends_on(fn: Callable[[Any], Any], value: Any) -> bool:
    """Say whether any result of `fn(value)` is computed from `value`."""
    try:
        # `vmap` refuses to leave a result unmapped if it was computed from a mapped input.
        jax.eval_shape(lambda: jax.vmap(fn, out_axes=None)(jax.tree.map(_twice, value)))
    except (NotImplementedError, ValueError):
        return True
    return False


def _twice(array: Any) -> jax.Array:
    return jnp.stack([array, array])
