"""The rules for gathers and dynamic slices."""

import itertools
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.arrays import (
    Arrays,
    Rule,
    choose,
    place,
    stored,
    take,
    view,
    width,
)
from jaxvec.compiler.internal.tiles.program import Equation
from jaxvec.compiler.internal.tiles.windows import Mode, Windows, starts_in, windows_of

# With no more possible starts than this, a select among them all is quicker than a load a lane.
FEW_STARTS = 10


def _gather(eqn: Equation, x: Any, indices: Any) -> Arrays:
    windows, fills = windows_of(eqn), eqn.params["mode"] == Mode.FILL_OR_DROP
    starts, fits = windows.clamp(starts_in(indices), checked=fills)
    values = _read(windows, x, starts) if width(indices) > 1 else _read_rows(eqn, x, starts)
    if fits is None:
        return [values]
    return [choose(windows.spread(fits), values, jnp.full(1, eqn.params["fill_value"], x.dtype))]


def _dynamic_slice(eqn: Equation, x: Any, *starts: Any) -> Arrays:
    windows = windows_of(eqn)
    clamped, _ = windows.clamp(starts, checked=False)
    if width(*starts) > 1:
        return [_read(windows, x, clamped)]
    return [take(x, [lax.reshape(start, ()) for start in clamped], windows.sizes)]


def _read_rows(eqn: Equation, x: Any, starts: Arrays) -> Any:
    """All lanes read the same places, so the lanes are one more axis of each window."""
    numbers, sizes = eqn.params["dimension_numbers"], (*eqn.params["slice_sizes"], width(x))
    numbers = numbers._replace(offset_dims=(*numbers.offset_dims, eqn.outvars[0].aval.ndim))
    indices = lax.concatenate(starts, starts[0].ndim - 1)
    return lax.gather(x, indices, numbers, sizes, mode=Mode.PROMISE_IN_BOUNDS)


def _read(windows: Windows, x: Any, starts: Arrays) -> Any:
    if windows.possible_starts <= FEW_STARTS:
        return _try_each_start(windows, x, starts)
    positions = windows.positions(starts, width(x))
    flat, column = view(x, (x.size,)), view(positions, (positions.size, 1))
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    values = lax.gather(flat, column, numbers, (1,), mode=Mode.PROMISE_IN_BOUNDS)
    return lax.reshape(stored(values), positions.shape)


def _try_each_start(windows: Windows, x: Any, starts: Arrays) -> Any:
    kept, spans, result = sorted(windows.follows), [*windows.spans, width(x)], None
    for start in itertools.product(*(range(last + 1) for last in windows.last_starts)):
        corner = np.zeros(x.ndim, int)
        corner[list(windows.indexed)] = start
        part = lax.slice(x, corner.tolist(), (corner + spans).tolist())
        part = lax.reshape(part, (*(spans[axis] for axis in kept), width(x)))
        part = place(part, (*windows.values, width(*starts)), [windows.follows[a] for a in kept])
        if result is not None:
            hits = zip(starts, start, windows.last_starts, strict=True)
            hit = reduce(lax.bitwise_and, (lax.eq(x, np.int32(i)) for x, i, last in hits if last))
            part = choose(windows.spread(hit), part, result)
        result = part
    return result


RULES: dict[str, Rule] = {"dynamic_slice": _dynamic_slice, "gather": _gather}
