"""Finds one wrapper's state in the state of a whole stack."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxvec.core import State
from jaxvec.support.pytrees import find

T = TypeVar("T")


def read_stats(state: State, kind: type[T], read: Callable[[T], Any]) -> Any:
    """Apply `read` to the outermost state of type `kind`, for each run that `state` holds."""
    wrapper = kind.__name__.removesuffix("State")
    if not isinstance(state, State):
        raise TypeError(f"{wrapper}.stats takes an env's state, got {type(state).__name__}.")
    if (found := find(state, kind)) is None:
        raise ValueError(f"There is no {wrapper} in this state's stack ({state.made_by}).")
    for _ in state.batch_shape:
        read = jax.vmap(read)
    # NaN stands here for episodes not yet played, and is no fault.
    with jax.debug_nans(False):
        return read(found.replace(inner=None))  # type: ignore[attr-defined]
