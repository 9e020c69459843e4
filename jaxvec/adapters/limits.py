"""Tells a time limit from a termination, in envs that report both as one flag."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp

from jaxvec.support.arguments import INT32_MAX


def step_with_and_without(step: Callable[[Any], Any], limit: Any) -> tuple[Any, Any]:
    """Return `step(limit)`, and that step under a longer limit, where only the task can end."""
    longer = jnp.minimum(limit, INT32_MAX - 1) + 1
    try:
        # Under `vmap`, only what depends on the limit is computed twice.
        both = jax.vmap(step)(jnp.stack([jnp.asarray(limit, longer.dtype), longer]))
    except TypeError:
        return step(limit), step(limit + 1)  # This env needs its limit as a Python number.
    return jax.tree.map(itemgetter(0), both), jax.tree.map(itemgetter(1), both)


def steps_taken(state: Any) -> Any:
    """Return the count that an env's state keeps, or 0 if it has none by a usual name."""
    counts = (getattr(state, name, None) for name in ("step_count", "time", "timestep", "step"))
    return next((count for count in counts if count is not None and not callable(count)), 0)
