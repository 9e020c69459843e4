"""A Jumanji env as an `Env`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from jaxvec import extras
from jaxvec.core import Env, Opened
from jaxvec.interop.imports import ImportedEnv, Spaces, box, check_kind, detached, raw_key, without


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
    def reset(self, key: jax.Array) -> Opened:
        state, timestep = self.env.reset(raw_key(key))
        return state, *self._read(timestep)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        state, timestep = self.env.step(detached(state), _as_native(self.env.action_spec, action))
        obs, info = self._read(timestep)
        # As in dm_env, a last step that keeps a discount is a truncation.
        last, goes_on = timestep.last(), jnp.any(timestep.discount != 0)
        return state, obs, timestep.reward, last & ~goes_on, last & goes_on, info

    def _read(self, timestep: Any) -> tuple[Any, dict[str, Any]]:
        obs = _as_dicts(self.env.observation_spec, timestep.observation)
        return obs, dict(timestep.extras or {})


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
