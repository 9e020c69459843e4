"""Finds the set flags of a mask quickly. XLA's CPU reductions and loops take one at a time."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler import varying

_BITS = 8
# Fewer flags than this are not worth the time that packing takes to compile.
MIN_PACKED = 128
# Row b lists the places of the set bits of the byte b, first.
_PLACES = np.argsort(
    1 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little"), 1, "stable"
).astype(np.int32)


def any_of(flags: jax.Array) -> jax.Array:
    flags = flags.ravel()
    if len(flags) >= MIN_PACKED:
        flags = reduce(lax.bitwise_or, _eighths(flags))
    return lax.reduce_or(flags, (0,))


def list_set(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the indices of the set flags, padded, and their number."""
    bits = (part.astype(np.uint8) << np.uint8(i) for i, part in enumerate(_eighths(mask)))
    packed = reduce(lax.bitwise_or, bits)
    table = _PLACES * len(packed)

    # Each turn writes eight indices, and the next writes over those that were only padding.
    def visit(i: jax.Array, found: tuple[jax.Array, jax.Array]) -> Any:
        (indices, count), byte = found, row(packed, i).astype(np.int32)
        indices = lax.dynamic_update_slice(
            indices, row(jnp.asarray(table), byte) + i, (count,), allow_negative_indices=False
        )
        return indices, count + lax.population_count(byte)

    stop = jnp.where((packed != 0).any(), jnp.int32(len(packed)), 0)
    nothing = jnp.zeros(_BITS * len(packed), jnp.int32), jnp.int32(0)
    start, nothing = varying.alike((jnp.int32(0), nothing), varying.axes_of(mask))
    return lax.fori_loop(start, stop, visit, nothing)


def row(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def set_row(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def _eighths(flags: jax.Array) -> list[jax.Array]:
    size = -(-len(flags) // _BITS)
    if spare := _BITS * size - len(flags):
        flags = lax.pad(flags, False, [(0, spare, 0)])
    return [lax.slice(flags, (i * size,), ((i + 1) * size,)) for i in range(_BITS)]
