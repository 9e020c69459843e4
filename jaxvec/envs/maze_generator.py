"""Draws a maze as the minimum spanning tree of a grid with random weights (Prim, 1957)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A door's rank is its random weight, then its direction and the room that it opens. So no two tie,
# and the least rank names the next room.
_ROOM_BITS = 12
MAX_SIZE = 2 * 2 ** (_ROOM_BITS // 2) - 1


def generate_walls(key: jax.Array, size: int) -> jax.Array:
    """Return `bool[size, size]`, with exactly one path between any two free cells.

    The cells with two even coordinates are rooms, and those between two rooms are doors.
    """
    side = (size + 1) // 2
    rooms = np.arange(side * side, dtype=np.uint32).reshape(side, side)
    near = np.concatenate([rooms[:, :-1], rooms[:-1]], axis=None)
    far = np.concatenate([rooms[:, 1:], rooms[1:]], axis=None)
    vertical = (far - near > 1).astype(np.uint32)
    weight = jax.random.bits(key, near.shape, jnp.uint32) >> (_ROOM_BITS + 3)
    rank = (weight << 2 | vertical << 1) << _ROOM_BITS
    outward, inward = rank | far, rank | (near | 1 << _ROOM_BITS)

    def open_door(_: Any, maze: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        has_near, has_far, opened = maze
        ranks = jnp.where(has_near == has_far, ~np.uint32(0), jnp.where(has_near, outward, inward))
        least = ranks.min()
        room = least & (2**_ROOM_BITS - 1)
        return has_near | (room == near), has_far | (room == far), opened | (ranks == least)

    closed = jnp.zeros(near.shape, bool)
    opened = lax.fori_loop(1, rooms.size, open_door, (closed | (near == 0), closed, closed))[2]

    def spread(flags: jax.Array, row: int, column: int) -> jax.Array:
        """Put the flags on every other cell, from this one."""
        ends = (
            size - first - 2 * n + 1 for first, n in zip((row, column), flags.shape, strict=True)
        )
        return lax.pad(flags, False, [(row, next(ends), 1), (column, next(ends), 1)])

    across, down = jnp.split(opened, 2)
    doors = spread(across.reshape(side, -1), 0, 1) | spread(down.reshape(-1, side), 1, 0)
    return ~(doors | spread(jnp.ones((side, side), bool), 0, 0))
