"""Appends some lanes' values to rings of a fixed size."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxvec.compiler import plain, varying
from jaxvec.compiler.internal import kernel
from jaxvec.compiler.internal.primitive import bind
from jaxvec.compiler.internal.tiles.arrays import row, set_row
from jaxvec.compiler.plain import Arrays

# A kernel copies the rings, so larger ones are better written in place by a scatter.
_MAX_COPIED = 4096


def append_masked(cursor: jax.Array, rings: Arrays, mask: jax.Array, values: Arrays) -> Any:
    if len(rings[0]) > _MAX_COPIED or len(mask) > kernel.MAX_ELEMENTS:
        return plain.append_masked(cursor, rings, mask, values)
    operands, parts = jax.tree.flatten(varying.alike((cursor, rings, mask, values)))

    def flat(fn: Any) -> Any:
        return lambda *operands: jax.tree.leaves(fn(*jax.tree.unflatten(parts, operands)))

    jaxpr = jax.make_jaxpr(flat(plain.append_masked))(*operands)
    cursor, *rings = bind(jaxpr, operands, flat(_in_turn))
    return cursor, rings


def _in_turn(cursor: jax.Array, rings: Arrays, mask: jax.Array, values: Arrays) -> Any:
    """With no scatter, the step around this can be one kernel."""

    def note(lane: jax.Array, found: tuple[jax.Array, jax.Array]) -> Any:
        lanes, count = found
        return set_row(lanes, count, lane), count + row(mask, lane).astype(jnp.int32)

    def write(turn: jax.Array, written: tuple[jax.Array, Arrays]) -> Any:
        (slot, rings), lane = written, row(lanes, turn)
        rings = [set_row(ring, slot, row(x, lane)) for ring, x in zip(rings, values, strict=True)]
        return jnp.where(slot + 1 < len(rings[0]), slot + 1, 0), rings

    zero, none = varying.alike(
        (jnp.int32(0), jnp.zeros(len(mask), jnp.int32)), varying.axes_of(mask)
    )
    lanes, count = lax.fori_loop(zero, zero + len(mask), note, (none, zero))
    return lax.fori_loop(zero, count, write, (cursor, rings))
