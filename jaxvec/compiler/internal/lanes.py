"""Runs one lane's function over a batch by tiles, where `vmap` would not make a kernel."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import loky
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.extend import core
from jax.interpreters import partial_eval as pe

from jaxvec.compiler import varying
from jaxvec.compiler.internal import costs, kernel
from jaxvec.compiler.internal.primitive import bind, expanded
from jaxvec.compiler.internal.tiles import admission, loop, plan, program
from jaxvec.compiler.internal.tiles.arrays import view
from jaxvec.compiler.internal.tiles.simplify import simplified, with_narrow_outputs
from jaxvec.compiler.internal.traces import is_hunting_nans, trace, without_empty_inputs
from jaxvec.compiler.plain import Arrays
from jaxvec.support.pytrees import PyTree


def map_lanes(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    if is_hunting_nans():
        return jax.vmap(fn)(*args)
    batched, captured, results = trace(jax.vmap(fn), *args)
    if not kernel.may_suit(batched.jaxpr) and (quick := _quicker(Lane(fn, *args))) is not None:
        return quick
    return results.unflatten(core.jaxpr_as_fun(batched)(*captured, *jax.tree.leaves(args)))


def _quicker(lane: "Lane") -> PyTree:
    """Return the batch's results in a way that beats `vmap`, or None."""
    if not lane.is_plain:
        return None
    if lane.is_admitted:
        simple = with_narrow_outputs(simplified(lane.program))
        chosen = plan.for_batch(simple, lane.flags, lane.lanes)
        if costs.favours_tiles(chosen.cycles, simple, lane.flags, lane.lanes, _own_cores()):
            quick = partial(_by_tiles, lane, chosen)
            return lane.as_results(bind_tiled(lane.mapped, quick, lane.operands, is_hot=True))
    slow = {eqn.outvars[0] for eqn in lane.program.eqns if kernel.widens_slowly(eqn)}
    are_slow = program.among(lane.program.outputs, slow)
    return _with_flat_widening(lane, are_slow) if any(are_slow) else None


def _by_tiles(lane: "Lane", chosen: plan.Plan, *operands: jax.Array) -> Arrays:
    results = loop.over_tiles(chosen, lane.lanes, *operands)
    return [_widened(x, y.aval.dtype) for x, y in zip(results, lane.program.outputs, strict=True)]


def _widened(x: jax.Array, dtype: Any) -> jax.Array:
    return x if x.dtype == dtype else view(view(x, (x.size,)).astype(dtype), x.shape)


def _with_flat_widening(lane: "Lane", are_slow: program.Flags) -> PyTree:
    """Return `vmap`'s results. XLA sees that `x != 0` gives back the flags that `x` came from."""

    def quick(*operands: jax.Array) -> Arrays:
        results = zip(lane.mapped(*operands), are_slow, strict=True)
        return [_widened(x != 0, x.dtype) if is_slow else x for x, is_slow in results]

    return lane.as_results(bind(jax.make_jaxpr(lane.mapped)(*lane.operands), lane.operands, quick))


class Lane:
    """One lane of `vmap(fn)(*args)`, without the empty arrays, which a kernel cannot take."""

    def __init__(self, fn: Callable[..., PyTree], *args: PyTree) -> None:
        leaves = jax.tree.leaves(args)
        one = jax.tree.map(lambda x: lax.index_in_dim(x, 0, keepdims=False), args)
        closed, shared, self._results = trace(partial(without_empty_inputs, fn), *one)
        self.lanes, self._avals = len(leaves[0]), closed.out_avals
        self.kept = [aval.size > 0 for aval in self._avals]
        jaxpr, used = pe.dce_jaxpr(closed.jaxpr, self.kept)
        self.jaxpr = core.ClosedJaxpr(jaxpr, ())
        self.has_effects = bool(jaxpr.effects)
        self.operands = list(compress([*shared, *leaves], used))
        self.flags = tuple(compress([False] * len(shared) + [True] * len(leaves), used))

    @cached_property
    def program(self) -> program.Program:
        return program.from_jaxpr(expanded(self.jaxpr))

    @cached_property
    def is_plain(self) -> bool:
        # Inside a user's `shard_map`, each loop would have to say which axes its carry varies over.
        shapes = (isinstance(n, int) for x in self.operands for n in jnp.shape(x))
        return all(shapes) and not self.has_effects and not varying.axes_of(self.operands)

    @property
    def is_admitted(self) -> bool:
        return self.is_plain and admission.admits(self.program)

    def mapped(self, *operands: jax.Array, lanes: int | None = None) -> Arrays:
        axes, size = tuple(0 if varies else None for varies in self.flags), lanes or self.lanes
        return jax.vmap(core.jaxpr_as_fun(self.jaxpr), axes, axis_size=size)(*operands)

    def zeros(self) -> PyTree:
        return self._results.unflatten(map(self._zeros, self._avals))

    def as_results(self, arrays: Arrays) -> PyTree:
        rest = iter(arrays)
        return self._results.unflatten(
            next(rest) if x.size else self._zeros(x) for x in self._avals
        )

    def _zeros(self, aval: Any) -> jax.Array:
        return jnp.zeros((self.lanes, *aval.shape), aval.dtype)


def bind_tiled(plain: Any, quick: Any, operands: Arrays, **settings: Any) -> Arrays:
    # Under a further `vmap`, the loops' indices would become gathers and scatters.
    jaxpr = jax.make_jaxpr(plain)(*operands)
    return bind(jaxpr, operands, sequential_vmap(quick), is_tiled=True, **settings)


def _own_cores() -> float:
    mesh = jax.sharding.get_abstract_mesh()
    return max(1, loky.cpu_count() / (mesh.size if mesh.manual_axes else 1))
