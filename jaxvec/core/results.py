"""Checks what an env's methods and a wrapper's hooks return, for the engine and for `check_env`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.core.spaces import dtype_of, is_float
from jaxvec.core.timestep import Info
from jaxvec.support.layout import is_one_number, map_space
from jaxvec.support.pytrees import PyTree, conform, describe, has_lane_axis, is_array, strong

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv

_RETURNS = {"reset": "state, obs, info", "step": "state, obs, reward, terminated, truncated, info"}


class ResultError(Exception):
    """`source` names the code at fault, and `problem` goes on from that name."""

    def __init__(self, source: str, problem: str) -> None:
        super().__init__(source, problem)
        self.source, self.problem = source, problem

    def __str__(self) -> str:
        return f"{self.source} {self.problem}"


class WrongTypeError(ResultError, TypeError):
    """A result is not the kind of object that it must be."""


class WrongShapeError(ResultError, ValueError):
    """An array does not have the shape that it must have."""


class NotScalarError(WrongShapeError):
    """A reward or a flag is not one number a lane."""


def call_model(env: "VecEnv", model: Any, method: str, *args: Any, exact: bool = False) -> Any:
    """Call `reset` or `step` of one lane of `env`, and return its results, checked and cast."""
    source, names = f"{type(model).__name__}.{method}", _RETURNS[method]
    result, size = getattr(model, method)(*args), names.count(",") + 1
    if not (isinstance(result, tuple) and len(result) == size and isinstance(result[-1], dict)):
        raise WrongTypeError(source, f"must return `{names}`, with a dict as info.")
    state, obs, *outcome, info = result
    for name, part in (("state", state), ("info", info)):
        for path, leaf in jax.tree.leaves_with_path(part):
            if not is_array(leaf):
                problem = (
                    f"gave {leaf!r} as {name}{jax.tree_util.keystr(path)}, but compiled code holds "
                    f"only numbers and arrays. Leave it out of the {name}."
                )
                raise WrongTypeError(source, problem)
    obs = as_observation(source, env.single_observation_space, obs, exact=exact)
    if outcome:
        outcome = list(as_outcome(source, env.single_reward_space, outcome))
    return state, obs, *outcome, strong(info)


def as_outcome(source: str, space: Space, outcome: Sequence[Any], *batch: int) -> tuple[Any, ...]:
    """Return the reward as floats, and the two flags as bools."""
    reward, *flags = outcome
    reward = as_reward(source, space, reward, *batch)
    for name, flag in zip(("terminated", "truncated"), flags, strict=True):
        _check_scalar(source, name, flag, batch)
    return reward, *(jnp.asarray(flag, bool) for flag in flags)


def as_reward(source: str, space: Space, reward: PyTree, *batch: int) -> PyTree:
    def convert(leaf: Any, path: str, value: Any) -> jax.Array:
        if is_one_number(space):
            _check_scalar(
                source, "reward", value, batch, " For several numbers, declare a reward space."
            )
        if (
            isinstance(value, Mapping)
            or jnp.shape(value := jnp.asarray(value)) != batch + leaf.shape
        ):
            problem = (
                f"gave {path} as {describe(strong(value))}, but its space {leaf} calls for the "
                f"shape {batch + leaf.shape}. Change the reward or the reward space."
            )
            raise WrongShapeError(source, problem)
        return jnp.asarray(value, jnp.result_type(float))

    if space.shape is None and is_array(reward):
        problem = "gave one array as the reward, not a dict. Declare a reward space that fits it."
        raise WrongTypeError(source, problem)
    return map_space(convert, space, reward, path="the reward")


def _check_scalar(
    source: str, name: str, value: Any, batch: tuple[int, ...], hint: str = ""
) -> None:
    rule = f"it must be a scalar{' in each lane' if batch else ''}.{hint}"
    if not is_array(value):
        keys = f" with keys {list(value)}" if isinstance(value, Mapping) else ""
        raise WrongTypeError(source, f"gave {name} as a {type(value).__name__}{keys}; {rule}")
    if jnp.shape(value) != batch:
        raise NotScalarError(source, f"gave {name} the shape {jnp.shape(value)}; {rule}")


def as_observation(
    source: str, space: Space, obs: PyTree, *batch: int, exact: bool = False
) -> PyTree:
    """Give observations the space's dtypes. With `exact`, they must already have them."""

    def convert(leaf: Any, path: str, value: Any) -> jax.Array:
        value = jnp.asarray(value)
        if value.shape != batch + leaf.shape:
            problem = (
                f"gave {path} the shape {value.shape}, but its space {leaf} calls for "
                f"{batch + leaf.shape}. Change the observation or the space."
            )
            raise WrongShapeError(source, problem)
        would_round = jnp.issubdtype(value.dtype, jnp.inexact) and not is_float(leaf)
        if would_round or (exact and not _has_dtype_of(leaf, value)):
            problem = (
                f"gave {path} the dtype {value.dtype}, but its space {leaf} holds {leaf.dtype}. "
                f"Cast it with .astype('{dtype_of(leaf)}'), or change the space."
            )
            raise WrongTypeError(source, problem)
        return jnp.asarray(value, dtype_of(leaf))

    return map_space(convert, space, obs, path="the observation")


def as_batch(env: "VecEnv", obs: PyTree, info: Info) -> tuple[PyTree, Info]:
    """Check and cast the observations and infos that a stack's hooks gave."""
    source, info = type(env).__name__, strong(dict(info))
    if not has_lane_axis(info, env.num_envs):
        raise WrongShapeError(source, f"gave an info without a lane axis: {describe(info)}.")
    return as_observation(source, env.single_observation_space, obs, env.num_envs), info


def as_state(env: "VecEnv", new: PyTree, old: PyTree) -> PyTree:
    return conform(new, old, f"The state of {env!r}")


def _has_dtype_of(leaf: Any, value: jax.Array) -> bool:
    wanted = dtype_of(leaf)
    if not isinstance(leaf, Box):
        return value.dtype.kind in "biu"
    # A Python number has no width of its own, and in 64-bit mode the default ones are doubled.
    if jax.typeof(value).weak_type or value.dtype.itemsize == 8:
        return value.dtype.kind == wanted.kind.replace("u", "i") or value.dtype == wanted
    return value.dtype == wanted
