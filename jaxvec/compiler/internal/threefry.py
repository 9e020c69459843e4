"""Threefry-2x32 with its rounds unrolled: JAX's own bits, in a form that a CPU vectorizes.

The cipher is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from jaxvec.compiler.internal import kernel

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def hash_words(key0: jax.Array, key1: jax.Array, x: jax.Array, y: jax.Array) -> list[jax.Array]:
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x, y = x + key0, y + key1
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = lax.add(x, y)
            left = lax.shift_left(y, np.uint32(bits))
            y = lax.bitwise_or(left, lax.shift_right_logical(y, np.uint32(32 - bits)))
            y = lax.bitwise_xor(x, y)
        x = lax.add(x, keys[block % 3])
        y = lax.add(lax.add(y, keys[(block + 1) % 3]), np.uint32(block))
    return [x, y]


def _lower(ctx: Any, *args: Any) -> Any:
    whole = ctx.avals_out[0]
    flat = [whole.update(shape=(whole.size,), sharding=None)]

    def spread(*words: jax.Array) -> list[jax.Array]:
        return [jnp.broadcast_to(word, whole.shape).ravel() for word in words]

    def restore(*words: jax.Array) -> list[jax.Array]:
        return [word.reshape(whole.shape) for word in words]

    # With a broadcast fused into it, the hash would loop over a short last axis, unvectorized.
    words = mlir.lower_fun(spread)(ctx.replace(avals_out=flat * 4), *args)
    # Fused into one another, unrolled hashes can keep XLA compiling for minutes.
    words = kernel.lower_apart(
        hash_words, ctx.replace(avals_in=flat * 4, avals_out=flat * 2), words
    )
    return mlir.lower_fun(restore)(ctx.replace(avals_in=flat * 2), *words)


RULES = ((threefry2x32_p, _lower),)
