"""For wrappers that change each Box of a space, and leave its other parts alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.core import VecEnv, Wrapper, check_vec_env, spaces
from jaxvec.support.layout import leaves, map_space

Function = Callable[[Any], Any]

# Old envs write an unbounded side as the largest float32.
_UNBOUNDED = 1e38


def map_boxes(
    wrapper: Wrapper, env: VecEnv, side: str, change: Callable[[Box], tuple[Space, Function]]
) -> tuple[Function, Space]:
    """Apply `change(box) -> (new space, function)` all over an action or observation space.

    Return the function for one lane's whole value, and the whole new space.
    """
    space = getattr(check_vec_env(type(wrapper).__name__, env), f"single_{side}_space")

    def suits(leaf: Space) -> bool:
        return isinstance(leaf, Box) and (side == "observation" or spaces.is_float(leaf))

    if not any(leaves(space, map_space(lambda leaf, _: suits(leaf), space))):
        kind = "a Box" if side == "observation" else "a Box of floats"
        raise TypeError(
            f"{type(wrapper).__name__} needs {kind} in the {side} space, which is {space}. "
            "Leave this wrapper out."
        )
    changes = map_space(lambda leaf, _: change(leaf) if suits(leaf) else (leaf, None), space)
    new_space = spaces.replace_leaves(space, lambda _, pair: pair[0], changes)
    return partial(_convert, space, changes), new_space


def _convert(space: Space, changes: Any, value: Any) -> Any:
    return map_space(lambda _, __, pair, x: pair[1](x) if pair[1] else x, space, changes, value)


def bounds(box: Box, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return finite bounds in the box's shape: those given, or else the box's own."""
    dtype = box.dtype if spaces.is_float(box) else np.float32
    start = per_dimension("low", box.low if low is None else low, box).astype(dtype)
    end = per_dimension("high", box.high if high is None else high, box).astype(dtype)
    if not (np.abs([start, end], dtype=float) < _UNBOUNDED).all():
        raise ValueError(f"{box} needs finite bounds here: pass `low` and `high`.")
    if not (start < end).all():
        raise ValueError(f"`low` must be below `high` in each dimension, got {start} and {end}.")
    return start, end


def per_dimension(name: str, value: Any, box: Box) -> np.ndarray:
    """Spread one number, or one a dimension, over the box's shape."""
    array = np.asarray(value)
    if array.shape not in ((), box.shape, (box.low.size,)):
        raise ValueError(
            f"`{name}` must be one number or one a dimension of {box}, got shape {array.shape}."
        )
    return np.resize(array, box.shape)
