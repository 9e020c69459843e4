"""Keeps the code that a user wrote between `send` and `recv` in that place.

XLA orders operations only by their data, so it would run such code before the one or after the
other, while the envs stand idle. Nothing in JAX names "the code in between", but its lowering has
that at hand.
"""

import math
from typing import Any

import jax
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from jaxvec.compiler.internal.traces import is_eager

_in_order_p = core.Primitive("jaxvec_in_order")


def in_order(token: jax.Array) -> jax.Array:
    return token if is_eager() else _in_order_p.bind(token)


def _lower(_: Any, token: Any) -> list[Any]:
    earlier = [op.operation for op in ir.InsertionPoint.current.block]
    if isinstance(token, ir.OpResult) and token.owner.operation in earlier:
        earlier = earlier[earlier.index(token.owner.operation) + 1 :]
        _hold_back(earlier, token)
    # Whatever has no user yet is where a chain of that code ends.
    ends = [
        x for op in earlier if op.operands for x in op.results if _is_array(x) and not [*x.uses]
    ]
    return [stablehlo.OptimizationBarrierOp([*ends, token]).results[-1] if ends else token]


def _hold_back(ops: list[Any], token: Any) -> None:
    """Make the operations that use only older values wait for `token`."""
    made = {token}
    for op in ops:
        arrays = [(i, x) for i, x in enumerate(op.operands) if _is_array(x)]
        if arrays and made.isdisjoint(op.operands):
            index, smallest = min(arrays, key=lambda pair: math.prod(pair[1].type.shape))
            with ir.InsertionPoint(op):
                op.operands[index] = stablehlo.OptimizationBarrierOp([smallest, token]).results[0]
        if arrays:
            made.update(op.results)


def _is_array(value: Any) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


_in_order_p.def_impl(lambda token: token)
_in_order_p.def_abstract_eval(lambda token: token)
ad.deflinear2(_in_order_p, lambda cotangent, _: [cotangent])
batching.defvectorized(_in_order_p)
mlir.register_lowering(_in_order_p, _lower, cacheable=False)
