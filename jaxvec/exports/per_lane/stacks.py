"""Copies a stack for another number of lanes, or another time limit."""

import copy
from typing import Any

from jaxvec.core import VecEnv, Wrapper
from jaxvec.wrappers.time_limit import TimeLimit


def resized(env: VecEnv, lanes: int) -> VecEnv:
    if lanes == env.num_envs:
        return env
    twin: Any = copy.copy(env)
    twin.num_envs = lanes
    for batched_space in ("observation_space", "action_space"):
        vars(twin).pop(batched_space, None)
    if isinstance(env, Wrapper):
        twin.env = resized(env.env, lanes)
    return twin


def limited(env: VecEnv, steps: int) -> VecEnv:
    """Replace an outermost `TimeLimit`, such as `make` adds, or else add one."""
    inner = env.env if type(env) is TimeLimit else env
    if steps > (inner.max_episode_steps or steps):
        raise ValueError(
            f"params.max_steps_in_episode is {steps}, but this env ends its episodes after "
            f"{inner.max_episode_steps} steps. Make it with max_episode_steps={steps}."
        )
    return TimeLimit(inner, steps)
