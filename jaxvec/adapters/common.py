"""What the adapters of other JAX libraries' envs share."""

import copy
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.core import Env
from jaxvec.support.pytrees import PyTree, static


@dataclass(frozen=True, eq=False)
class Spaces:
    """Spaces that are worked out once. Unlike a bare space, this can be a static field."""

    observation: Space
    action: Space


class ImportedEnv(Env):
    env: Any = static()
    spaces: Spaces = static()

    @property
    def observation_space(self) -> Space:
        return self.spaces.observation

    @property
    def action_space(self) -> Space:
        return self.spaces.action


def check_kind(user: str, env: Any, kind: type, example: str) -> None:
    if not isinstance(env, kind):
        raise TypeError(f"{user} takes an env of that library, as in `{example}`; got {env!r}.")


def without(env: Any, dropped: tuple[type, ...], link: str) -> Any:
    """Return a stack of wrappers without those of some types, and leave the original as it is."""
    inner = vars(env).get(link)
    if not hasattr(inner, "step"):
        return env
    inner = without(inner, dropped, link)
    if isinstance(env, dropped):
        return inner
    env = copy.copy(env)
    setattr(env, link, inner)
    return env


def detached(state: PyTree) -> PyTree:
    """Copy a state's containers, which some envs change in place."""
    return jax.tree.map(lambda leaf: leaf, state)


def raw_key(key: jax.Array) -> jax.Array:
    """These libraries keep keys in their states, and treat them as arrays of two words."""
    return jax.random.key_data(key)


def box(like: Any, low: Any = -np.inf, high: Any = np.inf) -> Box:
    """Return a Box with the shape and dtype of `like`. Bounds that do not fit it are dropped."""
    shape, dtype = tuple(map(int, like.shape)), np.dtype(like.dtype)
    try:
        bounds = np.array([np.broadcast_to(bound, shape) for bound in (low, high)], float)
    except ValueError:
        return box(like)
    if dtype.kind != "f":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # As Python numbers, since a float cannot hold the greatest int64.
        bounds = np.clip(bounds.astype(object), *limits)
    low, high = bounds.astype(dtype)
    return Box(np.asarray(low), np.asarray(high), shape, dtype.type)
