"""A gymnax env as an `Env`."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, Tuple

from jaxvec.adapters.common import box, check_kind, detached
from jaxvec.compiler import depends_on
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.arguments import INT32_MAX
from jaxvec.support.pytrees import is_traced, static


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
        obs, _ = jax.eval_shape(lambda k: self.env.reset_env(k, self.params), jax.random.key(0))
        return _convert(self.env.observation_space(self.params), obs)

    @property
    def action_space(self) -> Space:
        return _convert(self.env.action_space(self.params))

    def reset(self, key: jax.Array) -> ResetResult:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs, {}

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        def step_env(params: Any) -> Any:
            return self.env.step_env(key, detached(state), action, params)

        def ends_under(limit: Any) -> Any:
            return step_env(_with_limit(self.params, limit))[3]

        obs, new_state, reward, done, info = step_env(self.params)
        terminated = done = jnp.asarray(done, bool)
        limit = getattr(self.params, "max_steps_in_episode", None)
        # Envs in the style of gymnax before 1.1 count the limit in their `done`.
        if limit is not None and _reads_limit(ends_under, limit):
            terminated &= jnp.asarray(ends_under(jnp.minimum(limit, INT32_MAX - 1) + 1), bool)
        truncated = jnp.asarray(self.env.is_truncated(new_state, self.params), bool)
        return new_state, obs, reward, terminated, truncated | (done & ~terminated), info

    def _untraced(self) -> Self:
        if not is_traced(self.params):
            return self
        params = jax.tree.map(
            lambda given, default: default if is_traced(given) else given,
            self.params,
            self.env.default_params,
        )
        return self.replace(params=params)


def _with_limit(params: Any, limit: Any) -> Any:
    if isinstance(params, tuple):
        return params._replace(max_steps_in_episode=limit)  # type: ignore[attr-defined]
    twin = copy.copy(params)
    # Params are usually frozen.
    object.__setattr__(twin, "max_steps_in_episode", limit)
    return twin


def _reads_limit(ends_under: Callable[[Any], Any], limit: Any) -> bool:
    try:
        return depends_on(ends_under, limit)
    except TypeError:
        return False  # The limit sets a shape, so it is a part of the task.


def _convert(space: Any, like: Any = None) -> Space:
    """Where an env declares another shape or dtype than it gives, what it gives (`like`) counts."""
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "low"):
        return box(space if like is None else like, space.low, space.high)
    if isinstance(space.spaces, dict):
        return Dict({k: _convert(part, like and like[k]) for k, part in space.spaces.items()})
    return Tuple(_convert(part, like and like[i]) for i, part in enumerate(space.spaces))
