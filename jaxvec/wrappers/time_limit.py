"""Ends episodes after a number of steps."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxvec.core import Request, TimeStep, VecEnv
from jaxvec.support.arguments import check_count
from jaxvec.wrappers.episode import EpisodeWrapper


class TimeLimit(EpisodeWrapper):
    """Sets `truncated` on step `max_episode_steps` of an episode. It never sets `terminated`."""

    def __init__(self, env: VecEnv, max_episode_steps: int) -> None:
        super().__init__(env)
        env.backend.require_lane_control("TimeLimit")
        self.limit = check_count("max_episode_steps", max_episode_steps)
        self.max_episode_steps = min(self.limit, env.max_episode_steps or self.limit)

    def on_reset(self, obs: Any, request: Request) -> tuple[jax.Array, Any]:
        return jnp.zeros(self.num_envs, jnp.int32), obs

    def on_step(self, memory: jax.Array, ts: TimeStep) -> tuple[jax.Array, TimeStep]:
        steps = memory + 1
        return steps, ts.replace(truncated=ts.truncated | (steps >= self.limit))

    def observed_through(self, fn: Callable[[Any], Any], space: Space) -> VecEnv | None:
        # A subclass may read the observations.
        if type(self) is not TimeLimit or (inner := self.env.observed_through(fn, space)) is None:
            return None
        twin = copy.copy(self)
        twin.env, twin.single_observation_space = inner, space
        return twin
