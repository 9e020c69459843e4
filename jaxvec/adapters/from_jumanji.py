"""A Jumanji env as an `Env`."""

import copy
from collections.abc import Mapping
from numbers import Integral
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from jaxvec.adapters.common import ImportedEnv, Spaces, box, check_kind, detached, raw_key, without
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.arguments import INT32_MAX


def from_jumanji(env: Any) -> Env:
    """Return a Jumanji env, without its autoreset and batching. Observations become dicts."""
    with extras.needs("jumanji"):
        from jumanji import Environment, wrappers

    check_kind("from_jumanji", env, Environment, 'jv.from_jumanji(jumanji.make("Maze-v0"))')
    if env.reward_spec.shape != ():
        raise ValueError(
            f"{type(env.unwrapped).__name__} pays each agent apart, but an Env has one reward. "
            "To add them up, pass jumanji.wrappers.MultiToSingleWrapper(env)."
        )
    env = without(env, (wrappers.AutoResetWrapper, wrappers.VmapWrapper), "_env")
    spec, (_, first) = env.observation_spec, jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    observation_space = _convert(spec, _as_dicts(spec, first.observation))
    return JumanjiEnv(env, Spaces(observation_space, _convert(env.action_spec)))


class JumanjiEnv(ImportedEnv):
    def reset(self, key: jax.Array) -> ResetResult:
        state, timestep = self.env.reset(raw_key(key))
        return state, *self._read(timestep)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        action = _as_native(self.env.action_spec, action)
        limit = getattr(self.env.unwrapped, "time_limit", None)
        if not isinstance(limit, Integral):
            state, timestep = self.env.step(detached(state), action)
            terminated, truncated = _flags(timestep)
        else:
            # Most envs report their limit as a termination. The same step under a longer limit
            # tells whether the task ended.
            (state, timestep), (_, unlimited) = self._step_under_limits(state, action, int(limit))
            terminated, _ = _flags(unlimited)
            steps = getattr(state, "step_count", getattr(state, "step", 0))
            truncated = timestep.last() & (~terminated | (steps >= limit))
        obs, info = self._read(timestep)
        return state, obs, timestep.reward, terminated, truncated, info

    def _step_under_limits(self, state: Any, action: Any, limit: int) -> list[Any]:
        def step(limit: Any) -> Any:
            return _with_limit(self.env, limit).step(detached(state), action)

        try:
            # Under `vmap`, only what depends on the limit is computed twice.
            both = jax.vmap(step)(jnp.array([limit, min(limit + 1, INT32_MAX)], jnp.int32))
        except TypeError:
            return [step(limit), step(limit + 1)]  # This env needs its limit as a Python number.
        return [jax.tree.map(itemgetter(index), both) for index in range(2)]

    def _read(self, timestep: Any) -> tuple[Any, dict[str, Any]]:
        obs = _as_dicts(self.env.observation_spec, timestep.observation)
        return obs, dict(timestep.extras or {})


def _flags(timestep: Any) -> tuple[jax.Array, jax.Array]:
    """As in dm_env, a last step that keeps a discount is a truncation."""
    last, goes_on = timestep.last(), jnp.any(timestep.discount != 0)
    return last & ~goes_on, last & goes_on


def _with_limit(env: Any, limit: Any) -> Any:
    twin = copy.copy(env)
    if env.unwrapped is env:
        twin.time_limit = limit
    else:
        twin._env = _with_limit(env._env, limit)
    return twin


def _parts(spec: Any) -> dict[str, Any]:
    """Return the named parts of a nested spec; an array's has none."""
    return spec._specs


def _as_dicts(spec: Any, value: Any) -> Any:
    if not _parts(spec):
        return value
    get = value.get if isinstance(value, Mapping) else lambda name: getattr(value, name)
    return {name: _as_dicts(part, get(name)) for name, part in _parts(spec).items()}


def _as_native(spec: Any, value: Any) -> Any:
    if not _parts(spec):
        return jnp.asarray(value, spec.dtype)
    return spec._constructor(**{k: _as_native(part, value[k]) for k, part in _parts(spec).items()})


def _convert(spec: Any, like: Any = None) -> Space:
    """Where an env declares another shape or dtype than it gives, what it gives (`like`) counts."""
    if _parts(spec):
        return Dict({k: _convert(part, like and like[k]) for k, part in _parts(spec).items()})
    like = spec if like is None else like
    if hasattr(spec, "num_values") and like.shape == spec.shape:
        counts = np.asarray(spec.num_values)
        return MultiDiscrete(counts) if counts.ndim else Discrete(int(counts))
    return box(like, getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf))
