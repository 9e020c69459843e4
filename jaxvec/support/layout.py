"""Walks Gymnasium spaces together with their values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

LEAF_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
# The reward space of an env that declares none.
ONE_NUMBER = Box(-np.inf, np.inf, (), np.float32)


def map_space(fn: Callable[..., Any], space: Any, *values: Any, path: str = "") -> Any:
    """Call `fn(leaf, path, *parts)` at each leaf space, and nest the results as the space does."""
    if isinstance(space, LEAF_SPACES):
        return fn(space, path, *values)
    if isinstance(space, Dict):
        for value in values:
            if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
                raise TypeError(f"{path} must be a dict with keys {list(space)}, {_got(value)}.")
        return {
            key: map_space(fn, part, *(value[key] for value in values), path=f"{path}[{key!r}]")
            for key, part in space.spaces.items()
        }
    if isinstance(space, Tuple):
        for value in values:
            if not isinstance(value, tuple | list) or len(value) != len(space):
                raise TypeError(f"{path} must be a tuple of {len(space)} parts, {_got(value)}.")
        return tuple(
            map_space(fn, part, *(value[i] for value in values), path=f"{path}[{i}]")
            for i, part in enumerate(space.spaces)
        )
    raise not_an_array(path, space)


def not_an_array(path: str, space: Any) -> TypeError:
    return TypeError(
        f"{path} is {space!r}, which cannot be an array. Compiled code takes Gymnasium's Box, "
        "Discrete, MultiDiscrete, MultiBinary, Dict and Tuple. To drop a part of a host env's "
        "observation, pass a factory such as "
        "`lambda: gymnasium.wrappers.FilterObservation(gymnasium.make(id), keys_to_keep)`."
    )


def _got(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"got keys {list(value)}"
    size = f" of length {len(value)}" if isinstance(value, tuple | list) else ""
    return f"got {type(value).__name__}{size}"


def check_supported(space: Space, name: str) -> None:
    map_space(lambda *_: None, space, path=name)


def integer_bounds(leaf: Any, dtype: Any = np.int64) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest values of a space of integers that `dtype` can hold."""
    if isinstance(leaf, Discrete):
        low, high = np.asarray(leaf.start), np.add(leaf.start, np.subtract(leaf.n, 1))
    elif isinstance(leaf, MultiDiscrete):
        low, high = leaf.start, np.add(leaf.start, np.subtract(leaf.nvec, 1))
    elif isinstance(leaf, MultiBinary):
        low, high = np.zeros(leaf.shape, np.int8), np.ones(leaf.shape, np.int8)
    else:
        low, high = leaf.low, leaf.high
    if np.can_cast(low.dtype, dtype):
        return np.asarray(low, dtype), np.asarray(high, dtype)
    limits = np.iinfo(dtype)
    low, high = np.clip(np.array([low, high], object), limits.min, limits.max)
    return np.asarray(low, dtype), np.asarray(high, dtype)


def check_action(leaf: Space, path: str, batch: np.ndarray, dtype: Any) -> None:
    """Refuse discrete actions that are out of range, and integers that `dtype` cannot hold."""
    if isinstance(leaf, Box):
        wrong = batch.astype(dtype) != batch
    else:
        low, high = integer_bounds(leaf)
        wrong = (batch < low) | (batch > high)
    if np.count_nonzero(wrong):
        lane = np.argwhere(wrong)[0, 0]
        raise ValueError(f"{path} is {batch[lane]} in lane {lane}, which is outside {leaf}.")


def leaves(space: Space, value: Any) -> list[Any]:
    """Return the parts of `value` at the space's leaves, in the space's order."""
    found: list[Any] = []
    map_space(lambda _, __, part: found.append(part), space, value)
    return found


def is_reward_space(space: Any) -> bool:
    if isinstance(space, Dict):
        return len(space) > 0 and all(map(is_reward_space, space.values()))
    return isinstance(space, Box) and space.low.size > 0


def is_one_number(space: Space) -> bool:
    return space.shape == ()


def has_box(space: Space) -> bool:
    return any(leaves(space, map_space(lambda leaf, _: isinstance(leaf, Box), space)))


def range_check(space: Space) -> Callable[[Sequence[np.ndarray], np.ndarray], None]:
    """Return `check(leaves_of_a_batch, active)`, which refuses discrete actions out of range."""
    parts = leaves(space, map_space(lambda leaf, path: (leaf, path), space, path="action"))
    discrete = [
        (i, leaf, path, range_test(leaf))
        for i, (leaf, path) in enumerate(parts)
        if not isinstance(leaf, Box)
    ]

    def check(batch: Sequence[np.ndarray], active: np.ndarray) -> None:
        for i, leaf, path, is_within in discrete:
            if not is_within(batch[i]):
                low = integer_bounds(leaf)[0]
                used = np.where(active.reshape(-1, *(1,) * low.ndim), batch[i], low)
                check_action(leaf, path, used, used.dtype)

    return check


def range_test(leaf: Space) -> Callable[[np.ndarray], bool]:
    """Return a quick test that a batch of integers is all within a discrete space."""
    low, high = integer_bounds(leaf)
    if low.ndim:
        return lambda x: not (np.count_nonzero(x < low) or np.count_nonzero(x > high))
    least, most = low.item(), high.item()
    # `argmin` starts several times sooner than `min` or a comparison.
    return lambda x: least <= x.item(x.argmin()) and x.item(x.argmax()) <= most


def widest(a: Any, b: Any) -> Space | None:
    """Return the space that holds both, if they differ at most in the bounds of their Boxes."""
    if a == b:
        return a
    if isinstance(a, Box) and isinstance(b, Box) and (a.shape, a.dtype) == (b.shape, b.dtype):
        low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
        return Box(np.asarray(low), np.asarray(high), a.shape, a.dtype.type)
    if isinstance(a, Dict) and isinstance(b, Dict) and set(a) == set(b):
        named: Any = [(key, widest(part, b[key])) for key, part in a.items()]
        return None if any(part is None for _, part in named) else Dict(named)
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a) == len(b):
        parts: Any = list(map(widest, a, b))
        return None if any(part is None for part in parts) else Tuple(parts)
    return None


def bound_restorer(leaf: Space, carrier: np.dtype) -> Callable[[np.ndarray], None] | None:
    """Return what puts exact bounds back in a batch whose `carrier` rounded them, if it does."""
    if not (isinstance(leaf, Box) and leaf.dtype.kind == "f"):
        return None
    with np.errstate(over="ignore"):
        pairs = [(x, x.astype(carrier).astype(x.dtype)) for x in (leaf.low, leaf.high)]
    pairs = [(exact, rounded) for exact, rounded in pairs if (exact != rounded).any()]

    def restore(batch: np.ndarray) -> None:
        for exact, rounded in pairs:
            np.copyto(batch, exact, where=batch == rounded)

    return restore if pairs else None
