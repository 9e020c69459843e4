"""Computes new values for a few lanes of a batch, without paying for the others."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxvec.compiler import varying
from jaxvec.compiler.internal import costs, groups, kernel
from jaxvec.compiler.internal.flags import any_of, list_by_rank, list_set
from jaxvec.compiler.internal.lanes import Lane, bind_tiled, map_lanes
from jaxvec.compiler.internal.primitive import bind, tuned
from jaxvec.compiler.internal.tiles import loop
from jaxvec.compiler.internal.tiles.simplify import simplified
from jaxvec.compiler.internal.traces import trace
from jaxvec.compiler.once import run_if
from jaxvec.compiler.plain import Arrays, fill_blanks
from jaxvec.support.pytrees import PyTree, select


def update_masked(fn: Callable[[Any], PyTree], mask: jax.Array, inputs: Any, old: PyTree) -> PyTree:
    """Run `fn` on the masked lanes only, unless every lane is quicker."""
    lane = Lane(fn, inputs)
    cycles = math.inf if lane.has_effects else costs.of_every_lane(lane.program, lane.flags)
    in_kernel, given = kernel.may_suit(lane.jaxpr.jaxpr), sum(x.size for x in jax.tree.leaves(old))
    old = fill_blanks(old, lane.zeros())
    mask, old = varying.alike((mask, old), varying.axes_of(lane.operands))
    is_in_turn = not in_kernel and lane.is_admitted and not varying.axes_of(mask)
    blank = (sum(x.size for x in jax.tree.leaves(old)) - given) // lane.lanes
    if costs.favours_select(cycles, 0 if in_kernel or is_in_turn else blank):
        return select(mask, map_lanes(fn, inputs), old)

    operands = [mask, *lane.operands, *compress(jax.tree.leaves(old), lane.kept)]
    size = costs.group_size(cycles, lane.lanes)

    def flat(way: Callable[..., Arrays], *settings: Any) -> Callable[..., Arrays]:
        count = len(lane.operands)
        return lambda mask, *rest: way(lane, mask, rest[:count], list(rest[count:]), *settings)

    group = not lane.has_effects and costs.accelerator_group(lane.program, lane.flags, lane.lanes)
    others: Any = {"on_accelerator": flat(groups.listed, group, list_by_rank) if group else None}
    if is_in_turn:
        results = bind_tiled(
            flat(groups.everywhere), flat(_in_turn), operands, is_hot=False, **others
        )
    else:
        plain = jax.make_jaxpr(flat(groups.everywhere))(*operands)
        quick = flat(groups.row_by_row if in_kernel else groups.scattered, size)
        results = bind(plain, operands, quick, is_hot=False, **others)
    return lane.as_results(results)


def _in_turn(lane: Lane, mask: jax.Array, inputs: Arrays, old: Arrays) -> Arrays:
    lanes, count = tuned(list_set)(mask)
    return loop.over_listed(simplified(lane.program), lane.flags, lanes, count, inputs, old)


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

    return results.unflatten(bind(jaxpr, operands, skipping))


def reads_first(state: PyTree, results: PyTree) -> tuple[PyTree, PyTree]:
    """Return the arguments, with `state` made to wait for the `results` that were read from it.

    XLA then knows that nothing still reads a large state when `update_masked` writes into it.
    Otherwise it copies the whole state, twice a step.
    """
    if not any(map(costs.is_dear_to_copy, jax.tree.leaves(state))):
        return state, results
    return lax.optimization_barrier((state, results))
