"""Learns from a spare env what no env declares, so that the lanes' own envs stay untouched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.workers import gym_api
from jaxvec.workers.old_spaces import as_space


def true_reward_space(factory: Callable[[], Any], declared: Space, in_use: Any) -> Space:
    """A wrapper may have reduced the reward, and left the `reward_space` under it as it was."""
    with _spare(factory, in_use) as env:
        adapted = gym_api.adapt(env)
        adapted.reset(seed=0)
        actions = as_space(env.action_space)
        actions.seed(0)
        reward = gym_api.as_five(adapted.step(actions.sample()))[1]
    is_declared = isinstance(reward, Mapping) or np.shape(reward) == declared.shape
    return declared if is_declared else Box(-np.inf, np.inf, np.shape(reward))


def game_extras(factory: Callable[[], Any], in_use: Any) -> tuple[Space | None, bool]:
    """Return the space of a PettingZoo env's `state()`, and whether its infos hold masks."""
    with _spare(factory, in_use) as env:
        _, info = gym_api.adapt(env).reset(seed=0)
        try:
            state = env.state()
        except (AttributeError, NotImplementedError):
            state = None
        declared = getattr(env, "state_space", None)
    space = None
    if isinstance(state, Mapping | tuple) and declared is not None:
        space = as_space(declared)
    elif (array := np.asarray(state)).dtype.kind in "biuf":
        # Only the shape and dtype count. What an env declares of these is often out of date.
        space = Box(0, 1, array.shape, array.dtype.type)
    return space, "action_mask" in info


@contextmanager
def _spare(factory: Callable[[], Any], in_use: Any) -> Iterator[Any]:
    env = factory()
    try:
        yield env
    finally:
        if env is not in_use and hasattr(env, "close"):
            env.close()
