"""Computes new values for a few lanes of a batch, without paying for the others."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxvec.compiler import varying
from jaxvec.compiler.internal import kernel
from jaxvec.compiler.internal.flags import any_of, list_set, row, set_row
from jaxvec.compiler.internal.lanes import Lane, map_lanes, update_in_turn
from jaxvec.compiler.internal.primitive import bind, tuned
from jaxvec.compiler.internal.traces import trace
from jaxvec.compiler.once import run_if
from jaxvec.compiler.plain import Arrays, fill_blanks
from jaxvec.support.pytrees import PyTree, select

# Lanes computed at once: one AVX2 register of float32.
GROUP = 8
# Below this `_cost`, computing every lane is quicker than finding the masked ones.
CHEAP = 32
# Below this one, a large batch gains more from larger groups than it loses by padding them.
LIGHT, LIGHT_GROUP = 2000, 64
# What each number of a result with no old value adds to the cost of gathering, outside a kernel.
BLANK_WEIGHT = 20
# Operations for each number of a result, where that is not about one.
_WEIGHTS = dict.fromkeys(["random_bits", "random_split", "random_fold_in"], 100)
_UNBOUNDED = {"while", "scan", "sort"}


def update_masked(fn: Callable[[Any], PyTree], mask: jax.Array, inputs: Any, old: PyTree) -> PyTree:
    """A CPU runs `fn` on the masked lanes only."""
    one_lane = jax.tree.map(lambda x: lax.index_in_dim(x, 0, keepdims=False), inputs)
    lane, shared, results = trace(fn, one_lane)
    cost, in_kernel = _cost(lane.jaxpr), kernel.may_suit(lane.jaxpr)
    is_plain = not varying.axes_of((mask, old))
    if cost > CHEAP and not in_kernel and is_plain and (own := Lane(fn, inputs)).is_admitted:
        return update_in_turn(own, mask, old)
    zeros = results.unflatten(jnp.zeros((len(mask), *x.shape), x.dtype) for x in lane.out_avals)
    old = fill_blanks(old, zeros)
    mask, old = varying.alike((mask, old), varying.axes_of((inputs, shared)))
    operands, parts = jax.tree.flatten((mask, shared, *map(jax.tree.leaves, (inputs, old))))

    def compute(shared: Arrays, inputs: Arrays) -> Arrays:
        return jax.vmap(partial(core.jaxpr_as_fun(lane), *shared))(*inputs)

    def everywhere(*operands: jax.Array) -> Arrays:
        mask, shared, inputs, old = jax.tree.unflatten(parts, operands)
        return select(mask, compute(shared, inputs), old)

    def gathered(*operands: jax.Array) -> Arrays:
        mask, shared, inputs, old = jax.tree.unflatten(parts, operands)
        job = mask, partial(compute, shared), inputs, old, _group_size(cost, len(mask))
        if in_kernel:
            return _row_by_row(*job)
        if kernel.uses(lane.jaxpr, ("while", "scan")):
            return _scattered(*job)  # It is too large to compile twice.
        most = 2 * mask.sum(dtype=int) > len(mask)
        return lax.cond(most, partial(everywhere, *operands), partial(_scattered, *job))

    # Gathering must also write the zeros, and read them back.
    blank = sum(zero.size for zero in jax.tree.leaves(zeros) if any(zero is x for x in operands))
    if cost <= CHEAP + (0 if in_kernel else BLANK_WEIGHT * blank / len(mask)):
        return select(mask, map_lanes(fn, inputs), old)
    plain = jax.make_jaxpr(everywhere)(*operands)
    return results.unflatten(bind(plain, operands, gathered, is_hot=False))


def update_if_any(
    fn: Callable[[jax.Array, PyTree], PyTree], mask: jax.Array, old: PyTree
) -> PyTree:
    """A CPU skips `fn` for an empty mask."""
    jaxpr, captured, results = trace(fn, mask, old)
    operands = [*captured, mask, *jax.tree.leaves(old)]
    fixed, kept = len(captured) + 1, len(operands) - len(captured) - 1

    def skipping(*operands: jax.Array) -> Arrays:
        def update(values: Arrays) -> Arrays:
            return varying.alike(core.jaxpr_as_fun(jaxpr)(*operands[:fixed], *values[:kept]), axes)

        axes = varying.axes_of(operands)
        zeros = [jnp.zeros(x.shape, x.dtype) for x in jaxpr.out_avals[kept:]]
        values = varying.alike([*operands[fixed:], *zeros], axes)
        return run_if(any_of(operands[fixed - 1]), update, values)

    # Around observations that are drawn by scatters, the extra loop makes a step far slower.
    if kernel.uses(jaxpr.jaxpr, ("scatter",)):
        return results.unflatten(core.jaxpr_as_fun(jaxpr)(*operands))
    return results.unflatten(bind(jaxpr, operands, skipping))


def reads_first(state: PyTree, results: PyTree) -> tuple[PyTree, PyTree]:
    """Return the arguments, with `state` made to wait for the `results` that were read from it.

    XLA then knows that nothing still reads a large state when `update_masked` writes into it.
    Otherwise it copies the whole state, twice a step.
    """
    if all(leaf.size <= CHEAP * len(leaf) for leaf in jax.tree.leaves(state)):
        return state, results
    return lax.optimization_barrier((state, results))


def _group_size(cost: float, lanes: int) -> int:
    """Guess that about one lane in 64 ends at a step: a larger group would be mostly padding."""
    least, most = (GROUP // 2, GROUP) if cost > LIGHT else (GROUP, LIGHT_GROUP)
    return min(lanes, max(least, min(most, 1 << (lanes // 128).bit_length())))


def _cost(jaxpr: core.Jaxpr) -> float:
    """Estimate the arithmetic for one lane, in operations on one number."""
    total = sum(getattr(var.aval, "size", 0) for var in jaxpr.outvars)
    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _UNBOUNDED:
            return math.inf
        weight = _WEIGHTS.get(eqn.primitive.name, 1)
        total += weight * sum(getattr(var.aval, "size", 0) for var in eqn.outvars)
        total += sum(map(_cost, core.jaxprs_in_params(eqn.params)))
    return total


def _row_by_row(
    mask: jax.Array, compute: Callable[[Arrays], Arrays], inputs: Arrays, old: Arrays, size: int
) -> Arrays:
    lanes, count = tuned(list_set)(mask)

    def do_group(group: jax.Array, new: Arrays) -> Arrays:
        first = group * size
        filled = jnp.minimum(count - first, size)

        def gather(slot: jax.Array, rows: Arrays) -> Arrays:
            return _copy_row(inputs, row(lanes, first + slot), rows, slot)

        rows = lax.fori_loop(0, filled, gather, [x[:size] for x in inputs])
        results = compute(rows)

        def scatter(slot: jax.Array, new: Arrays) -> Arrays:
            return _copy_row(results, slot, new, row(lanes, first + slot))

        return lax.fori_loop(0, filled, scatter, new)

    return lax.fori_loop(0, lax.div(count + (size - 1), jnp.int32(size)), do_group, old)


def _copy_row(sources: Arrays, source: jax.Array, targets: Arrays, target: jax.Array) -> Arrays:
    return [set_row(t, target, row(s, source)) for s, t in zip(sources, targets, strict=True)]


def _scattered(
    mask: jax.Array, compute: Callable[[Arrays], Arrays], inputs: Arrays, old: Arrays, size: int
) -> Arrays:
    """As `_row_by_row`, outside a kernel, where copying row by row costs an operation a row."""
    lanes, count = tuned(list_set)(mask)

    def do_group(group: jax.Array, new: Arrays) -> Arrays:
        # The last group is padded with copies of its last lane.
        rows = lanes[jnp.minimum(group * size + jnp.arange(size, dtype=jnp.int32), count - 1)]
        results = compute([x[rows] for x in inputs])
        return [x.at[rows].set(y) for x, y in zip(new, results, strict=True)]

    return lax.fori_loop(0, lax.div(count + (size - 1), jnp.int32(size)), do_group, old)
