"""Converts old gym's spaces."""

from typing import Any

import gymnasium
from gymnasium import spaces


def as_space(space: Any) -> Any:
    """Return the Gymnasium space for one of Gymnasium's or of old `gym`'s."""
    if isinstance(space, gymnasium.Space) and not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in kinds:
        return spaces.Dict([(key, as_space(part)) for key, part in space.spaces.items()])
    if "Tuple" in kinds:
        return spaces.Tuple(as_space(part) for part in space.spaces)
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    raise TypeError(f"{space!r} is not a space that jaxvec can turn into arrays.")
