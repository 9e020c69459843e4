"""NumPy views of packed arrays, through which actions go in and results come out."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxvec.compiler.internal.buffers import address_of, memory_of
from jaxvec.exports.packed.packer import Slot

# The allocator hands out the same few addresses again and again.
_MAX_ADDRESSES = 256


class Views:
    """Good only while the arrays that they were found for are alive."""

    def __init__(self, words: dict[int, np.ndarray], viewer: "Viewer") -> None:
        def view(slot: Slot) -> Any:
            return None if slot.start is None else slot.within(words[slot.array]).view(slot.wide)

        self.inputs = [view(slot) for slot in viewer.inputs]
        self._views, self._dtypes = [view(slot) for slot in viewer.outputs], viewer.dtypes
        self._slots, self._is_all_packed = viewer.outputs, viewer.is_all_packed

    def read(self, arrays: Sequence[jax.Array]) -> Iterable[Any]:
        """Yield a NumPy copy of each packed output. One that was not packed stays JAX's."""
        if self._is_all_packed:
            return map(np.ndarray.astype, self._views, self._dtypes)
        return (
            arrays[slot.array] if view is None else view.astype(dtype)
            for view, dtype, slot in zip(self._views, self._dtypes, self._slots, strict=True)
        )


class Viewer:
    """Finds the views for the arrays that a compiled call returned.

    On a CPU they are views of XLA's own memory, kept by address. Passing a NumPy array to a
    compiled call, and converting its result, would each take longer than a small step does. Writing
    there is safe because nothing but the export ever holds a packed array.
    """

    def __init__(
        self, inputs: Sequence[Slot], outputs: Sequence[Slot], dtypes: Sequence[Any], on_cpu: bool
    ) -> None:
        self.inputs, self.outputs, self.dtypes, self._on_cpu = inputs, outputs, dtypes, on_cpu
        self._packed = sorted({s.array for s in (*inputs, *outputs) if s.start is not None})
        self.is_all_packed = all(slot.start is not None for slot in outputs)
        self._known: dict[int, Views] = {}

    def find(self, arrays: Sequence[jax.Array]) -> Views:
        if not self._on_cpu:
            return Views({index: np.asarray(arrays[index]) for index in self._packed}, self)
        addresses = 0
        for index in self._packed:
            addresses = addresses << 64 | address_of(arrays[index])
        if (views := self._known.get(addresses)) is None:
            if len(self._known) >= _MAX_ADDRESSES:
                self._known.clear()
            views = Views({index: memory_of(arrays[index]) for index in self._packed}, self)
            self._known[addresses] = views
        return views
