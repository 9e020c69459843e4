"""The rules for scatters and dynamic updates. Where windows overlap, the last one wins."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.arrays import (
    Arrays,
    Rule,
    choose,
    count,
    place,
    put,
    row,
    stored,
    take,
    view,
    widen,
    width,
)
from jaxvec.compiler.internal.tiles.program import Equation
from jaxvec.compiler.internal.tiles.windows import Mode, Windows, starts_in, windows_of

# Takes whether a window fits, the new values, and a function that reads the old ones.
Merge = Callable[[Any, Any, Callable[[], Any]], Any]

# A select over this many entries takes as long as writing one at a computed place.
_ENTRIES_A_WRITE = 16
_MOST_SELECTED = 144

_UPDATES = {
    "scatter-add": lax.add,
    "scatter-max": lax.max,
    "scatter-min": lax.min,
    "scatter-mul": lax.mul,
    "scatter-sub": lax.sub,
}


def suits_select(windows: Windows) -> bool:
    """Say whether each entry of the operand can find its own value, and that is the quicker way."""
    axes = list(enumerate(zip(windows.spans, windows.operand, strict=True)))
    return (
        all(n == 1 or axis in windows.follows.values() for axis, n in enumerate(windows.values))
        and all(span == (1 if axis in windows.indexed else length) for axis, (span, length) in axes)
        and math.prod(windows.operand) <= _ENTRIES_A_WRITE * math.prod(windows.values)
    )


def suits_flat_select(eqn: Equation) -> bool:
    """Say whether a scatter writes one entry of an array that takes longer to copy."""
    operand, indices, values = (x.aval for x in eqn.invars)
    return values.size == 1 and indices.size > 0 and operand.size <= _MOST_SELECTED


def by_flat_select(eqn: Equation, flat: Any, indices: Any, value: Any) -> Any:
    """Run such a scatter on one lane's array as a single row."""
    windows, shape = windows_of(eqn), (1, eqn.outvars[0].aval.size)
    starts, fits = _clamped(eqn, windows, starts_in(indices))
    position = windows.positions(starts, 1)
    if fits is not None:
        position = choose(windows.spread(fits), position, lax.full_like(position, -1))
    position, value = (stored(lax.reshape(x, (1, 1))) for x in (position, value))
    position, value, old = (lax.broadcast_in_dim(x, shape, (0, 1)) for x in (position, value, flat))
    hit = lax.eq(lax.broadcasted_iota(np.int32, shape, 1), position)
    update = _UPDATES.get(eqn.primitive.name)
    return lax.select(hit, update(old, value) if update else value, old)


def _write(eqn: Equation, x: Any, values: Any, *starts: Any) -> Arrays:
    windows, update = windows_of(eqn), _UPDATES.get(eqn.primitive.name)
    lanes = width(x, values, *starts)
    if not values.size:
        return [widen(x, lanes)]

    def merge(fits: Any, new: Any, read: Callable[[], Any]) -> Any:
        if fits is None:
            return update(read(), new) if update else new
        old = read()
        return choose(fits, update(old, new) if update else new, old)

    write = _by_select if suits_select(windows) else _entry_by_entry
    write = _window_by_window if width(*starts) == 1 else write
    places = _clamped(eqn, windows, starts)
    return [write(windows, merge, widen(x, lanes), *places, widen(values, lanes))]


def _clamped(eqn: Equation, windows: Windows, starts: Arrays) -> tuple[Arrays, Any]:
    is_known_to_fit = all(
        isinstance(start, np.ndarray) and start.min() >= 0 and start.max() <= last
        for start, last in zip(starts, windows.last_starts, strict=True)
    )
    if is_known_to_fit:
        return [start.astype(np.int32) for start in starts], None
    return windows.clamp(starts, checked=eqn.params.get("mode", Mode.CLIP) != Mode.CLIP)


def _scatter(eqn: Equation, x: Any, indices: Any, values: Any) -> Arrays:
    return _write(eqn, x, values, *starts_in(indices))


def _in_order(windows: Windows, values: Any) -> Any:
    others = (axis for axis in range(values.ndim) if axis not in windows.listed)
    return lax.transpose(values, (*windows.listed, *others))


def _window_by_window(
    windows: Windows, merge: Merge, x: Any, starts: Arrays, fits: Any, values: Any
) -> Any:
    total, corners = math.prod(windows.listing), dict(zip(windows.indexed, starts, strict=True))
    for own, axis in windows.follows.items():
        if axis in windows.listed:
            along = windows.listed.index(axis)
            corners[own] = lax.broadcasted_iota(np.int32, windows.listing, along)
    corners = {axis: lax.reshape(corner, (total,)) for axis, corner in corners.items()}
    fits = None if fits is None else lax.reshape(fits, (total, 1))
    values = lax.reshape(_in_order(windows, values), (total, *windows.sizes, width(x)))

    def write(i: Any, x: Any) -> Any:
        i = i if total > 1 else 0
        corner = [row(corners[a], i) if a in corners else np.int32(0) for a in range(x.ndim - 1)]
        fit = None if fits is None else row(fits, i)
        read = partial(take, x, corner, windows.sizes, in_loop=total > 1)
        return put(x, corner, merge(fit, row(values, i), read), in_loop=total > 1)

    return count(total, write, stored(x))


def _by_select(
    windows: Windows, merge: Merge, x: Any, starts: Arrays, fits: Any, values: Any
) -> Any:
    own_axes = {axis: own for own, axis in windows.follows.items()}

    def over_operand(y: Any, axes: Sequence[int]) -> Any:
        kept = [axis for axis in axes if axis in own_axes]
        y = lax.reshape(y, (*(windows.values[axis] for axis in kept), width(y)))
        return place(y, x.shape, [own_axes[axis] for axis in kept])

    hits = [
        lax.eq(lax.broadcasted_iota(np.int32, x.shape, axis), over_operand(start, windows.listed))
        for axis, start in zip(windows.indexed, starts, strict=True)
    ]
    hits += [] if fits is None else [over_operand(fits, windows.listed)]
    new = over_operand(values, range(values.ndim - 1))
    return merge(reduce(lax.bitwise_and, hits), new, lambda: x)


def _entry_by_entry(
    windows: Windows, merge: Merge, x: Any, starts: Arrays, fits: Any, values: Any
) -> Any:
    def listed(y: Any) -> Any:
        return view(_in_order(windows, y), (y.size, 1, 1))

    positions, values = listed(windows.positions(starts, width(x))), listed(values)
    fits = None if fits is None else listed(windows.spread(fits))

    def write(i: Any, flat: Any) -> Any:
        corner, fit = [lax.reshape(row(positions, i), ())], None if fits is None else row(fits, i)
        return put(flat, corner, merge(fit, row(values, i), lambda: take(flat, corner, [1])))

    return lax.reshape(count(len(values), write, view(x, (x.size, 1))), x.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["scatter", *_UPDATES], _scatter),
    "dynamic_update_slice": _write,
}
