"""Learns from a spare env what no env declares, so that the lanes' own envs stay untouched."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.workers import gym_api
from jaxvec.workers.old_spaces import as_space


def true_reward_space(declared: Space, env: Any) -> Space:
    """A wrapper may have reduced the reward, and left the `reward_space` under it as it was."""
    adapted, actions = gym_api.adapt(env), as_space(env.action_space)
    adapted.reset(seed=0)
    actions.seed(0)
    reward = gym_api.as_five(adapted.step(actions.sample()))[1]
    is_declared = isinstance(reward, Mapping) or np.shape(reward) == declared.shape
    return declared if is_declared else Box(-np.inf, np.inf, np.shape(reward))


def game_extras(env: Any) -> tuple[Space | None, bool]:
    """Return the space of a PettingZoo env's `state()`, and whether its infos hold masks."""
    _, info = gym_api.adapt(env).reset(seed=0)
    try:
        state = env.state()
    except (AttributeError, NotImplementedError):
        state = None
    space = None
    if isinstance(state, Mapping | tuple) and hasattr(env, "state_space"):
        space = as_space(env.state_space)
    elif (array := np.asarray(state)).dtype.kind in "biuf":
        # Only the shape and dtype count. What an env declares of these is often out of date.
        space = Box(0, 1, array.shape, array.dtype.type)
    return space, "action_mask" in info
