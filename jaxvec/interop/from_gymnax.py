"""A gymnax env as an `Env`."""

from typing import Any

import jax
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, Tuple

from jaxvec import extras
from jaxvec.core import Env, Opened
from jaxvec.interop.imports import box, check_kind, detached
from jaxvec.pytrees import is_traced, static


def from_gymnax(env: Any, params: Any = None) -> Env:
    """Return a gymnax env, without its autoreset. `params` is a field: lanes can differ in it."""
    with extras.needs("gymnax"):
        from gymnax.environments.environment import Environment
        from gymnax.wrappers.purerl import GymnaxWrapper

    if isinstance(env, GymnaxWrapper):
        raise TypeError(
            f"{type(env).__name__} acts outside gymnax's autoreset, so from_gymnax would skip it. "
            "Pass the bare env, and use jv.Monitor, jv.FlattenObservation or jv.StickyAction."
        )
    check_kind("from_gymnax", env, Environment, 'jv.from_gymnax(*gymnax.make("CartPole-v1"))')
    return GymnaxEnv(env.default_params if params is None else params, env)


class GymnaxEnv(Env):
    params: Any
    env: Any = static()

    @property
    def observation_space(self) -> Space:
        obs, _ = jax.eval_shape(
            lambda k: self.env.reset_env(k, self._known_params), jax.random.key(0)
        )
        return _convert(self.env.observation_space(self._known_params), obs)

    @property
    def action_space(self) -> Space:
        return _convert(self.env.action_space(self._known_params))

    @property
    def _known_params(self) -> Any:
        if not is_traced(self.params):
            return self.params
        return jax.tree.map(
            lambda given, default: default if is_traced(given) else given,
            self.params,
            self.env.default_params,
        )

    def reset(self, key: jax.Array) -> Opened:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs, {}

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        result = self.env.step_env(key, detached(state), action, self.params)
        obs, state, reward, terminated, info = result
        return state, obs, reward, terminated, self.env.is_truncated(state, self.params), info


def _convert(space: Any, like: Any = None) -> Space:
    """Where an env declares another shape or dtype than it gives, what it gives (`like`) counts."""
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "low"):
        return box(space if like is None else like, space.low, space.high)
    if isinstance(space.spaces, dict):
        return Dict({k: _convert(part, like and like[k]) for k, part in space.spaces.items()})
    return Tuple(_convert(part, like and like[i]) for i, part in enumerate(space.spaces))
