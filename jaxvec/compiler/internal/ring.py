"""Appends some lanes' values to rings of a fixed size."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxvec.compiler import plain, varying
from jaxvec.compiler.internal import kernel
from jaxvec.compiler.internal.flags import count_set
from jaxvec.compiler.internal.primitive import bind
from jaxvec.compiler.internal.tiles.arrays import row, set_row
from jaxvec.compiler.plain import Arrays

# A kernel copies the rings, so larger ones are better written in place by a scatter.
_MAX_COPIED = 4096


def append_masked(cursor: jax.Array, rings: Arrays, mask: jax.Array, values: Arrays) -> Any:
    operands, parts = jax.tree.flatten(varying.alike((cursor, rings, mask, values)))

    def flat(fn: Any) -> Any:
        return lambda *operands: jax.tree.leaves(fn(*jax.tree.unflatten(parts, operands)))

    jaxpr = jax.make_jaxpr(flat(plain.append_masked))(*operands)
    is_small = len(rings[0]) <= _MAX_COPIED and len(mask) <= kernel.MAX_ELEMENTS
    on_cpu = flat(_in_turn if is_small else plain.append_masked)
    cursor, *rings = bind(jaxpr, operands, on_cpu, on_accelerator=flat(_at_once))
    return cursor, rings


def _at_once(cursor: jax.Array, rings: Arrays, mask: jax.Array, values: Arrays) -> Any:
    size, rank = len(rings[0]), count_set(mask)
    # A lane that later ones would overwrite is dropped, with those that are not masked.
    slots = jnp.where(mask & (rank > rank[-1] - size), (cursor + rank - 1) % size, size)
    rings = [ring.at[slots].set(x, mode="drop") for ring, x in zip(rings, values, strict=True)]
    return (cursor + rank[-1]) % size, rings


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
