"""Stands in for the parts of a host env's spaces that cannot be arrays, such as text.

Compiled code sees a constant there. An export carries the real values beside it.
"""

from collections.abc import Callable, Iterable
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, Tuple

from jaxvec.support.layout import LEAF_SPACES, leaves, map_space

# The entry of an info in which a lane's values travel.
OBJECTS = "jaxvec objects"


class Opaque(Discrete):
    def __init__(self, space: Space) -> None:
        super().__init__(1)
        self.space = space

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Opaque) and self.space == other.space

    def __repr__(self) -> str:
        return repr(self.space)


def covered(space: Any) -> Any:
    """Return the space with an `Opaque` for each part that cannot be an array."""
    if isinstance(space, Dict):
        return Dict([(key, covered(part)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple(map(covered, space))
    return (
        space if isinstance(space, LEAF_SPACES) or not isinstance(space, Space) else Opaque(space)
    )


def opaque_parts(space: Space, path: str = "") -> list[tuple[str, Space]]:
    """Return the path and the real space of each stand-in."""
    parts = leaves(space, map_space(lambda leaf, path: (path, leaf), space, path=path))
    return [(path, leaf.space) for path, leaf in parts if isinstance(leaf, Opaque)]


def take_objects(space: Space, value: Any, blank: Any, path: str) -> tuple[Any, list[Any]]:
    """Return `value` with `blank` at each stand-in, and what was there."""
    found: list[Any] = []

    def take(part: Any) -> Any:
        found.append(part)
        return blank

    return _at_stand_ins(take, space, value, path), found


def put_objects(space: Space, value: Any, objects: Iterable[Any]) -> Any:
    rest = iter(objects)
    return _at_stand_ins(lambda _: next(rest), space, value, "")


def _at_stand_ins(fn: Callable[[Any], Any], space: Space, value: Any, path: str) -> Any:
    return map_space(lambda s, _, x: fn(x) if isinstance(s, Opaque) else x, space, value, path=path)
