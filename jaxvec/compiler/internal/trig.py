"""Float32 sine and cosine as polynomials, which vectorize where XLA's library calls do not."""

import math
from functools import partial, reduce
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
_HEAD = math.floor(math.pi * 2**10) / 2**10
_MIDDLE = math.floor((math.pi - _HEAD) * 2**22) / 2**22
_HALF_TURN = (_HEAD, _MIDDLE, math.pi - _HEAD - _MIDDLE)
# Of x^9, x^7, x^5 and x^3: the minimax fit of the sine up to pi/2, with a relative error of 6e-9.
_COEFFICIENTS = np.array([2.6056121e-6, -1.9809531e-4, 8.3330655e-3, -1.666666e-1], np.float32)


# `lax` functions trace several times quicker than operators do, and this is traced for every env.
def _polynomial(angle: jax.Array, quarter_turns_ahead: int) -> jax.Array:
    """Take whole half turns off the angle. Each of them flips the sine's sign."""
    ahead, x = np.float32(quarter_turns_ahead / 2), angle
    flips = lax.add(lax.mul(x, np.float32(1 / math.pi)), ahead)
    flips = lax.round(flips, lax.RoundingMethod.TO_NEAREST_EVEN)
    half_turns = lax.sub(flips, ahead)
    for piece in _HALF_TURN:
        x = lax.sub(x, lax.mul(half_turns, np.float32(piece)))
    square = lax.mul(x, x)
    series = reduce(lambda total, term: lax.add(lax.mul(total, square), term), _COEFFICIENTS)
    value = lax.add(x, lax.mul(lax.mul(x, square), series))
    value = lax.clamp(np.float32(-1), value, np.float32(1))
    # Adding 1.5 * 2^23 leaves the whole number in the low bits, with no conversion to guard.
    sign = lax.shift_left(_bits(lax.add(flips, np.float32(1.5 * 2**23))), np.int32(31))
    value = lax.bitcast_convert_type(lax.bitwise_xor(_bits(value), sign), np.float32)
    # The sine of -0.0 is -0.0, whose sign the sums above lose.
    return value if quarter_turns_ahead else lax.select(lax.eq(angle, np.float32(0)), angle, value)


def _bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, np.int32)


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
