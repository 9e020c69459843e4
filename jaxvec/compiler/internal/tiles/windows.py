"""Describes a gather, a scatter or a dynamic slice in one way: as windows on an operand."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.arrays import Arrays, alike, place, width
from jaxvec.compiler.internal.tiles.program import Equation

Mode = lax.GatherScatterMode


class Windows(NamedTuple):
    """No shape here has lanes."""

    operand: tuple[int, ...]
    # The shape of what is read or written, and the size of one window on each operand axis.
    values: tuple[int, ...]
    sizes: tuple[int, ...]
    # The operand axes that the indices are for.
    indexed: tuple[int, ...]
    # The axes of the values along which the windows are listed.
    listed: tuple[int, ...]
    # For an operand axis, the axis of the values that moves along it.
    follows: dict[int, int]

    @property
    def listing(self) -> list[int]:
        return [self.values[axis] for axis in self.listed]

    @property
    def last_starts(self) -> list[int]:
        return [self.operand[axis] - self.sizes[axis] for axis in self.indexed]

    @property
    def possible_starts(self) -> int:
        return math.prod(last + 1 for last in self.last_starts)

    @property
    def spans(self) -> list[int]:
        """The length, on each operand axis, of all the windows that share one start."""
        axes = range(len(self.operand))
        return [self.values[self.follows[axis]] if axis in self.follows else 1 for axis in axes]

    def clamp(self, starts: Arrays, *, checked: bool) -> tuple[list[Any], Any]:
        """Return int32 starts that are in bounds, and if `checked`, the windows that were so."""
        starts = alike(*starts)
        clamped = [
            lax.clamp(x.dtype.type(0), x, x.dtype.type(min(last, np.iinfo(x.dtype).max)))
            for x, last in zip(starts, self.last_starts, strict=True)
        ]
        same = list(map(lax.eq, clamped, starts)) if checked else []
        fits = reduce(lax.bitwise_and, same) if same else None
        return [lax.convert_element_type(x, np.int32) for x in clamped], fits

    def spread(self, x: Any) -> Any:
        """Give a figure for each window to each of its values."""
        return place(x, (*self.values, width(x)), self.listed)

    def positions(self, starts: Arrays, lanes: int) -> Any:
        """Return each value's place in the flattened operand, which has `lanes` lanes."""
        shape, axes = (*self.values, width(*starts)), range(len(self.operand))
        strides = [np.int32(lanes * math.prod(self.operand[axis + 1 :])) for axis in axes]
        terms = [lax.mul(x, strides[axis]) for axis, x in zip(self.indexed, starts, strict=True)]
        total = self.spread(reduce(lax.add, terms))
        moves = {axis: strides[own] for own, axis in self.follows.items()}
        for axis, stride in (moves | {len(self.values): np.int32(lanes > 1)}).items():
            if stride and shape[axis] > 1:
                total = lax.add(total, lax.mul(lax.broadcasted_iota(np.int32, shape, axis), stride))
        return total


def windows_of(eqn: Equation) -> Windows:
    name, operand = eqn.primitive.name, eqn.invars[0].aval.shape
    axes = tuple(range(len(operand)))
    if name.startswith("dynamic"):
        sizes = (eqn.outvars[0] if name == "dynamic_slice" else eqn.invars[1]).aval.shape
        return Windows(operand, sizes, sizes, axes, (), dict(zip(axes, axes, strict=True)))
    # A gather's numbers and a scatter's have the same fields, under other names.
    numbers = (tuple(map(int, part)) for part in eqn.params["dimension_numbers"])
    within, dropped, indexed, paired, partners = numbers
    values = (eqn.outvars[0] if name == "gather" else eqn.invars[2]).aval.shape
    listed = tuple(axis for axis in range(len(values)) if axis not in within)
    follows = dict(zip((a for a in axes if a not in (*dropped, *paired)), within, strict=True))
    sizes = tuple(values[follows[axis]] if axis in follows else 1 for axis in axes)
    follows |= {axis: listed[other] for axis, other in zip(paired, partners, strict=True)}
    return Windows(operand, values, sizes, indexed, listed, follows)


def starts_in(indices: Any) -> list[Any]:
    """Split a gather's or a scatter's indices into a start for each indexed axis."""
    return [indices[..., i, :] for i in range(indices.shape[-2])]
