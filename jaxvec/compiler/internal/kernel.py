"""Compiles a function as one CPU kernel, where that is known to work.

XLA's CPU runtime schedules each fused operation apart, which costs a small batch more than its
arithmetic does. A call marked `xla_cpu_small_call` becomes one native function instead. The mark is
internal to XLA and a sort, scatter or library call under it fails to compile, so it is set only
when every operation and type in the call is on the lists below.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func as func_dialect
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

# A kernel runs on one thread. Above this many elements an array, XLA's thread pool does better.
MAX_ELEMENTS = 2**17

# XLA turns a reduction of this many numbers into a library call.
LIBRARY_REDUCTION = 4096

_OBSTACLES = ("cum", "dot_general", "gather", "scatter", "sort", "top_k")
_MARKS = "mhlo.frontend_attributes"
_ELEMENTWISE = """
    abs add and atan2 bitcast_convert ceil clamp compare convert cosine count_leading_zeros divide
    exponential exponential_minus_one floor is_finite log log_plus_one logistic maximum minimum
    multiply negate not or popcnt power remainder round_nearest_afz round_nearest_even rsqrt select
    shift_left shift_right_arithmetic shift_right_logical sign sine sqrt subtract tanh xor
"""
_STRUCTURAL = """
    broadcast_in_dim case concatenate constant dynamic_slice dynamic_update_slice gather iota
    optimization_barrier pad reduce reshape return reverse slice transpose while
"""
OPERATIONS = frozenset(
    {f"stablehlo.{name}" for name in (_ELEMENTWISE + _STRUCTURAL).split()}
    | {"chlo.erf", "chlo.erf_inv", "chlo.square", "func.call", "func.return"}
)
ELEMENT_TYPES = {
    "f16",
    "f32",
    "f64",
    "i1",
    *(f"{s}{n}" for s in ("i", "ui") for n in (8, 16, 32, 64)),
}


def call(
    ctx: Any,
    args: Sequence[Any],
    jaxpr: core.ClosedJaxpr,
    *,
    apart: bool = False,
    any_size: bool = False,
) -> Any:
    """Lower a call of `jaxpr`, as a kernel if it can be one."""
    if len(jaxpr.out_avals) == 1:
        # XLA may split a function's last operation among threads, and then fails to call it as a
        # kernel. With two results, that operation is a tuple, which is never split.
        alone = core.jaxpr_as_fun(jaxpr)
        pair = jax.make_jaxpr(lambda *xs: [*alone(*xs), False])(*ctx.avals_in)
        ctx = ctx.replace(avals_out=pair.out_avals)
        return call(ctx, args, pair, apart=apart, any_size=any_size)[:1]
    results = mlir.core_call_lowering(ctx, *args, name="jaxvec_tuned", call_jaxpr=jaxpr)
    if results:
        site = _call_site(results[0])
        ops = list(_walk(site, ctx.module_context.symbol_table, set()))
        if all(map(_suits_kernel, ops)) and (any_size or all(map(_is_small, ops))):
            # Kernels do not nest: an inner one becomes a plain call.
            for op in ops:
                if op.name == "func.call" and _MARKS in op.attributes:
                    _mark(op, inlineable="false")
                elif op.name == "stablehlo.while":
                    _keep_carries_alive(op)
            _keep_parameters_alive(site, ctx.module_context)
            _mark(site, inlineable="false", xla_cpu_small_call="true")
        elif apart:
            _mark(site, inlineable="false")
    return results


def may_suit(jaxpr: core.Jaxpr) -> bool:
    """Say before lowering whether `jaxpr` is likely to make a good kernel as it stands."""
    return not uses(jaxpr, _OBSTACLES) and not any(map(widens_slowly, _equations(jaxpr)))


def widens_slowly(eqn: Any) -> bool:
    """Say whether this turns many flags into floats, along a last axis of 3, 5 or 7.

    LLVM then builds each vector of flags byte by byte through memory, up to 100 times slower.
    """
    if eqn.primitive.name != "convert_element_type":
        return False
    old, new = eqn.invars[0].aval, eqn.outvars[0].aval
    is_odd = old.ndim > 2 and old.shape[-1] in (3, 5, 7)
    return is_odd and old.dtype == bool and new.dtype.kind == "f"


def made_by_kernel(results: Sequence[Any]) -> bool:
    return bool(results) and _is_kernel(_call_site(results[0]))


def uses(jaxpr: core.Jaxpr, names: tuple[str, ...]) -> bool:
    return any(eqn.primitive.name.startswith(names) for eqn in _equations(jaxpr))


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Yield those at every depth, but for what will run by tiles."""
    for eqn in jaxpr.eqns:
        if not eqn.params.get("is_tiled"):
            yield eqn
            for inner in core.jaxprs_in_params(eqn.params):
                yield from _equations(inner)


