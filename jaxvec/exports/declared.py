"""The spaces that an export shows."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium import Space

from jaxvec.core import spaces
from jaxvec.support.layout import bound_restorer, leaves, map_space
from jaxvec.support.opaque import Opaque
from jaxvec.support.pytrees import PyTree


def unrounded(space: Space, own: Space) -> Space:
    """Return a host env's `own` space, such as one of float64, unless a wrapper has changed it."""
    return own if spaces.canonical(own, "") == space else space


def bounds_restorer(space: Space) -> Callable[[PyTree], PyTree] | None:
    """Return what undoes JAX's rounding at the bounds, in place, if that would leave the space."""
    restorers = map_space(lambda leaf, _: bound_restorer(leaf, spaces.dtype_of(leaf)), space)

    def restored(_: Space, __: str, restore: Any, batch: Any) -> Any:
        if restore:
            restore(batch)
        return batch

    return partial(map_space, restored, space, restorers) if any(leaves(space, restorers)) else None


def for_caller(space: Space, keeps_seed: bool) -> Any:
    """Copy a space, so that seeding it moves no other env's samples."""
    space = spaces.replace_leaves(space, lambda x: x.space if isinstance(x, Opaque) else x)
    space = copy.deepcopy(space)
    if not keeps_seed:
        space.seed()
    return space
