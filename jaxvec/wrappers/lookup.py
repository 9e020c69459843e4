"""Finds one wrapper's state in the state of a whole stack."""

from typing import TypeVar

from jaxvec.core import State
from jaxvec.pytrees import find

T = TypeVar("T")


def own_state(state: State, kind: type[T]) -> T:
    """Return the outermost state of type `kind`, which is named after its wrapper."""
    wrapper = kind.__name__.removesuffix("State")
    if not isinstance(state, State):
        raise TypeError(f"{wrapper}.stats takes an env's state, got {type(state).__name__}.")
    if (found := find(state, kind)) is None:
        raise ValueError(f"There is no {wrapper} in this state's stack ({state.made_by}).")
    return found
