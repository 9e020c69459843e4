"""Wrappers that apply a function of one lane, and the simple wrappers built on them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatten_space

from jaxvec import spaces
from jaxvec.arguments import check_real
from jaxvec.core import Opened, Request, TimeStep, VecEnv, Wrapper, check_vec_env
from jaxvec.host.layout import leaves, map_space
from jaxvec.wrappers.boxes import bounds, map_boxes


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
            self.single_observation_space = space

    def start(self, request: Request) -> Opened:
        state, obs, info = self.env.start(request)
        return state, self._transform(obs), info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        state, ts = self.env.advance(state, action, active)
        return state, ts.replace(obs=self._transform(ts.obs))

    def restart(self, state: Any, mask: jax.Array, request: Request) -> Opened:
        state, obs, info = self.env.restart(state, mask, request)
        return state, self._transform(obs), info

    def _transform(self, obs: Any) -> Any:
        name = f"{type(self).__name__}'s observation"
        space = self.single_observation_space
        return jax.vmap(lambda one: spaces.as_observation(space, self.fn(one), name))(obs)


class TransformAction(Wrapper):
    """Applies `fn` to each lane's action. `space` is the space that callers act in."""

    def __init__(self, env: VecEnv, fn: Callable[[Any], Any], space: Space | None = None) -> None:
        super().__init__(env)
        self.fn = _checked(fn, self)
        if space is not None:
            self.single_action_space = space

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        action = jax.vmap(self.fn)(action)
        action = spaces.as_action(self.env.single_action_space, action, self.num_envs)
        return self.env.advance(state, action, active)


class TransformReward(Wrapper):
    """Applies `fn` to each lane's reward."""

    def __init__(self, env: VecEnv, fn: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self.fn = _checked(fn, self)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        state, ts = self.env.advance(state, action, active)
        return state, ts.replace(reward=jax.vmap(self.fn)(ts.reward).astype(ts.reward.dtype))


class ClipReward(TransformReward):
    """Clips rewards to `low` and `high`, of which one may be None."""

    def __init__(self, env: VecEnv, low: float | None = None, high: float | None = None) -> None:
        if low is None and high is None:
            raise ValueError("ClipReward needs `low`, `high` or both.")
        for name, bound in {"low": low, "high": high}.items():
            if bound is not None and not isinstance(bound, jax.Array):
                check_real(name, bound, -np.inf, np.inf)
        if low is not None and high is not None and not low <= high:
            raise ValueError(f"ClipReward needs low <= high, got {low} and {high}.")
        super().__init__(env, lambda reward: jnp.clip(reward, low, high))


class ClipAction(TransformAction):
    """Takes any real action and clips it to the env's bounds."""

    def __init__(self, env: VecEnv) -> None:
        def clip(box: Any) -> tuple[Space, Any]:
            return Box(-np.inf, np.inf, box.shape, box.dtype), lambda x: jnp.clip(
                x, box.low, box.high
            )

        super().__init__(env, *map_boxes(self, env, "action", clip))


class RescaleAction(TransformAction):
    """Takes actions from `low` to `high`, and maps them linearly onto the env's bounds."""

    def __init__(self, env: VecEnv, low: Any, high: Any) -> None:
        def rescale(box: Any) -> tuple[Space, Any]:
            if not box.is_bounded():
                raise ValueError(f"RescaleAction needs a bounded action space, got {box}.")
            start, end = bounds(box, low, high)
            slope = (box.high - box.low) / (end - start)
            return Box(start, end, dtype=box.dtype), lambda x: box.low + (x - start) * slope

        super().__init__(env, *map_boxes(self, env, "action", rescale))


class FlattenObservation(TransformObservation):
    """Makes each observation one vector, as Gymnasium does: discrete parts become one-hot."""

    def __init__(self, env: VecEnv) -> None:
        space = check_vec_env("FlattenObservation", env).single_observation_space
        super().__init__(env, lambda obs: flatten(space, obs), flatten_space(space))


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
