"""A call that JAX transforms as the plain function, and that is tuned when lowered for a CPU.

Deciding at lowering means that `grad`, `vmap` and other platforms never meet the tuned code.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from jaxvec.compiler.internal import (
    callback,
    checks,
    columns,
    in_place,
    kernel,
    light,
    threefry,
    trig,
)
from jaxvec.compiler.internal.traces import is_hunting_nans, trace

Flat = Callable[..., Sequence[jax.Array]]

_HOT_RULES = (*trig.RULES, *columns.RULES)

tuned_p = core.Primitive("jaxvec_tuned")
tuned_p.multiple_results = True


def tuned(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Return `fn`, compiled on a CPU with quick sines and random bits, as one kernel if it can."""

    def call(*args: Any) -> Any:
        if is_hunting_nans():
            return fn(*args)
        jaxpr, captured, structure = trace(fn, *args)
        return jax.tree.unflatten(structure, bind(jaxpr, [*captured, *jax.tree.leaves(args)]))

    return call


def bind(
    jaxpr: core.ClosedJaxpr,
    operands: Sequence[Any],
    on_cpu: Flat | None = None,
    is_hot: bool = True,
    is_tiled: bool = False,
    on_accelerator: Flat | None = None,
) -> Any:
    """Call `jaxpr`. `on_cpu` and `on_accelerator` compute the same in ways that suit those.

    Code that is not hot runs on few lanes, where most rules cost more to compile than they save.
    A tiled `on_cpu` is quick only as a kernel, so it is dropped if it cannot be one.
    """
    if jaxpr.effects and jaxpr.effects != callback.effects():
        return core.jaxpr_as_fun(jaxpr)(*operands)
    ways = {"on_cpu": on_cpu, "on_accelerator": on_accelerator}
    return tuned_p.bind(*operands, jaxpr=jaxpr, is_hot=is_hot, is_tiled=is_tiled, **ways)


def _run(*args: Any, jaxpr: core.ClosedJaxpr, **rest: Any) -> Any:
    if is_hunting_nans():
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *args)
    with jax.disable_jit(False):
        return jax.jit(partial(tuned_p.bind, jaxpr=jaxpr, **rest))(*args)


def _jvp(primals: Any, tangents: Any, *, jaxpr: core.ClosedJaxpr, **_: Any) -> Any:
    """Differentiate the plain function, and keep zero tangents symbolic, as inlining it would."""
    moving = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}
    moved: list[bool] = []

    def plain(inputs: dict[int, Any]) -> Any:
        outputs = core.jaxpr_as_fun(jaxpr)(*(inputs.get(i, x) for i, x in enumerate(primals)))
        moved.extend(
            isinstance(out, ad.JVPTracer) and not isinstance(out.tangent, ad.Zero)
            for out in outputs
        )
        return outputs

    outputs, dots = jax.jvp(plain, ({i: primals[i] for i in moving},), (moving,))
    return outputs, [
        dot if has_moved else ad.Zero(aval.to_tangent_aval())
        for dot, has_moved, aval in zip(dots, moved, jaxpr.out_avals, strict=True)
    ]


def _batch(axis: Any, args: Any, dims: Any, *, jaxpr: core.ClosedJaxpr, **rest: Any) -> Any:
    """Map the plain function, and leave unmapped what does not vary, as inlining it would."""
    mapped: list[bool] = []

    def over_batch(fn: Flat) -> Flat:
        def call(*args: Any) -> list[jax.Array]:
            vmap = jax.vmap(fn, tuple(dims), axis_name=axis.name, axis_size=axis.size)
            return [x if varies else x[0] for x, varies in zip(vmap(*args), mapped, strict=True)]

        return call

    def plain(*args: Any) -> list[jax.Array]:
        outputs = core.jaxpr_as_fun(jaxpr)(*args)
        mapped[:] = (getattr(out, "batch_dim", None) is not None for out in outputs)
        return outputs

    batched = jax.make_jaxpr(over_batch(plain))(*args)
    rest |= {way: over_batch(fn) for way, fn in _ways(rest)}
    results = bind(batched, args, **rest)
    return results, [0 if varies else None for varies in mapped]


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], core.JaxprEqn | None]:
    """Drop unused outputs, which XLA cannot do through a kernel's boundary."""
    eqn = rest[-1]
    if not any(used) and not eqn.effects:
        return [False] * len(eqn.invars), None

    def pruned(fn: Flat) -> Flat:
        return lambda *args: list(compress(fn(*args), used))

    closed, ways = eqn.params["jaxpr"], {way: pruned(fn) for way, fn in _ways(eqn.params)}
    jaxpr, needed = pe.dce_jaxpr(closed.jaxpr, used, instantiate=bool(ways))
    params = eqn.params | ways | {"jaxpr": core.ClosedJaxpr(jaxpr, closed.consts)}
    invars, outvars = list(compress(eqn.invars, needed)), list(compress(eqn.outvars, used))
    return needed, eqn.replace(invars=invars, outvars=outvars, params=params)


