"""Float32 sine and cosine as polynomials, which vectorize where XLA's library calls do not."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxvec.compiler.internal import kernel
from jaxvec.compiler.internal.flags import any_of

# Up to here, the number of quarter turns times a 12-bit piece of pi/2 is exact in float32.
LIMIT = 6400.0
# For fewer elements the polynomial gains too little to be worth compiling.
MIN_ELEMENTS = 9
_HEAD = math.floor(math.pi / 2 * 2**11) / 2**11
_MIDDLE = math.floor((math.pi / 2 - _HEAD) * 2**23) / 2**23
_QUARTER_TURN = (_HEAD, _MIDDLE, math.pi / 2 - _HEAD - _MIDDLE)


# `lax` functions trace several times quicker than operators do, and this is traced for every env.
def _taylor(square: jax.Array, powers: range) -> jax.Array:
    """Sum the Taylor terms of the given powers, each divided by the lowest power of x."""
    total: Any
    total, *rest = (np.float32((-1) ** (n // 2) / math.factorial(n)) for n in reversed(powers))
    for coefficient in rest:
        total = lax.add(lax.mul(total, square), coefficient)
    return total


def _polynomial(x: jax.Array, quarter_turns_ahead: int) -> jax.Array:
    angle = x
    turns = lax.round(lax.mul(x, np.float32(2 / math.pi)), lax.RoundingMethod.TO_NEAREST_EVEN)
    for piece in _QUARTER_TURN:
        x = lax.sub(x, lax.mul(turns, np.float32(piece)))
    square = lax.mul(x, x)
    sine = lax.add(x, lax.mul(lax.mul(x, square), _taylor(square, range(3, 11, 2))))
    cosine = _taylor(square, range(0, 10, 2))
    # Adding 1.5 * 2^23 leaves the whole number in the low bits, with no conversion to guard.
    shifted = lax.add(turns, np.float32(1.5 * 2**23 + quarter_turns_ahead))
    quadrant = lax.bitcast_convert_type(shifted, np.int32)
    odd, lower_half = (lax.bitwise_and(quadrant, np.int32(bit)).astype(bool) for bit in (1, 2))
    value = lax.select(odd, cosine, sine)
    value = lax.select(lower_half, lax.neg(value), value)
    # The sine of -0.0 is -0.0, whose sign the sums above lose.
    return value if quarter_turns_ahead else lax.select(lax.eq(angle, np.float32(0)), angle, value)


def _define(name: str, operation: Any, quarter_turns_ahead: int) -> Any:
    """Return a lowering rule that keeps XLA's own `operation` for what the polynomial cannot do."""

    def lower_native(ctx: Any, x: Any, **_: Any) -> Any:
        return [operation(x)]

    native_p = core.Primitive(f"jaxvec_native_{name}")
    native_p.def_abstract_eval(lambda x: x)
    mlir.register_lowering(native_p, lower_native)

    def quick(x: jax.Array) -> list[jax.Array]:
        too_large = any_of(lax.gt(lax.abs(x), np.float32(LIMIT)))
        polynomial = partial(_polynomial, quarter_turns_ahead=quarter_turns_ahead)
        return [lax.cond(too_large, native_p.bind, polynomial, x)]

    def lower(ctx: Any, x: Any, *, accuracy: Any) -> Any:
        (aval,) = ctx.avals_in
        if aval.dtype != np.float32 or aval.size < MIN_ELEMENTS or accuracy is not None:
            return lower_native(ctx, x)
        return kernel.lower_apart(quick, ctx, [x])

    return lower


RULES = (
    (lax.sin_p, _define("sin", stablehlo.sine, 0)),
    (lax.cos_p, _define("cos", stablehlo.cosine, 1)),
)
