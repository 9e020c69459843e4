"""Float32 sine and cosine as polynomials, which vectorize where XLA's library calls do not."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxvec.compiler import kernel

# Up to here, the number of quarter turns times a 12-bit piece of pi/2 is exact in float32.
LIMIT = 6400.0
_HEAD = math.floor(math.pi / 2 * 2**11) / 2**11
_MIDDLE = math.floor((math.pi / 2 - _HEAD) * 2**23) / 2**23
_QUARTER_TURN = (_HEAD, _MIDDLE, math.pi / 2 - _HEAD - _MIDDLE)


def _taylor(square: jax.Array, powers: range) -> jax.Array:
    """Sum the Taylor terms of the given powers, each divided by the lowest power of x."""
    first, *rest = ((-1) ** (n // 2) / math.factorial(n) for n in reversed(powers))
    total = lax.full_like(square, first)
    for coefficient in rest:
        total = total * square + coefficient
    return total


def _polynomial(x: jax.Array, quarter_turns_ahead: int) -> jax.Array:
    turns = lax.round(x * (2 / math.pi), lax.RoundingMethod.TO_NEAREST_EVEN)
    for piece in _QUARTER_TURN:
        x = x - turns * piece
    square = x * x
    sine = x + x * square * _taylor(square, range(3, 11, 2))
    cosine = _taylor(square, range(0, 10, 2))
    # Adding 2^23 * 1.5 leaves the whole number in the low bits, with no conversion to guard.
    quadrant = lax.bitcast_convert_type(turns + (1.5 * 2**23 + quarter_turns_ahead), np.int32)
    value = lax.select(quadrant & 1 == 0, sine, cosine)
    return lax.select(quadrant & 2 == 0, value, -value)


def _define(name: str, operation: Any, quarter_turns_ahead: int) -> Any:
    """Return a lowering rule that keeps XLA's own `operation` for what the polynomial cannot do."""

    def lower_native(ctx: Any, x: Any, **_: Any) -> Any:
        return [operation(x)]

    native_p = core.Primitive(f"jaxvec_native_{name}")
    native_p.def_abstract_eval(lambda x: x)
    mlir.register_lowering(native_p, lower_native)

    def quick(x: jax.Array) -> list[jax.Array]:
        def mend(value: jax.Array) -> jax.Array:
            return lax.select(abs(x) > LIMIT, native_p.bind(x), value)

        value = _polynomial(x, quarter_turns_ahead)
        return [lax.cond(jnp.any(abs(x) > LIMIT), mend, lambda value: value, value)]

    def lower(ctx: Any, x: Any, *, accuracy: Any) -> Any:
        if ctx.avals_in[0].dtype != np.float32 or accuracy is not None:
            return lower_native(ctx, x)
        return kernel.lower_apart(quick, ctx, [x])

    return lower


RULES = (
    (lax.sin_p, _define("sin", stablehlo.sine, 0)),
    (lax.cos_p, _define("cos", stablehlo.cosine, 1)),
)