def _ways(params: dict[str, Any]) -> list[tuple[str, Flat]]:
    return [(way, params[way]) for way in ("on_cpu", "on_accelerator") if params[way]]


def _lower(
    ctx: Any, *args: Any, jaxpr: core.ClosedJaxpr, on_accelerator: Flat | None, **rest: Any
) -> Any:
    platforms = set(ctx.platforms or ctx.module_context.platforms)
    # XLA cannot split a kernel, or a loop over lanes, among devices. Both need known sizes.
    is_whole = not (callback.is_partitioned(ctx) or ctx.module_context.shape_poly_state.dim_vars)
    quick = None
    if is_whole and platforms <= callback.CPU_PLATFORMS:
        return _lower_for_cpu(ctx, args, jaxpr, **rest)
    if is_whole and not platforms & callback.CPU_PLATFORMS:
        # `light` may have changed which of the operands are said to vary among devices.
        quick, ctx = on_accelerator or light.rewritten(jaxpr), ctx.replace(avals_in=jaxpr.in_avals)
    return mlir.lower_fun(quick or core.jaxpr_as_fun(jaxpr))(ctx, *args)


def _lower_for_cpu(
    ctx: Any, args: Any, jaxpr: core.ClosedJaxpr, on_cpu: Any, is_hot: bool, is_tiled: bool
) -> Any:
    plainly = mlir.lower_fun(core.jaxpr_as_fun(jaxpr))
    if is_tiled:
        quick = jax.make_jaxpr(on_cpu)(*ctx.avals_in)
        results = kernel.call(_with_quick_rules(ctx.replace(), is_hot), args, quick, any_size=True)
        return results if kernel.made_by_kernel(results) else plainly(ctx, *args)
    jaxpr = jax.make_jaxpr(on_cpu)(*ctx.avals_in) if on_cpu else in_place.rewrite(jaxpr)
    return kernel.call(_with_quick_rules(ctx, is_hot), args, expanded(jaxpr))


def expanded(jaxpr: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """Expand the "high" operations, such as `jnp.nonzero`, as JAX does just before lowering."""
    if not jaxpr.is_high:
        return jaxpr
    return jax.jit(core.jaxpr_as_fun(jaxpr)).trace(*jaxpr.in_avals).lojax.jaxpr


def _expand(*args: Any, jaxpr: core.ClosedJaxpr, **rest: Any) -> Any:
    return bind(expanded(jaxpr), args, **rest)


def _with_quick_rules(ctx: Any, is_hot: bool) -> Any:
    module = ctx.module_context
    old = module.lowering_parameters.override_lowering_rules or ()
    callers = tuple(rule for rule in old if rule not in threefry.RULES + _HOT_RULES)
    rules = callers + threefry.RULES + (_HOT_RULES if is_hot else ())
    if rules == old:
        return ctx
    parameters = replace(module.lowering_parameters, override_lowering_rules=rules)
    # Fresh caches keep these rules out of the caller's own code.
    module = module.replace(
        lowering_parameters=parameters, lowering_cache={}, cached_primitive_lowerings={}
    )
    return ctx.replace(module_context=module)


tuned_p.def_impl(_run)
checks.inline_under_checkify(tuned_p)
tuned_p.to_lojax = _expand  # type: ignore[method-assign]
tuned_p.def_effectful_abstract_eval(lambda *_, jaxpr, **__: (jaxpr.out_avals, jaxpr.effects))
ad.primitive_jvps[tuned_p] = _jvp
batching.fancy_primitive_batchers[tuned_p] = _batch
pe.dce_rules[tuned_p] = _prune
# A cached lowering would share one callback among calls, which JAX does not allow on TPU.
mlir.register_lowering(tuned_p, _lower, cacheable=False)
