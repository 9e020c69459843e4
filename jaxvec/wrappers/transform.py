"""Wrappers that apply a function of one lane, and the simple wrappers built on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, flatten_space

from jaxvec.compiler import map_lanes, update_masked
from jaxvec.core import Request, ResetResult, TimeStep, VecEnv, Wrapper, check_vec_env, spaces
from jaxvec.core.bounds import rely_on_bounds
from jaxvec.core.results import as_observation, as_reward
from jaxvec.support.arguments import check_real
from jaxvec.support.layout import has_box, is_one_number, leaves, map_space
from jaxvec.support.pytrees import is_traced, strong
from jaxvec.wrappers.boxes import bounds, map_boxes

_OWN_FUNCTION = "Do it in the env's step, or give TransformAction a function and a space."


def _checked(fn: Any, owner: object) -> Callable[[Any], Any]:
    if not callable(fn):
        raise TypeError(f"{type(owner).__name__} takes a function of one lane, got {fn!r}.")
    return fn


class TransformObservation(Wrapper):
    """Applies `fn` to each lane's observation. `space` is the new space, if it changes."""

    def __init__(self, env: VecEnv, fn: Callable[[Any], Any], space: Space | None = None) -> None:
        super().__init__(env)
        self.fn = _checked(fn, self)
        if space is not None:
            self.single_observation_space, self.sets_bounds = space, "observation"

    def start(self, request: Request) -> ResetResult:
        state, obs, info = self.env.start(request)
        return state, self._transform(obs), info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        if fused := self._fused():
            return fused.advance(state, action, active)
        state, ts = self.env.advance(state, action, active)
        return state, ts.replace(obs=self._transform(ts.obs))

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        if fused := self._fused():
            return fused.restart(state, mask, request)
        canvas = request.canvas_for(self, mask)
        state, obs, info = self.env.restart(state, mask, request.replace(canvas=None))
        if canvas is None:
            return state, self._transform(obs), info
        update = self.placement.lanewise(partial(update_masked, self._transform_lane))
        canvas.obs = update(mask, obs, canvas.obs)
        return state, canvas.obs, info

    def _fused(self) -> VecEnv | None:
        """Inside each lane's own step, `fn` saves writing the old observation to memory."""
        return self.env.observed_through(self._transform_lane, self.single_observation_space)

    def _transform(self, obs: Any) -> Any:
        return self.placement.lanewise(partial(map_lanes, self._transform_lane))(obs)

    def _transform_lane(self, obs: Any) -> Any:
        return as_observation(type(self).__name__, self.single_observation_space, self.fn(obs))


class TransformAction(Wrapper):
    """Applies `fn` to each lane's action. `space` is the space that callers act in."""

    def __init__(self, env: VecEnv, fn: Callable[[Any], Any], space: Space | None = None) -> None:
        super().__init__(env)
        self.fn = _checked(fn, self)
        if space is not None:
            self.single_action_space, self.sets_bounds = space, "action"

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        action = jax.vmap(self.fn)(action)
        action = spaces.as_action(self.env.single_action_space, action, self.num_envs)
        return self.env.advance(state, action, active)


class TransformReward(Wrapper):
    """Applies `fn` to each lane's whole reward. `space` is the new reward space.

    By default one number stays one number, and any other reward takes the shape that `fn` gives.
    """

    def __init__(self, env: VecEnv, fn: Callable[[Any], Any], space: Space | None = None) -> None:
        super().__init__(env)
        self.fn, old = _checked(fn, self), env.single_reward_space
        if space is None:
            space = spaces.unbounded(old)
            if not is_one_number(old):
                like = spaces.shapes(old)
                new = jax.eval_shape(lambda reward: strong(fn(reward)), like)
                space = space if _shapes(new) == _shapes(like) else _boxes_for(new)
        self.single_reward_space = space

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        state, ts = self.env.advance(state, action, active)
        source, space = type(self).__name__, self.single_reward_space
        reward = jax.vmap(lambda one: as_reward(source, space, self.fn(one)))(ts.reward)
        return state, ts.replace(reward=reward)