def lower_apart(fn: Callable[..., Sequence[jax.Array]], ctx: Any, args: Sequence[Any]) -> Any:
    """Lower `fn` so that XLA cannot fuse it into its users, which would copy it into each."""
    return call(ctx, args, jax.make_jaxpr(fn)(*ctx.avals_in), apart=True)


def _keep_parameters_alive(site: Any, module: Any) -> None:
    """XLA aborts on a kernel with a parameter that its own simplifications have left unused.

    So the kernel only hands its parameters to an inner call, and a barrier hides from XLA which of
    them are constants that it could put in their place.
    """
    if not site.operands:
        return
    func: Any = func_dialect  # Its stubs lack the builders.
    callee = module.symbol_table[site.attributes["callee"].value]
    with ir.InsertionPoint.at_block_begin(module.module.body):
        shell = func.FuncOp("jaxvec_kernel", callee.type, visibility="private")
    module.symbol_table.insert(shell)
    with ir.InsertionPoint(block := shell.add_entry_block()):
        inner = func.CallOp(callee, list(block.arguments))
        _mark(inner, inlineable="false")
        func.ReturnOp(inner.results)
    site.attributes["callee"] = ir.FlatSymbolRefAttr.get(shell.name.value)
    _put_barrier_before(site)


def _keep_carries_alive(loop: Any) -> None:
    """XLA drops the carries that are unchanged or unused, which may leave one result: see `call`.

    A barrier stops that. It is not needed where a scalar steers the loop, as none is ever split.
    """
    (condition,), (body,) = loop.regions
    end = body.operations[len(body.operations) - 1]
    carries = zip(condition.arguments, body.arguments, end.operands, strict=True)
    steering = [old for read, old, new in carries if list(read.uses) and new != old]
    if all(old.type.shape for old in steering):
        _put_barrier_before(end)


def _put_barrier_before(op: Any) -> None:
    with ir.InsertionPoint(op):
        results = stablehlo.OptimizationBarrierOp(list(op.operands)).results
    for index, result in enumerate(results):
        op.operands[index] = result


def _mark(op: Any, **marks: str) -> None:
    op.attributes[_MARKS] = ir.DictAttr.get({k: ir.StringAttr.get(v) for k, v in marks.items()})


def _is_kernel(op: Any) -> bool:
    return _MARKS in op.attributes and "xla_cpu_small_call" in op.attributes[_MARKS]


def _call_site(result: Any) -> Any:
    op = result.owner.operation
    return op if op.name == "func.call" else _call_site(op.operands[0])


def _walk(op: Any, symbols: Any, seen: set[str]) -> Iterator[Any]:
    yield op
    regions = op.regions
    if _is_kernel(op):
        return  # A kernel has been checked already.
    if op.name == "func.call" and (callee := op.attributes["callee"].value) not in seen:
        seen.add(callee)
        regions = symbols[callee].regions
    for region in regions:
        for block in region:
            for inner in block:
                yield from _walk(inner.operation, symbols, seen)


def calls_library(dtype: str, entries: int) -> bool:
    """Say whether XLA may turn a reduction into a library call, which a kernel cannot make."""
    return entries >= LIBRARY_REDUCTION and dtype not in ("bool", "i1")


def _suits_kernel(op: Any) -> bool:
    if op.name == "stablehlo.while" and len(op.results) == 1:
        return False  # Its body has one result: see `call`.
    if op.name == "stablehlo.reduce":
        reduced = op.operands[0].type
        if calls_library(str(reduced.element_type), math.prod(reduced.shape)):
            return False
    return op.name in OPERATIONS and all(
        isinstance(kind, ir.RankedTensorType)
        and str(kind.element_type) in ELEMENT_TYPES
        and kind.has_static_shape
        and 0 not in kind.shape
        for kind in _types(op)
    )


def _is_small(op: Any) -> bool:
    return all(math.prod(kind.shape) <= MAX_ELEMENTS for kind in _types(op))


def _types(op: Any) -> list[Any]:
    return [*op.results.types, *(operand.type for operand in op.operands)]
