"""Gymnasium spaces as pytrees of arrays. A Dict is a dict, and a Tuple is a tuple."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector.utils import batch_space

from jaxvec.support.layout import (
    check_action,
    check_supported,
    is_reward_space,
    map_space,
    range_test,
)
from jaxvec.support.pytrees import PyTree, is_traced


class CanonicalSpace:
    """An attribute that holds a space, made canonical when it is set."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, holder: Any, _: type | None = None) -> Any:
        return self if holder is None else getattr(holder, f"_{self.name}")

    def __set__(self, holder: Any, space: Space) -> None:
        setattr(holder, f"_{self.name}", canonical(space, self.name.removeprefix("single_")))


class RewardSpace(CanonicalSpace):
    """Rewards are always floats of JAX's default precision."""

    def __set__(self, holder: Any, space: Space) -> None:
        if not is_reward_space(space):
            raise TypeError(f"reward_space must be a Box, or a Dict of Boxes; got {space!r}.")
        floats = replace_leaves(space, lambda box: _with_dtype(box, jnp.result_type(float)))
        super().__set__(holder, floats)


def canonical(space: Space, name: str) -> Space:
    """Check that JAX can hold the space's values, and give its floats JAX's precision."""
    check_supported(space, name)
    return replace_leaves(space, lambda x: _with_dtype(x, dtype_of(x)) if is_float(x) else x)


def _with_dtype(box: Any, dtype: Any) -> Space:
    if box.dtype == dtype:
        return box
    with np.errstate(over="ignore"):
        return Box(box.low.astype(dtype), box.high.astype(dtype), box.shape, dtype)


def unbounded(space: Space) -> Space:
    """Return a space of Boxes without its bounds."""
    return replace_leaves(space, lambda box: Box(-np.inf, np.inf, box.shape, box.dtype))


def replace_leaves(space: Space, fn: Callable[..., Space], *values: Any) -> Space:
    """Return the space with `fn(leaf, *parts of values)` in place of each leaf."""
    if isinstance(space, Dict):
        return Dict([(k, replace_leaves(s, fn, *(v[k] for v in values))) for k, s in space.items()])
    if isinstance(space, Tuple):
        return Tuple(replace_leaves(s, fn, *(v[i] for v in values)) for i, s in enumerate(space))
    return fn(space, *values)


def batched(space: Space, size: int) -> Space:
    """Like Gymnasium's `batch_space`, which would sort a Dict's keys."""
    return replace_leaves(space, lambda leaf: batch_space(leaf, size))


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
        if not isinstance(value, (np.ndarray, jax.Array)):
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


def usual_action_test(space: Space, num_envs: int) -> Callable[[Any], bool]:
    """Return a quick test for the commonest concrete actions that `as_action` would take."""
    is_real = isinstance(space, Box) and is_float(space)
    if not (is_real or isinstance(space, Discrete)):
        return lambda _: False
    shape = (num_envs, *(space.shape or ()))
    dtypes = tuple(map(np.dtype, ("f4", "f8") if is_real else ("i4", "i8")))
    is_within = None if is_real else range_test(space)

    def is_usual(action: Any) -> bool:
        is_array = type(action) is np.ndarray or (
            not isinstance(action, jax.core.Tracer)
            and getattr(action, "is_fully_addressable", False)
        )
        if not (is_array and action.shape == shape and action.dtype in dtypes):
            return False
        return not is_within or is_within(np.asarray(action))

    return is_usual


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
