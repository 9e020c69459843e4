"""Draws random actions, among the legal ones if there is a mask."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from jaxvec.core.spaces import dtype_of, is_float, like
from jaxvec.core.timestep import TimeStep
from jaxvec.support.arguments import check_names
from jaxvec.support.layout import integer_bounds, map_space
from jaxvec.support.pytrees import PyTree, Struct


class _Joint(Struct):
    """A flag for each combination of a MultiDiscrete's choices."""

    legal: jax.Array


def sample(space: Space, key: jax.Array, mask: PyTree) -> PyTree:
    """Draw one value, as Gymnasium's `sample` does. `mask` is one lane of `as_mask`'s result."""
    draws = count()

    def draw(leaf: Any, _: str, legal: Any) -> jax.Array:
        own_key = jax.random.fold_in(key, next(draws))
        return _sample(leaf, own_key) if legal is None else _sample_legal(leaf, own_key, legal)

    return map_space(draw, space, mask)


def as_mask(space: Any, mask: Any, num_envs: int, path: str = "mask") -> PyTree:
    """Check a batch's mask, and give it the space's structure, with None where all is legal."""
    if mask is None:
        return map_space(lambda *_: None, space)
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        check_names(map(str, mask), list(map(str, space)), f"part of the action space, in {path}")
        return {k: as_mask(s, mask.get(k), num_envs, f"{path}[{k!r}]") for k, s in space.items()}
    is_sequence = isinstance(mask, tuple | list)
    if isinstance(space, Tuple) and is_sequence and len(mask) == len(space):
        return tuple(as_mask(s, mask[i], num_envs, f"{path}[{i}]") for i, s in enumerate(space))
    if not isinstance(space, Discrete | MultiDiscrete) or isinstance(mask, Mapping):
        raise TypeError(
            f"{path} does not fit {space}. A mask has the action space's structure, with flags "
            "for each Discrete or MultiDiscrete, and None for any other part."
        )
    if isinstance(space, Discrete):
        return _flags(mask, path, space, (num_envs, int(space.n)))
    sizes, most = space.nvec.ravel().tolist(), int(space.nvec.max())
    apart, joint = (num_envs, *space.shape, most), (num_envs, *sizes)
    if isinstance(mask, tuple) and len(mask) == len(sizes):
        parts = (_flags(x, path, space, (num_envs, n)) for x, n in zip(mask, sizes, strict=True))
        padded = [jnp.pad(x, ((0, 0), (0, most - x.shape[1]))) for x in parts]
        return jnp.stack(padded, 1).reshape(apart)
    flags = _flags(mask, path, space, apart, joint)
    if apart == joint:
        raise ValueError(
            f"{path} could hold a row for each part of {space}, or a flag for each combination. "
            "Give a tuple with one mask a part."
        )
    return flags if flags.shape == apart else _Joint(flags)


def mask_in(space: Space, ts: TimeStep) -> PyTree:
    """Return the `action_mask` that goes with `ts.obs`, if there is one that fits the space."""
    for holder in (ts.obs_info, ts.obs):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            mask = holder["action_mask"]
            try:
                jax.eval_shape(lambda mask: as_mask(space, mask, len(ts.first)), mask)
            except (TypeError, ValueError):
                continue  # A wrapper has changed the actions, or the name means something else.
            return mask
    return None


def _flags(mask: Any, path: str, space: Space, *shapes: tuple[int, ...]) -> jax.Array:
    flags = jnp.asarray(mask)
    if flags.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(
            f"{path} has shape {flags.shape}, but this batch of {space} takes {wanted}."
        )
    return flags.astype(bool)


def _sample_legal(leaf: Any, key: jax.Array, legal: Any) -> jax.Array:
    if isinstance(legal, _Joint):
        index = _pick(key, legal.legal.ravel(), legal.legal.size)
        choice = jnp.stack(jnp.unravel_index(index, legal.legal.shape)).reshape(leaf.shape)
    else:
        choice = _pick(key, legal, leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
    choice = choice.astype(dtype_of(leaf))
    return choice + like(leaf.start, choice)


def _pick(key: jax.Array, legal: jax.Array, sizes: Any) -> jax.Array:
    """Draw a set flag's place along the last axis, or any place below `sizes` if none is set."""
    in_range = np.arange(legal.shape[-1]) < np.asarray(sizes)[..., None]
    legal &= in_range
    ranks = jnp.cumsum(legal | (in_range & ~legal.any(-1, keepdims=True)), -1, np.int32)
    drawn = jax.random.randint(key, ranks.shape[:-1], 0, ranks[..., -1], np.int32)
    return (ranks <= drawn[..., None]).sum(-1)


def _sample(leaf: Any, key: jax.Array) -> jax.Array:
    dtype = dtype_of(leaf)
    if not is_float(leaf):
        return _sample_integers(leaf, key).astype(dtype)
    assert isinstance(leaf, Box)
    below, above = np.isfinite(leaf.low), np.isfinite(leaf.high)
    low, high = np.where(below, leaf.low, 0), np.where(above, leaf.high, 0)
    share = jax.random.uniform(key, leaf.shape, dtype)
    # Written so that `high - low` cannot overflow.
    value = jnp.clip(low * (1 - share) + high * share, low, high)
    if not leaf.is_bounded():
        tail = jax.random.exponential(key, leaf.shape, dtype)
        one_sided = jnp.where(below, low + tail, high - tail)
        normal = jax.random.normal(key, leaf.shape, dtype)
        value = jnp.where(below & above, value, jnp.where(below | above, one_sided, normal))
    return value


def _sample_integers(leaf: Any, key: jax.Array) -> jax.Array:
    low, high = integer_bounds(leaf, dtype_of(leaf))
    # Unsigned arithmetic wraps, so it holds the width of any range.
    unsigned = jax.dtypes.canonicalize_dtype(np.uint64 if low.itemsize == 8 else np.uint32)
    start = low.astype(unsigned)
    width = np.add(np.subtract(high.astype(unsigned), start), 1, dtype=unsigned)
    offset = jax.random.randint(key, leaf.shape, np.zeros_like(width), width, unsigned)
    if (width == 0).any():
        offset = jnp.where(width == 0, jax.random.bits(key, leaf.shape, unsigned), offset)
    return start + offset
