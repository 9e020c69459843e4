"""What is known of a mask of lanes while it is traced, which saves passes over large arrays."""

from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp

from jaxvec.compiler import trace_marker
from jaxvec.support.pytrees import PyTree, select

_full: WeakValueDictionary[int, jax.Array] = WeakValueDictionary()


def every_lane(num_envs: int) -> jax.Array:
    mask = jnp.ones(num_envs, bool)
    _full[id(mask)] = mask
    return mask


def is_every_lane(mask: jax.Array) -> bool:
    """Say whether `mask` is one that `every_lane` made, and that no wrapper has changed."""
    return _full.get(id(mask)) is mask


class Canvas:
    """What the lanes show before an autoreset.

    One layer may write the new episodes' observations straight onto `obs`, and put the result
    there. If no other then changes them, they need no select.
    """

    def __init__(self, mask: jax.Array, obs: PyTree) -> None:
        self.obs, self._mask, self._trace = obs, mask, trace_marker()

    def takes(self, mask: jax.Array, like: PyTree) -> bool:
        """A wrapper may have changed the lanes or the space, or be in a loop of its own."""
        is_here = self._trace is not None and self._trace == trace_marker()
        return mask is self._mask and is_here and _types(like) == _types(self.obs)

    def with_new(self, obs: PyTree) -> PyTree:
        return select(self._mask, obs, self.obs)


def _types(tree: PyTree) -> tuple[object, ...]:
    return jax.tree.structure(tree), *((x.shape, x.dtype) for x in jax.tree.leaves(tree))
