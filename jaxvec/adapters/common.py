"""What the adapters of other JAX libraries' envs share."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from jaxvec.core import Env
from jaxvec.support.layout import ONE_NUMBER
from jaxvec.support.pytrees import PyTree, static


@dataclass(frozen=True, eq=False)
class Spaces:
    """Spaces that are worked out once. Unlike a bare space, this can be a static field."""

    observation: Space
    action: Space
    reward: Space = field(default_factory=lambda: ONE_NUMBER)


class ImportedEnv(Env):
    env: Any = static()
    spaces: Spaces = static()

    @property
    def observation_space(self) -> Space:
        return self.spaces.observation

    @property
    def action_space(self) -> Space:
        return self.spaces.action

    @property
    def reward_space(self) -> Space:
        return self.spaces.reward


def check_not_wrapped(door: str, env: Any, instead: str) -> None:
    """Refuse a wrapper that only forwards `step_env`, and does its own work in `step`."""
    if inspect.getattr_static(env, "step_env", None) is None:
        raise TypeError(
            f"{type(env).__name__} acts outside the library's autoreset, so {door} would skip it. "
            f"Pass the bare env, and use {instead}."
        )


def changed(holder: Any, **values: Any) -> Any:
    """Return a shallow copy with other attributes, even of a frozen or a forwarding object."""
    if isinstance(holder, tuple):
        return holder._replace(**values)  # type: ignore[attr-defined]
    twin = object.__new__(type(holder)) if hasattr(holder, "__dict__") else copy.copy(holder)
    for name, value in (getattr(holder, "__dict__", {}) | values).items():
        object.__setattr__(twin, name, value)
    return twin


def traced_once(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The engine traces an env several times, and a large one takes seconds each time."""
    return jax.jit(partial(fn))


def without(env: Any, dropped: tuple[type, ...], link: str) -> Any:
    """Return a stack of wrappers without those of some types, and leave the original as it is."""
    inner = vars(env).get(link)
    if not hasattr(inner, "step"):
        return env
    inner = without(inner, dropped, link)
    if isinstance(env, dropped):
        return inner
    return changed(env, **{link: inner})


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


def unbounded(like: Any) -> Space:
    if isinstance(like, Mapping):
        return Dict({name: unbounded(part) for name, part in like.items()})
    return box(like)


def gymnax_space(space: Any, like: Any = None) -> Space:
    """Convert a space of gymnax's, or of a library that copied its classes.

    Where an env declares another shape or dtype than it gives, what it gives (`like`) counts.
    """
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        if like is None or (isinstance(like, Mapping) and like.keys() >= parts.keys()):
            return Dict({k: gymnax_space(part, like and like[k]) for k, part in parts.items()})
    elif isinstance(parts, tuple | list):
        if like is None or isinstance(like, tuple | list):
            return Tuple(gymnax_space(part, like and like[i]) for i, part in enumerate(parts))
    elif like is None or hasattr(like, "shape"):
        if hasattr(space, "low"):
            return box(space if like is None else like, space.low, space.high)
        if hasattr(space, "num_categories"):
            return MultiDiscrete(np.asarray(space.num_categories))
        if like is None or not like.shape:
            return Discrete(int(space.n))
    return unbounded(like)


def as_picture(image: Any) -> np.ndarray:
    """Drop any alpha channel, and copy what may be a view of a canvas."""
    return np.array(np.asarray(image)[..., :3], np.uint8)
