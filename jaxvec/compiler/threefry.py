"""Threefry-2x32 with its rounds unrolled: JAX's own bits, in a form that a CPU vectorizes.

The cipher is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from jaxvec.compiler import kernel

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _hash(*words: jax.Array) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    key0, key1, x, y = (jnp.broadcast_to(word, shape).ravel() for word in words)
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
    return [x.reshape(shape), y.reshape(shape)]


def _lower(ctx: Any, *args: Any) -> Any:
    # Fused into one another, unrolled hashes can keep XLA compiling for minutes.
    return kernel.lower_apart(_hash, ctx, args)


RULES = ((threefry2x32_p, _lower),)
