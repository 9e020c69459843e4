"""The rules for elementwise operations, random bits and changes of shape."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxvec.compiler.internal.threefry import hash_words
from jaxvec.compiler.internal.tiles.arrays import (
    LONG_LOOP,
    Arrays,
    Rule,
    alike,
    choose,
    place,
    rebind,
    row,
    stored,
    take,
    width,
)
from jaxvec.compiler.internal.tiles.program import Equation

_ELEMENTWISE = """
    abs add add_any and atan2 bitcast_convert_type ceil clamp clz convert_element_type cos div eq
    eq_to erf erf_inv exp exp2 expm1 floor ge gt integer_pow is_finite le le_to log log1p logistic
    lt lt_to max min mul ne neg not or population_count pow rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sqrt square sub tanh xor
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
HASHES = frozenset({"random_bits", "random_fold_in", "random_split"})
JOINS = frozenset({"concatenate", "stack"})


def elementwise(eqn: Equation, *args: Any) -> Arrays:
    lengths = np.broadcast_shapes(*(x.shape[:-1] for x in args))
    return rebind(eqn, *(place(x, (*lengths, width(*args)), range(x.ndim - 1)) for x in args))


def _mapped(eqn: Equation, *args: Any) -> Arrays:
    return jax.vmap(partial(rebind, eqn), -1, -1)(*alike(*args))


def _random_bits(eqn: Equation, key: Any) -> Arrays:
    """Most draws need only the two words' XOR. XLA would hash once for each word."""
    shape, size = eqn.params["shape"], eqn.outvars[0].aval.size
    is_counted = jax.config.values["jax_threefry_partitionable"]
    if key.ndim > 1 or eqn.params["bit_width"] != 32 or not is_counted:
        return _mapped(eqn, key)
    table = (size, len(key)) if len(key) > 1 else (1, size)
    counts = lax.broadcasted_iota(np.uint32, table, int(len(key) == 1))
    words = (stored(jax.random.key_data(key)[:, i]) for i in range(2))
    high, low = (lax.broadcast_in_dim(word, table, (1,)) for word in words)
    bits = lax.bitwise_xor(*hash_words(high, low, lax.full_like(counts, 0), counts))
    return [lax.reshape(stored(bits), (*shape, len(key)))]


def _same_axes(eqn: Equation, *args: Any) -> Arrays:
    return rebind(eqn, *alike(*args))


def _join(eqn: Equation, *args: Any) -> Arrays:
    parts, axis = alike(*(x for x in args if x.size)), eqn.params.get("dimension")
    if eqn.primitive.name == "stack":
        parts = [lax.expand_dims(x, [axis := eqn.params["axis"]]) for x in parts]
    if width(*parts) == 1 and eqn.outvars[0].aval.size >= LONG_LOOP:
        # Fused with anything, a join would test its index for every entry.
        return [stored(lax.concatenate([stored(x) for x in parts], axis))]
    return [lax.concatenate(parts, axis)]


def _broadcast(eqn: Equation, x: Any) -> Arrays:
    return [place(x, (*eqn.params["shape"], width(x)), eqn.params["broadcast_dimensions"])]


def _reshape(eqn: Equation, x: Any) -> Arrays:
    if (order := eqn.params["dimensions"]) is not None:
        x = lax.transpose(x, (*order, len(order)))
    return [lax.reshape(x, (*eqn.params["new_sizes"], width(x)))]


def _slice(eqn: Equation, x: Any) -> Arrays:
    starts, limits, strides = (eqn.params[k] for k in ("start_indices", "limit_indices", "strides"))
    out = eqn.outvars[0].aval
    if width(x) == 1 and out.size >= LONG_LOOP and set(strides or ()) <= {1}:
        return [take(x, list(map(np.int32, starts)), out.shape)]
    return [lax.slice(x, (*starts, 0), (*limits, width(x)), strides and (*strides, 1))]


def _pad(eqn: Equation, x: Any, filler: Any) -> Arrays:
    margins = (*eqn.params["padding_config"], (0, 0, 0))
    padded = lax.pad(x, row(filler, 0), margins)
    if width(filler) == 1:
        return [padded]
    inside = lax.pad(lax.full((*x.shape[:-1], 1), True), np.False_, margins)
    return [choose(inside, padded, filler)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys([*HASHES, "random_seed", "random_unwrap", "random_wrap"], _mapped),
    **dict.fromkeys(JOINS, _join),
    **dict.fromkeys(["rev", "split", "squeeze", "unstack"], _same_axes),
    "broadcast_in_dim": _broadcast,
    "empty": lambda eqn: [lax.full((*eqn.outvars[0].aval.shape, 1), 0, eqn.outvars[0].aval.dtype)],
    "iota": lambda eqn: rebind(eqn, shape=(*eqn.params["shape"], 1)),
    "pad": _pad,
    "random_bits": _random_bits,
    "reshape": _reshape,
    "slice": _slice,
    "tile": lambda eqn, x: rebind(eqn, x, reps=(*eqn.params["reps"], 1)),
    "transpose": lambda eqn, x: [lax.transpose(x, (*eqn.params["permutation"], x.ndim - 1))],
}
