"""Wrappers that show the agent something of its episode so far."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from jaxvec.core import Request, TimeStep, VecEnv, spaces
from jaxvec.support.arguments import INT32_MAX, check_count
from jaxvec.support.pytrees import select
from jaxvec.support.sums import count_up
from jaxvec.wrappers.episode import EpisodeWrapper
from jaxvec.wrappers.transform import flattener, rely_on_sizes

MAX_FRAMES = 2**16


class FrameStack(EpisodeWrapper):
    """Shows the last `size` observations, oldest first, padded with the episode's first."""

    def __init__(self, env: VecEnv, size: int) -> None:
        super().__init__(env)
        self.size = check_count("size", size, high=MAX_FRAMES)
        self.single_observation_space = spaces.batched(env.single_observation_space, self.size)

    def on_reset(self, obs: Any, request: Request) -> tuple[Any, Any]:
        frames = self._filled(obs)
        return frames, frames

    def on_step(self, memory: Any, ts: TimeStep) -> tuple[Any, TimeStep]:
        def push(frames: jax.Array, new: jax.Array) -> jax.Array:
            return jnp.concatenate([frames[:, 1:], new[:, None]], axis=1)

        frames = jax.tree.map(push, memory, ts.obs)
        if self.lineup.is_by_agent(frames):
            frames = select(ts.info["agent_joined"], self._filled(ts.obs), frames)
        return frames, ts.replace(obs=frames)

    def _filled(self, obs: Any) -> Any:
        return jax.tree.map(lambda x: jnp.repeat(x[:, None], self.size, axis=1), obs)


class TimeAwareObservation(EpisodeWrapper):
    """Flattens the observation together with the episode's step count, as Gymnasium does."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        inner = env.single_observation_space
        clock = Box(0, env.max_episode_steps or INT32_MAX, (1,), np.int32)
        if self.lineup.is_by_agent(inner):
            whole: Space = Dict([(agent, _with_time(own, clock)) for agent, own in inner.items()])
        else:
            whole = _with_time(inner, clock)
        self._flatten, self.single_observation_space = flattener(env, whole)
        rely_on_sizes(self, inner)

    def on_reset(self, obs: Any, request: Request) -> tuple[jax.Array, Any]:
        steps = jnp.zeros((self.num_envs, 1), jnp.int32)
        return steps, self._show(obs, steps)

    def on_step(self, memory: jax.Array, ts: TimeStep) -> tuple[jax.Array, TimeStep]:
        steps = count_up(memory)
        return steps, ts.replace(obs=self._show(ts.obs, steps))

    def _show(self, obs: Any, steps: jax.Array) -> Any:
        def timed(own: Any) -> Any:
            return {"time": steps, **own} if isinstance(own, dict) else (own, steps)

        if self.lineup.is_by_agent(obs):
            return jax.vmap(self._flatten)({agent: timed(own) for agent, own in obs.items()})
        return jax.vmap(self._flatten)(timed(obs))


def _with_time(space: Space, clock: Box) -> Space:
    if not isinstance(space, Dict):
        return Tuple((space, clock))
    if "time" in space.spaces:
        raise ValueError('The observation already has a key "time". Rename it first.')
    return Dict({"time": clock, **space.spaces})
