"""Carries a callback's arrays to the host in one array of bytes, and its results back in another.

Each array that crosses is a transfer of its own, for which an accelerator waits.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from jaxvec.compiler.plain import Arrays, HostFunction

_ALIGNMENT = 8


class Parcel:
    def __init__(self, like: Sequence[Any]) -> None:
        self._types = [(x.shape, np.dtype(x.dtype)) for x in like]
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in self._types]
        padded = (size + -size % _ALIGNMENT for size in self._sizes)
        *self._starts, self.size = accumulate(padded, initial=0)

    def pack(self, arrays: Arrays) -> jax.Array:
        parts = (jnp.ravel(x).view(np.uint8) for x in arrays)
        padded = [jnp.pad(part, (0, -len(part) % _ALIGNMENT)) for part in parts]
        return jnp.concatenate([jnp.zeros(0, np.uint8), *padded])

    def unpack(self, block: Any) -> list[Any]:
        """Return the arrays in a block of JAX's, or views of one of NumPy's."""
        return [
            block[start : start + size].view(dtype).reshape(shape)
            for start, size, (shape, dtype) in zip(
                self._starts, self._sizes, self._types, strict=True
            )
        ]


def call_packed(fn: HostFunction, like: Sequence[Any], *args: jax.Array) -> Arrays:
    outward, back = Parcel(args), Parcel(like)

    def serve(block: Any) -> np.ndarray:
        reply = np.zeros(back.size, np.uint8)
        results = fn(*outward.unpack(np.asarray(block)))
        for view, result in zip(back.unpack(reply), results, strict=True):
            view[...] = result
        return reply

    reply = io_callback(
        serve, jax.ShapeDtypeStruct((back.size,), np.uint8), outward.pack(list(args))
    )
    return back.unpack(reply)