class ClipReward(TransformReward):
    """Clips each part of the reward to `low` and `high`, of which one may be None."""

    def __init__(self, env: VecEnv, low: float | None = None, high: float | None = None) -> None:
        if low is None and high is None:
            raise ValueError("ClipReward needs `low`, `high` or both.")
        for name, bound in {"low": low, "high": high}.items():
            if bound is not None and not isinstance(bound, jax.Array):
                check_real(name, bound, -np.inf, np.inf)
        if low is not None and high is not None and not is_traced((low, high)) and not low <= high:
            raise ValueError(f"ClipReward needs low <= high, got {low} and {high}.")
        super().__init__(env, partial(jax.tree.map, partial(_clip, low, high)))


class ClipAction(TransformAction):
    """Takes any real action and clips it to the env's bounds."""

    def __init__(self, env: VecEnv) -> None:
        def clip(box: Any) -> tuple[Space, Any]:
            return Box(-np.inf, np.inf, box.shape, box.dtype), partial(_clip, box.low, box.high)

        super().__init__(env, *map_boxes(self, env, "action", clip))
        rely_on_bounds(self, "action", _OWN_FUNCTION)


class RescaleAction(TransformAction):
    """Takes actions from `low` to `high`, and maps them linearly onto the env's bounds."""

    def __init__(self, env: VecEnv, low: Any, high: Any) -> None:
        def rescale(box: Any) -> tuple[Space, Any]:
            if not box.is_bounded():
                raise ValueError(f"RescaleAction needs a bounded action space, got {box}.")
            outer = Box(*bounds(box, low, high), dtype=box.dtype)
            return outer, partial(_rescale, outer, box)

        super().__init__(env, *map_boxes(self, env, "action", rescale))
        rely_on_bounds(self, "action", _OWN_FUNCTION)


class FlattenObservation(TransformObservation):
    """Makes each observation one vector, as Gymnasium does: discrete parts become one-hot.

    Each agent keeps a vector of its own.
    """

    def __init__(self, env: VecEnv) -> None:
        space = check_vec_env("FlattenObservation", env).single_observation_space
        super().__init__(env, *flattener(env, space))
        self.sets_bounds = None
        rely_on_sizes(self, space)


def _clip(low: Any, high: Any, value: jax.Array) -> jax.Array:
    return jnp.clip(value, low, high)


def _shapes(reward: Any) -> Any:
    return jax.tree.map(lambda part: part.shape, reward)


def _boxes_for(reward: Any) -> Space:
    if isinstance(reward, dict):
        return Dict({name: _boxes_for(part) for name, part in reward.items()})
    if not hasattr(reward, "shape"):
        raise TypeError(f"A reward is an array or a dict of arrays, got {type(reward).__name__}.")
    return Box(-np.inf, np.inf, reward.shape)


def _rescale(source: Box, target: Box, value: jax.Array) -> jax.Array:
    slope = (target.high - target.low) / (source.high - source.low)
    moved = target.low + (value - source.low) * slope
    # Rounding must not carry an action that is in range out of the env's space.
    return jnp.where(value > source.high, moved, jnp.where(moved > target.high, target.high, moved))


def rely_on_sizes(wrapper: Wrapper, space: Space) -> None:
    """A one-hot vector has room only for the values that the space declares."""
    if not has_box(space):
        rely_on_bounds(wrapper, "observation", "Declare the largest space that any lane needs.")


def flattener(env: VecEnv, space: Any) -> tuple[Callable[[Any], Any], Space]:
    """Return the function that flattens one lane's value, agent by agent, and its space."""
    if not env.lineup.is_by_agent(space):
        return partial(flatten, space), flatten_space(space)
    flat = Dict([(agent, flatten_space(own)) for agent, own in space.items()])
    return partial(_flatten_each, space), flat


def _flatten_each(space: Any, obs: Any) -> Any:
    return {agent: flatten(own, obs[agent]) for agent, own in space.items()}


def flatten(space: Space, obs: Any) -> jax.Array:
    """Flatten one lane's observation."""
    dtype = spaces.dtype_of(flatten_space(space))

    def flatten_leaf(leaf: Space, _: str, value: jax.Array) -> jax.Array:
        if not isinstance(leaf, Discrete | MultiDiscrete):
            return value.ravel().astype(dtype)
        sizes = np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
        choices = value.ravel() - spaces.like(np.ravel(leaf.start), value.ravel())
        hot = [
            jax.nn.one_hot(choices[i], size, dtype=dtype) for i, size in enumerate(sizes.tolist())
        ]
        return jnp.concatenate(hot)

    return jnp.concatenate(leaves(space, map_space(flatten_leaf, space, obs)))
