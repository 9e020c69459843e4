"""Helpers for arrays that have the lanes last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.program import Equation

Arrays = Sequence[Any]
Rule = Callable[..., Arrays]

# LLVM unrolls a shorter loop, and then does not vectorize it.
LONG_LOOP = 40

# XLA fuses nothing across a barrier, so the value is written to memory.
stored = lax.optimization_barrier


def width(*arrays: Any) -> int:
    return max((x.shape[-1] for x in arrays), default=1)


def shared(x: Any) -> Any:
    """Return `x` as a value that all lanes share."""
    return np.asarray(x)[..., None] if isinstance(x, np.ndarray) else lax.expand_dims(x, [x.ndim])


def place(x: Any, shape: Sequence[int], dims: Sequence[int]) -> Any:
    """Broadcast `x` to `shape`. Its axes become `dims`, in any order, and its lanes stay last."""
    order = [*np.argsort(dims).tolist(), len(dims)]
    x = lax.transpose(x, order) if order != sorted(order) else x
    if x.shape == tuple(shape):
        return x
    return lax.broadcast_in_dim(x, shape, (*sorted(dims), len(shape) - 1))


def widen(x: Any, lanes: int) -> Any:
    return place(x, (*x.shape[:-1], lanes), range(x.ndim - 1))


def alike(*arrays: Any) -> list[Any]:
    lanes = width(*arrays)
    return [widen(x, lanes) for x in arrays]


def choose(flag: Any, new: Any, old: Any) -> Any:
    """Select by flags whose axes, but for the lanes, are the first of the values' axes."""
    shape = (*new.shape[:-1], width(flag, new, old))
    return lax.select(*(place(x, shape, range(x.ndim - 1)) for x in (flag, new, old)))


def row(x: Any, index: Any, axis: int = 0) -> Any:
    if isinstance(index, int):
        return lax.index_in_dim(x, index, axis, keepdims=False)
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


def set_row(x: Any, index: Any, new: Any) -> Any:
    return lax.dynamic_update_index_in_dim(x, new, index, 0, allow_negative_indices=False)


def is_narrow(shape: Sequence[int]) -> bool:
    """Say whether one lane's array would be quicker to loop over with its axes merged."""
    lengths = [length for length in shape if length > 1]
    return shape[-1] == 1 and math.prod(shape) >= LONG_LOOP and lengths[-1] < LONG_LOOP


def view(x: Any, shape: Sequence[int]) -> Any:
    """Reshape in memory. A fused reshape would divide its index for every entry."""
    return stored(lax.reshape(stored(x), shape))


def take(x: Any, corner: Arrays, sizes: Sequence[int], *, in_loop: bool = False) -> Any:
    """Return a window of every lane. Its `corner` is int32, and in bounds."""
    whole, corner, window = _merged(x.shape, corner, sizes, in_loop)
    source = x if whole == x.shape else view(x, whole)
    part = lax.dynamic_slice(source, corner, window, allow_negative_indices=False)
    return part if whole == x.shape else view(part, (*sizes, 1))


def put(x: Any, corner: Arrays, part: Any, *, in_loop: bool = False) -> Any:
    """Return `x` with a window of every lane replaced."""
    whole, corner, window = _merged(x.shape, corner, part.shape[:-1], in_loop)
    if whole == x.shape:
        return lax.dynamic_update_slice(x, part, corner, allow_negative_indices=False)
    args = view(x, whole), view(part, window), corner
    return view(lax.dynamic_update_slice(*args, allow_negative_indices=False), x.shape)


def _merged(shape: Any, corner: Arrays, sizes: Sequence[int], in_loop: bool) -> tuple[Any, ...]:
    """In one lane, merge each axis that a large window spans with the axis before it.

    In a loop that reads and writes an array, a view of it would make XLA copy it at every turn.
    """
    if in_loop or shape[-1] > 1 or math.prod(sizes) < LONG_LOOP // 2:
        return shape, [*corner, np.int32(0)], [*sizes, shape[-1]]
    axes: list[tuple[int, Any, int]] = []
    for length, start, size in zip(shape, corner, sizes, strict=False):
        if axes and size == length:
            outer_length, outer_start, outer_size = axes.pop()
            length, start, size = (
                outer_length * length,
                outer_start * np.int32(size),
                outer_size * size,
            )
        axes.append((length, start, size))
    lengths, starts, window = zip(*axes, strict=True)
    return (*lengths, 1), [*starts, np.int32(0)], [*window, 1]


def count(length: Any, body: Callable[[Any, Any], Any], start: Any, first: int = 0) -> Any:
    """A `fori_loop` with an int32 index. With one turn it is only a call."""
    if isinstance(length, int) and length - first <= 1:
        return body(np.int32(first), start) if length > first else start

    def turn(loop: Any) -> Any:
        return lax.add(loop[0], np.int32(1)), body(*loop)

    stop = np.int32(length) if isinstance(length, int) else length
    return lax.while_loop(lambda loop: lax.lt(loop[0], stop), turn, (np.int32(first), start))[1]


def rebind(eqn: Equation, *args: Any, **changes: Any) -> Arrays:
    params = eqn.params | changes
    # A layout over devices has an entry for each axis, and there is one axis more now.
    params |= {name: None for name in ("sharding", "out_sharding") if name in params}
    results = eqn.primitive.bind(*args, **params)
    return results if eqn.primitive.multiple_results else [results]
