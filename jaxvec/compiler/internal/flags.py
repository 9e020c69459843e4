"""Finds the set flags of a mask quickly.

XLA's CPU reductions and loops take one at a time, and its GPU running total takes many launches.
"""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler import varying
from jaxvec.compiler.internal.tiles.arrays import row, set_row

# Fewer flags than this are not worth the time that packing takes to compile.
MIN_PACKED = 128
# Counting by rows takes n^1.5 additions. Above this, they cost more than the launches they save.
_MOST_BY_ROWS = 2**15


def any_of(flags: jax.Array) -> jax.Array:
    flags = flags.ravel()
    if len(flags) >= MIN_PACKED:
        flags = reduce(lax.bitwise_or, _cut(flags, 8))
    return lax.reduce_or(flags, (0,))


def list_set(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the indices of the set flags, padded, and their number."""
    words = _packed(_packed(mask, 8, 1, np.uint8), 4, 8, np.uint32)
    eighth, quarter = -(-len(mask) // 8), len(words)
    places = np.array([bit % 8 * eighth + bit // 8 * quarter for bit in range(32)], np.int32)

    def visit(i: jax.Array, found: tuple[jax.Array, jax.Array]) -> Any:
        def note_lowest(loop: Any) -> Any:
            word, indices, count = loop
            below = lax.sub(word, np.uint32(1))
            bit = lax.population_count(lax.bitwise_and(below, lax.bitwise_not(word)))
            indices = set_row(indices, count, lax.add(row(jnp.asarray(places), bit), i))
            return lax.bitwise_and(word, below), indices, lax.add(count, np.int32(1))

        return lax.while_loop(lambda loop: loop[0] != 0, note_lowest, (row(words, i), *found))[1:]

    nothing = jnp.zeros(len(mask), jnp.int32), jnp.int32(0)
    start, nothing = varying.alike((jnp.int32(0), nothing), varying.axes_of(mask))
    return lax.fori_loop(start, start + len(words), visit, nothing)


def list_by_rank(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Like `list_set`, for an accelerator."""
    rank, indices = count_set(mask), jnp.arange(len(mask), dtype=jnp.int32)
    places = jnp.where(mask, rank - 1, len(mask))
    return jnp.zeros_like(rank).at[places].set(indices, mode="drop"), rank[-1]


def count_set(mask: jax.Array) -> jax.Array:
    """Return how many flags are set up to each, in two launches of an accelerator."""
    if len(mask) > _MOST_BY_ROWS:
        return jnp.cumsum(mask, dtype=jnp.int32)
    side = math.isqrt(len(mask) - 1) + 1
    rows = jnp.pad(mask, (0, side**2 - len(mask))).reshape(side, side).astype(jnp.int32)
    own, place, other = (lax.broadcasted_iota(np.int32, (side,) * 3, axis) for axis in range(3))
    totals = rows.sum(1, dtype=jnp.int32)[None, None]
    counts = jnp.where(other < own, totals, 0) + jnp.where(other <= place, rows[:, None], 0)
    return counts.sum(2, dtype=jnp.int32).ravel()[: len(mask)]


def _packed(x: jax.Array, parts: int, bits: int, dtype: Any) -> jax.Array:
    """Cut `x` into `parts`, and put those side by side in words, `bits` apart."""
    shifted = (
        lax.shift_left(lax.convert_element_type(part, dtype), dtype(i * bits))
        for i, part in enumerate(_cut(x, parts))
    )
    return reduce(lax.bitwise_or, shifted)


def _cut(x: jax.Array, parts: int) -> list[jax.Array]:
    size = -(-len(x) // parts)
    if spare := parts * size - len(x):
        x = lax.pad(x, x.dtype.type(0), [(0, spare, 0)])
    return [lax.slice(x, (i * size,), ((i + 1) * size,)) for i in range(parts)]
