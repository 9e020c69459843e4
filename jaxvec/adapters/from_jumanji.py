"""A Jumanji env as an `Env`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from jaxvec.adapters.common import (
    ImportedEnv,
    Spaces,
    as_picture,
    box,
    changed,
    detached,
    raw_key,
    without,
)
from jaxvec.adapters.limits import step_with_and_without, steps_taken
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.doors import check_door


def from_jumanji(env: Any) -> Env:
    """Return a Jumanji env, without its autoreset and batching.

    Observations become dicts. Where each agent is paid apart, the reward is a vector.
    """
    needed = ("reset", "step", "observation_spec", "action_spec")
    check_door("from_jumanji", env, needed, 'jv.from_jumanji(jumanji.make("Maze-v0"))')
    with extras.needs("jumanji"):
        from jumanji import wrappers

    env = without(env, (wrappers.AutoResetWrapper, wrappers.VmapWrapper), "_env")
    spec, (_, first) = env.observation_spec, jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    observation_space = _convert(spec, _as_dicts(spec, first.observation))
    reward_space = Box(-np.inf, np.inf, first.reward.shape)
    return JumanjiEnv(env, Spaces(observation_space, _convert(env.action_spec), reward_space))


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
            # Most envs report their limit as a termination.
            (state, timestep), (_, unlimited) = step_with_and_without(
                lambda n: _with_limit(self.env, n).step(detached(state), action), int(limit)
            )
            terminated, _ = _flags(unlimited)
            truncated = timestep.last() & (~terminated | (steps_taken(state) >= limit))
        obs, info = self._read(timestep)
        return state, obs, timestep.reward, terminated, truncated, info

    def render(self, state: Any) -> np.ndarray:
        env, state = self.env.unwrapped, jax.tree.map(jnp.asarray, state)
        for viewer in vars(env).values():
            if hasattr(viewer, "_display_rgb_array"):
                # By default a viewer shows a window, and not every env returns what it draws.
                return as_picture(changed(viewer, _display=viewer._display_rgb_array).render(state))
        return as_picture(env.render(state))

    def _read(self, timestep: Any) -> tuple[Any, dict[str, Any]]:
        obs = _as_dicts(self.env.observation_spec, timestep.observation)
        return obs, dict(timestep.extras or {})


def _flags(timestep: Any) -> tuple[jax.Array, jax.Array]:
    """As in dm_env, a last step that keeps a discount is a truncation."""
    last, goes_on = timestep.last(), jnp.any(timestep.discount != 0)
    return last & ~goes_on, last & goes_on


def _with_limit(env: Any, limit: Any) -> Any:
    if env.unwrapped is env:
        return changed(env, time_limit=limit)
    return changed(env, _env=_with_limit(env._env, limit))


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
