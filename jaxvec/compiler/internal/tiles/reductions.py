"""The rules for reductions, running totals and small products of matrices.

XLA's own would loop over one lane's entries, or call a library, which a kernel cannot do.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from jax import lax

from jaxvec.compiler.internal.kernel import calls_library
from jaxvec.compiler.internal.tiles.arrays import (
    LONG_LOOP,
    Arrays,
    Rule,
    count,
    is_narrow,
    place,
    rebind,
    row,
    set_row,
    stored,
    view,
    width,
)
from jaxvec.compiler.internal.tiles.program import Equation

# So few rows are combined with no loop.
UNROLLED = 4
# XLA splits a reduction of a longer axis into padded windows, which are slow.
_LONGEST_AXIS = 32
# XLA's running totals go by blocks of this length. The same order gives the same rounding.
_BLOCK = 16

TOTALS = {
    "reduce_and": lax.bitwise_and,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_prod": lax.mul,
    "reduce_sum": lax.add,
    "reduce_xor": lax.bitwise_xor,
}
_RUNNING = {"cummax": lax.max, "cummin": lax.min, "cumprod": lax.mul, "cumsum": lax.add}


def as_rows(x: Any, axes: Sequence[int]) -> Any:
    """Merge `axes` into one, and put it first."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (math.prod(x.shape[axis] for axis in axes), *(x.shape[axis] for axis in others))
    return lax.reshape(lax.transpose(x, (*axes, *others)), shape)


def from_rows(rows: Any, axis: int) -> Any:
    return lax.transpose(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)))


def _fold(rows: int, step: Callable[[Any, Any], Any], first: Any) -> Any:
    if rows <= UNROLLED:
        return reduce(lambda total, i: step(i, total), range(1, rows), first)
    return count(rows, step, first, first=1)


def total_of(combine: Any, rows: int, get_row: Callable[[Any], Any]) -> Any:
    return _fold(rows, lambda i, total: combine(total, get_row(i)), get_row(0))


def _total_of_rows(combine: Any, rows: Any) -> Any:
    return total_of(combine, len(rows), partial(row, rows))


def _total(eqn: Equation, x: Any) -> Arrays:
    combine, axes = TOTALS[eqn.primitive.name], [int(axis) for axis in eqn.params["axes"]]
    if width(x) > 1:
        return [_total_across(combine, x, sorted(axes))]
    if is_narrow(x.shape) and len(axes) == x.ndim - 1:
        x, axes = view(x, (x.size, 1)), [0]
    return [_total_of_one_lane(eqn, x, axes)]


def _total_across(combine: Any, x: Any, axes: list[int]) -> Any:
    """Any but the first axes are sliced where they are, since moving them would be a copy."""
    if axes == list(range(len(axes))):
        return _total_of_rows(combine, as_rows(x, axes))
    *others, axis = axes
    total = total_of(combine, x.shape[axis], partial(row, x, axis=axis))
    return _total_across(combine, total, others)


def _total_of_one_lane(eqn: Equation, x: Any, axes: list[int]) -> Any:
    axis = next((axis for axis in axes if x.shape[axis] > _LONGEST_AXIS), None)
    combine = TOTALS[eqn.primitive.name]
    if axis is None and calls_library(x.dtype.name, x.size):
        return _total_of_rows(combine, as_rows(x, axes))
    if axis is None:
        return rebind(eqn, x, axes=tuple(axes))[0]
    half = x.shape[axis] // 2
    first, second, *odd = (
        lax.slice_in_dim(x, start, min(start + half, x.shape[axis]), axis=axis)
        for start in range(0, x.shape[axis], half)
    )
    both = combine(first, second)
    parts = [stored(both) if half >= LONG_LOOP else both, *odd]
    return reduce(combine, (_total_of_one_lane(eqn, part, axes) for part in parts))


def _place_of_best(beats: Any, eqn: Equation, x: Any) -> Arrays:
    if width(x) == 1:
        return rebind(eqn, x)
    rows, dtype = as_rows(x, eqn.params["axes"]), eqn.params["index_dtype"]

    def visit(i: Any, found: Any) -> Any:
        (best, index), value = found, row(rows, i)
        wins = beats(value, best)
        if x.dtype.kind == "f":
            wins |= lax.ne(value, value) & lax.eq(best, best)  # The first NaN wins.
        return lax.select(wins, value, best), lax.select(wins, lax.full_like(index, i), index)

    return [_fold(len(rows), visit, (row(rows, 0), lax.full(rows.shape[1:], 0, dtype)))[1]]


def _running(eqn: Equation, x: Any) -> Arrays:
    combine, axis = _RUNNING[eqn.primitive.name], eqn.params["axis"]
    turn = partial(lax.rev, dimensions=(0,) if eqn.params["reverse"] else ())
    return [from_rows(turn(_running_by_blocks(combine, turn(as_rows(x, [axis])))), axis)]


def _running_by_blocks(combine: Any, rows: Any) -> Any:
    def visit(i: Any, done: Any) -> Any:
        total = combine(done[0], row(rows, i))
        return total, set_row(done[1], i, total)

    if len(rows) <= _BLOCK:
        return count(len(rows), visit, (row(rows, 0), rows), first=1)[1]
    blocks, rest = -(-len(rows) // _BLOCK), rows.shape[1:]
    margins = [(0, blocks * _BLOCK - len(rows), 0)] + [(0, 0, 0)] * len(rest)
    padded = view(lax.pad(rows, rows.dtype.type(0), margins), (blocks, _BLOCK, *rest))
    within = _running_by_blocks(combine, as_rows(padded, [1]))
    before = _running_by_blocks(combine, within[-1, :-1])
    later = stored(combine(within[:, 1:], lax.broadcast(before, (_BLOCK,))))
    whole = from_rows(stored(lax.concatenate([within[:, :1], later], 1)), 1)
    return view(view(whole, (1, *whole.shape)), (blocks * _BLOCK, *rest))[: len(rows)]


def products_in(dot: Equation) -> int:
    summed = dot.params["dimension_numbers"][0][0]
    return dot.outvars[0].aval.size * math.prod(dot.invars[0].aval.shape[axis] for axis in summed)


def _dot(eqn: Equation, *args: Any) -> Arrays:
    (summed, paired), out = eqn.params["dimension_numbers"], eqn.outvars[0].aval
    lengths = [args[0].shape[axis] for axis in summed[0]]
    shape, factors = (*lengths, *out.shape, width(*args)), []
    free = iter(range(len(lengths) + len(paired[0]), len(shape)))
    for x, own_summed, own_paired in zip(args, summed, paired, strict=True):
        both = [*own_summed, *own_paired]
        dims = [both.index(axis) if axis in both else next(free) for axis in range(x.ndim - 1)]
        factors.append(place(lax.convert_element_type(x, out.dtype), shape, dims))
    return [_total_of_rows(lax.add, as_rows(lax.mul(*factors), range(len(lengths))))]


RULES: dict[str, Rule] = {
    **dict.fromkeys(TOTALS, _total),
    **dict.fromkeys(_RUNNING, _running),
    "argmax": partial(_place_of_best, lax.gt),
    "argmin": partial(_place_of_best, lax.lt),
    "dot_general": _dot,
}
