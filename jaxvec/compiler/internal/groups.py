"""Ways to write a lane's results over the masked lanes of `old`, a group of lanes at a time."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxvec.compiler.internal import kernel
from jaxvec.compiler.internal.flags import MIN_PACKED, list_set
from jaxvec.compiler.internal.lanes import Lane
from jaxvec.compiler.internal.primitive import tuned
from jaxvec.compiler.internal.tiles.arrays import row, set_row
from jaxvec.compiler.once import run_if
from jaxvec.compiler.plain import Arrays
from jaxvec.support.pytrees import select

# So many flags tell well enough whether most are set.
_SAMPLE = 16


def everywhere(lane: Lane, mask: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
    return select(mask, lane.mapped(*inputs), old)


def row_by_row(lane: Lane, mask: jax.Array, inputs: Arrays, old: Arrays, size: int) -> Arrays:
    """For a kernel, which has no scatter. If most lanes are masked, it takes them as they lie."""
    own, can_be_dense = list(compress(inputs, lane.flags)), len(mask) >= MIN_PACKED
    is_dense = _seems_dense(mask) if can_be_dense else jnp.asarray(False)
    lanes, count = tuned(list_set)(jnp.where(is_dense, False, mask))

    def do_group(first: jax.Array, new: Arrays) -> Arrays:
        filled = jnp.minimum(count - first, size)

        def gather(slot: jax.Array, rows: Arrays) -> Arrays:
            return _copy_row(own, row(lanes, first + slot), rows, slot)

        def scatter(slot: jax.Array, new: Arrays) -> Arrays:
            return _copy_row(results, slot, new, row(lanes, first + slot))

        def write_stretch(new: Arrays) -> Arrays:
            stretch = select(cut(mask), results, list(map(cut, new)))
            put = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
            return list(map(put, new, stretch))

        # The last stretch may overlap the one before it.
        cut = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
        results = _compute(lane, inputs, lax.fori_loop(0, filled, gather, [*map(cut, own)]), size)
        new = lax.fori_loop(0, filled, scatter, new)
        return run_if(is_dense, write_stretch, new) if can_be_dense else new

    return _over_groups(jnp.where(is_dense, len(mask), count), size, do_group, old)


def scattered(lane: Lane, mask: jax.Array, inputs: Arrays, old: Arrays, size: int) -> Arrays:
    """For CPU code that is no kernel, where copying row by row would cost a launch a row."""
    in_groups = partial(listed, lane, mask, inputs, old, size, tuned(list_set))
    if kernel.uses(lane.jaxpr.jaxpr, ("while", "scan")):
        return in_groups()  # It is too large to compile twice.
    is_dense = 2 * mask.sum(dtype=int) > len(mask)
    return lax.cond(is_dense, partial(everywhere, lane, mask, inputs, old), in_groups)


def listed(
    lane: Lane, mask: jax.Array, inputs: Arrays, old: Arrays, size: int, find: Callable[..., Any]
) -> Arrays:
    """Gather each group of the lanes that `find` lists, and scatter its results."""
    lanes, count = find(mask)

    def do_group(first: jax.Array, new: Arrays) -> Arrays:
        # The last group is padded with copies of its last lane.
        rows = lanes[jnp.minimum(first + jnp.arange(size, dtype=jnp.int32), count - 1)]
        results = _compute(lane, inputs, [x[rows] for x in compress(inputs, lane.flags)], size)
        return [x.at[rows].set(y) for x, y in zip(new, results, strict=True)]

    return _over_groups(count, size, do_group, old)


def _seems_dense(mask: jax.Array) -> jax.Array:
    sample = lax.slice_in_dim(mask, 0, len(mask), len(mask) // _SAMPLE)
    return 2 * sample.sum(dtype=jnp.int32) > len(sample)


def _over_groups(count: jax.Array, size: int, do_group: Callable[..., Arrays], old: Arrays) -> Any:
    groups = lax.div(count + (size - 1), jnp.int32(size))
    return lax.fori_loop(0, groups, lambda group, new: do_group(group * size, new), old)


def _compute(lane: Lane, inputs: Arrays, rows: Arrays, size: int) -> Arrays:
    """Run a group, whose `rows` take the place of the inputs that differ among lanes."""
    rest = iter(rows)
    operands = (next(rest) if varies else x for x, varies in zip(inputs, lane.flags, strict=True))
    return lane.mapped(*operands, lanes=size)


def _copy_row(sources: Arrays, source: jax.Array, targets: Arrays, target: jax.Array) -> Arrays:
    return [set_row(t, target, row(s, source)) for s, t in zip(sources, targets, strict=True)]
