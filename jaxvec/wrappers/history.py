"""Wrappers that show the agent something of its episode so far."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatten_space
from gymnasium.vector.utils import batch_space

from jaxvec.core import Request, TimeStep, VecEnv
from jaxvec.support.arguments import INT32_MAX, check_count
from jaxvec.support.sums import count_up
from jaxvec.wrappers.episode import EpisodeWrapper
from jaxvec.wrappers.transform import flatten, rely_on_sizes

MAX_FRAMES = 2**16


class FrameStack(EpisodeWrapper):
    """Shows the last `size` observations, oldest first, padded with the episode's first."""

    def __init__(self, env: VecEnv, size: int) -> None:
        super().__init__(env)
        self.size = check_count("size", size, high=MAX_FRAMES)
        self.single_observation_space = batch_space(env.single_observation_space, self.size)

    def on_reset(self, obs: Any, request: Request) -> tuple[Any, Any]:
        frames = jax.tree.map(lambda x: jnp.repeat(x[:, None], self.size, axis=1), obs)
        return frames, frames

    def on_step(self, memory: Any, ts: TimeStep) -> tuple[Any, TimeStep]:
        def push(frames: jax.Array, new: jax.Array) -> jax.Array:
            return jnp.concatenate([frames[:, 1:], new[:, None]], axis=1)

        frames = jax.tree.map(push, memory, ts.obs)
        return frames, ts.replace(obs=frames)


class TimeAwareObservation(EpisodeWrapper):
    """Flattens the observation together with the episode's step count, as Gymnasium does."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        inner = env.single_observation_space
        clock = Box(0, env.max_episode_steps or INT32_MAX, (1,), np.int32)
        if isinstance(inner, Dict) and "time" in inner.spaces:
            raise ValueError('The observation already has a key "time". Rename it first.')
        is_dict = isinstance(inner, Dict)
        self._whole = Dict({"time": clock, **inner.spaces}) if is_dict else Tuple((inner, clock))
        self.single_observation_space = flatten_space(self._whole)
        rely_on_sizes(self, inner)

    def on_reset(self, obs: Any, request: Request) -> tuple[jax.Array, Any]:
        steps = jnp.zeros((self.num_envs, 1), jnp.int32)
        return steps, self._show(obs, steps)

    def on_step(self, memory: jax.Array, ts: TimeStep) -> tuple[jax.Array, TimeStep]:
        steps = count_up(memory)
        return steps, ts.replace(obs=self._show(ts.obs, steps))

    def _show(self, obs: Any, steps: jax.Array) -> jax.Array:
        whole = {"time": steps, **obs} if isinstance(self._whole, Dict) else (obs, steps)
        return jax.vmap(lambda one: flatten(self._whole, one))(whole)
