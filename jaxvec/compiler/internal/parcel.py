"""Carries a callback's arrays to the host in one block of words, and its results back in another.

Each array that crosses costs a CPU microseconds, and an accelerator a transfer that it waits for.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler.internal.thread_state import keep_thread_state
from jaxvec.compiler.plain import Arrays, HostFunction
from jaxvec.support.memory import copy_each

_WORD, _ALIGNMENT = np.dtype(np.uint32), 8

# Given `fill(outputs, inputs)` and the outputs' types, returns a function of the inputs that has
# the host call `fill`. Both lists hold objects that have `__array__`.
Crossing = Callable[[Callable[..., None], list[jax.ShapeDtypeStruct]], Callable[..., Arrays]]


class Parcel:
    """The arrays of at most `most_bytes` share a block. The others follow it, as they are."""

    def __init__(self, like: Sequence[Any], most_bytes: float) -> None:
        self._like = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like]
        self._is_loose = [_bytes_in(x) > most_bytes for x in like]
        self.loose = list(compress(range(len(like)), self._is_loose))
        self.packed = [i for i, is_loose in enumerate(self._is_loose) if not is_loose]
        words = (_padded(_bytes_in(like[i])) // _WORD.itemsize for i in self.packed)
        self._bounds = list(accumulate(words, initial=0))
        block = jax.ShapeDtypeStruct((self._bounds[-1],), _WORD)
        self.types = [block, *compress(self._like, self._is_loose)]

    def pack(self, arrays: Sequence[jax.Array]) -> Arrays:
        def words(x: jax.Array) -> jax.Array:
            x = jnp.ravel(x).astype(np.uint8) if x.dtype == bool else jnp.ravel(x)
            spare = _padded(x.nbytes) // x.itemsize - x.size
            return (lax.pad(x, x.dtype.type(0), [(0, spare, 0)]) if spare else x).view(_WORD)

        parts = [words(arrays[i]) for i in self.packed]
        block = jnp.concatenate(parts) if parts else jnp.zeros(0, _WORD)
        return [block, *compress(arrays, self._is_loose)]

    def unpack(self, block: Any, *loose: Any) -> list[Any]:
        """Return the arrays. Those in a block of NumPy's are views of it."""
        arrays = dict(zip(self.loose, loose, strict=True))
        for i, start, end in zip(self.packed, self._bounds, self._bounds[1:], strict=False):
            like = self._like[i]
            arrays[i] = block[start:end].view(like.dtype)[: like.size].reshape(like.shape)
        return [arrays[i] for i in range(len(arrays))]

    def new_box(self) -> tuple[np.ndarray, list[Any]]:
        """Return a block on the host, and its views, with None for each loose array."""
        block = np.zeros(self.types[0].shape, _WORD)
        return block, self.unpack(block, *[None] * len(self.loose))


def call_packed(
    crossing: Crossing, most_bytes: float, fn: HostFunction, like: Sequence[Any], *args: jax.Array
) -> Arrays:
    outward, back = Parcel(args, most_bytes), Parcel(like, most_bytes)
    # Views take long to make, so they are kept. Calls that overlap each need their own.
    spare_boxes: list[Any] = []

    def fill(outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        keep_thread_state()
        try:
            boxes = spare_boxes.pop()
        except IndexError:
            boxes = *outward.new_box(), *back.new_box()
        inbox, arguments, outbox, targets = boxes
        inbox[...] = inputs[0].__array__()
        if outward.loose or back.loose:
            arguments = _with(arguments, outward.loose, inputs[1:])
            targets = _with(targets, back.loose, outputs[1:])
        copy_each(targets, fn(*arguments))
        outputs[0].__array__()[...] = outbox
        spare_boxes.append(boxes)

    return back.unpack(*crossing(fill, back.types)(*outward.pack(args)))


def _with(views: list[Any], places: list[int], loose: Sequence[Any]) -> list[Any]:
    views = views.copy()
    for place, array in zip(places, loose, strict=True):
        views[place] = np.asarray(array)
    return views


def _bytes_in(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
