"""Packs the small arrays of pytrees into one, and back."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.support.pytrees import PyTree

# Copying an array of more elements than this takes longer than passing it alone.
MAX_ELEMENTS = 2**15
# The same for one that the host does not read, which is copied both in and out.
MAX_STATE_ELEMENTS = 2**13

_PACKABLE = {np.dtype(code) for code in "?bhiqBHIQfd"}


class Slot(NamedTuple):
    """Where a leaf is: in which array, and from which word of it, unless it is the whole array."""

    array: int
    start: int | None
    shape: tuple[int, ...]
    dtype: np.dtype
    # The leaf's dtype, widened to a whole word.
    wide: np.dtype

    def within(self, words: Any) -> Any:
        assert self.start is not None
        return words[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Packer:
    """Moves a few pytrees to and from a short list of arrays, bit for bit.

    Trees with the same label share one array for each size of word. `None` leaves a tree unpacked.
    The first tree is a state.
    """

    def __init__(self, like: Sequence[PyTree], labels: Sequence[Hashable]) -> None:
        self._structure: Any = jax.tree.structure(tuple(like))
        # For each tree, the slots of its leaves.
        self.slots: list[list[Slot]] = [[] for _ in like]
        self._count = 0
        # For each label and size of word: its array, and that array's length so far.
        ends: dict[Hashable, tuple[int, int]] = {}
        for tree, label, slots in zip(like, labels, self.slots, strict=True):
            most = MAX_STATE_ELEMENTS if slots is self.slots[0] else MAX_ELEMENTS
            for leaf in jax.tree.leaves(tree):
                array, start, wide = self._count, None, leaf.dtype
                if label is not None and can_pack(leaf, most):
                    wide = leaf.dtype if leaf.dtype.itemsize >= 4 else np.dtype(np.int32)
                    array, start = ends.get((label, wide.itemsize), (array, 0))
                    ends[label, wide.itemsize] = array, start + leaf.size
                self._count = max(self._count, array + 1)
                slots.append(Slot(array, start, leaf.shape, leaf.dtype, wide))

    def pack(self, *trees: PyTree) -> list[jax.Array]:
        parts: list[list[jax.Array]] = [[] for _ in range(self._count)]
        for slot, leaf in zip(self._all(), self._structure.flatten_up_to(trees), strict=True):
            if slot.start is not None:
                word = np.dtype(f"u{slot.wide.itemsize}")
                leaf = lax.bitcast_convert_type(leaf.astype(slot.wide), word).ravel()
            parts[slot.array].append(leaf)
        return [jnp.concatenate(own) if len(own) > 1 else own[0] for own in parts]

    def unpack(self, arrays: Sequence[jax.Array]) -> tuple[PyTree, ...]:
        def leaf(slot: Slot) -> jax.Array:
            if slot.start is None:
                return arrays[slot.array]
            words = slot.within(arrays[slot.array])
            return lax.bitcast_convert_type(words, slot.wide).astype(slot.dtype)

        return self._structure.unflatten(map(leaf, self._all()))

    def _all(self) -> list[Slot]:
        return [slot for slots in self.slots for slot in slots]


def can_pack(leaf: Any, most: int = MAX_ELEMENTS) -> bool:
    return leaf.dtype in _PACKABLE and 0 < leaf.size <= most
