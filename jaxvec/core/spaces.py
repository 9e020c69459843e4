"""Gymnasium spaces as pytrees of arrays. A Dict is a dict, and a Tuple is a tuple."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from jaxvec.support.layout import check_action, check_supported, integer_bounds, map_space
from jaxvec.support.pytrees import PyTree, is_traced


class CanonicalSpace:
    """An attribute that holds a space, made canonical when it is set."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, holder: Any, _: type | None = None) -> Any:
        return self if holder is None else getattr(holder, f"_{self.name}")

    def __set__(self, holder: Any, space: Space) -> None:
        setattr(holder, f"_{self.name}", canonical(space, self.name.removeprefix("single_")))


def canonical(space: Space, name: str) -> Space:
    """Check that JAX can hold the space's values, and give its floats JAX's precision."""
    check_supported(space, name)

    def narrow(leaf: Any) -> Space:
        if not (isinstance(leaf, Box) and is_float(leaf)) or leaf.dtype == (
            dtype := dtype_of(leaf)
        ):
            return leaf
        with np.errstate(over="ignore"):
            return Box(leaf.low.astype(dtype), leaf.high.astype(dtype), leaf.shape, dtype)

    return replace_leaves(space, narrow)


def replace_leaves(space: Space, fn: Callable[..., Space], *values: Any) -> Space:
    """Return the space with `fn(leaf, *parts of values)` in place of each leaf."""
    if isinstance(space, Dict):
        return Dict([(k, replace_leaves(s, fn, *(v[k] for v in values))) for k, s in space.items()])
    if isinstance(space, Tuple):
        return Tuple(replace_leaves(s, fn, *(v[i] for v in values)) for i, s in enumerate(space))
    return fn(space, *values)


def dtype_of(leaf: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(leaf.dtype)


def is_float(leaf: Any) -> bool:
    return leaf.dtype.kind == "f"


def shapes(space: Space, *batch: int) -> PyTree:
    """Return the shapes and dtypes of a batch of the space's values."""
    return map_space(
        lambda leaf, _: jax.ShapeDtypeStruct(batch + leaf.shape, dtype_of(leaf)), space
    )


def as_action(space: Space, action: PyTree, num_envs: int) -> PyTree:
    """Check a caller's batch of actions, and give it the space's dtypes."""

    def convert(leaf: Any, path: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray | jax.Array):
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        batch_shape = (num_envs, *leaf.shape)
        if value.shape != batch_shape:
            raise ValueError(
                f"{path} has shape {value.shape}, but {num_envs} lanes of {leaf} take "
                f"{batch_shape}: one action a lane, with the lane axis first."
            )
        dtype, kind = dtype_of(leaf), value.dtype.kind
        is_real = is_float(leaf) and (kind == "f" or jnp.issubdtype(value.dtype, jnp.floating))
        if kind not in "biu" and not is_real:
            wanted = "real numbers" if is_float(leaf) else "integers, and nothing is rounded"
            raise TypeError(f"{path} is {value.dtype}, but {leaf} takes {wanted}.")
        if not is_float(leaf) and not isinstance(value, jax.core.Tracer):
            if getattr(value, "is_fully_addressable", True):
                check_action(leaf, path, np.asarray(value), dtype)
            else:
                own = np.concatenate([shard.data for shard in value.addressable_shards])
                check_action(leaf, f"This process's {path}", own, dtype)
        return value if value.dtype == dtype else _saturate(value, dtype)

    return map_space(convert, space, action, path="action")


def _saturate(value: Any, dtype: Any) -> Any:
    """Cast without wrapping around, so that an integer out of range stays out of range."""
    if isinstance(value, jax.core.Tracer) and value.dtype.kind in "iu" and dtype.kind in "iu":
        source, target = np.iinfo(value.dtype), np.iinfo(dtype)
        limits = np.array([max(source.min, target.min), min(source.max, target.max)], value.dtype)
        value = jnp.clip(value, *limits)
    return value.astype(dtype)


def like(constant: Any, batch: jax.Array) -> np.ndarray:
    """Give one lane's constant the dtype and rank of `batch`, so that nothing is promoted."""
    array = np.asarray(constant).astype(batch.dtype)
    return (
        array if not array.ndim else array.reshape((1,) * (batch.ndim - array.ndim) + array.shape)
    )


def sample(space: Space, key: jax.Array) -> PyTree:
    """Draw one value, from the distribution that Gymnasium's `sample` uses."""
    draws = iter(range(2**31))
    return map_space(lambda leaf, _: _sample(leaf, jax.random.fold_in(key, next(draws))), space)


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
