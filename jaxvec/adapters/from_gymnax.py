"""An env with gymnax's `reset_env` and `step_env` as an `Env`. Craftax and Octax have them too."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.adapters.common import as_picture, changed, check_not_wrapped, detached, gymnax_space
from jaxvec.adapters.limits import step_with_and_without, steps_taken
from jaxvec.compiler import depends_on
from jaxvec.core import Env, ResetResult
from jaxvec.support.doors import check_door, library_of
from jaxvec.support.pytrees import is_traced, static

_NEEDED = ("reset_env", "step_env", "observation_space", "action_space")
# The time limit's name in the params of gymnax, and of Craftax.
_LIMITS = ("max_steps_in_episode", "max_timesteps")


def from_gymnax(env: Any, params: Any = None) -> Env:
    """Return an env with gymnax's interface, without its autoreset.

    `params` is a field: lanes can differ in it.
    """
    needed = _NEEDED if params is not None else (*_NEEDED, "default_params")
    check_door("from_gymnax", env, needed, 'jv.from_gymnax(*gymnax.make("CartPole-v1"))')
    check_not_wrapped("from_gymnax", env, "jv.Monitor, jv.FlattenObservation or jv.StickyAction")
    return GymnaxEnv(env.default_params if params is None else params, env)


class GymnaxEnv(Env):
    params: Any
    env: Any = static()

    @property
    def observation_space(self) -> Space:
        obs, _ = jax.eval_shape(lambda k: self.env.reset_env(k, self.params), jax.random.key(0))
        return gymnax_space(self.env.observation_space(self.params), obs)

    @property
    def action_space(self) -> Space:
        return gymnax_space(self.env.action_space(self.params))

    def reset(self, key: jax.Array) -> ResetResult:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs, {}

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        limit, with_limit = self._limit()

        def step_under(limit: Any) -> Any:
            env, params = with_limit(limit)
            return env.step_env(key, detached(state), action, params)

        # Most envs count the limit in their `done`, but not those of gymnax since 1.1.
        if limit is not None and _reads_limit(lambda limit: step_under(limit)[3], limit):
            result, unlimited = step_with_and_without(step_under, limit)
        else:
            result = unlimited = self.env.step_env(key, detached(state), action, self.params)
        obs, new_state, reward, done, info = result
        done, terminated = jnp.asarray(done, bool), jnp.asarray(unlimited[3], bool)
        truncated = done & ~terminated
        if hasattr(self.env, "is_truncated"):
            truncated |= jnp.asarray(self.env.is_truncated(new_state, self.params), bool)
        elif limit is not None:
            truncated |= done & (steps_taken(new_state) >= limit)
        return new_state, obs, reward, done & terminated, truncated, info

    def render(self, state: Any) -> np.ndarray:
        if emulator := getattr(self.env, "_octax_env", None):
            return as_picture(changed(emulator, render_mode="rgb_array").render(state))
        if library_of(self.env) == "craftax":
            return as_picture(_craftax_renderer(type(state).__module__.split(".")[1])(state))
        raise NotImplementedError(
            f"{type(self.env).__name__} has no renderer that gives an array. Draw one lane of "
            "env.env_state(state) with gymnax.visualize."
        )

    def _limit(self) -> tuple[Any, Callable[[Any], tuple[Any, Any]]]:
        """Return the time limit, and what gives the env and its params under another."""
        env, params = self.env, self.params
        if emulator := getattr(env, "_octax_env", None):
            return emulator.max_num_steps_per_episodes, lambda limit: (
                changed(env, _octax_env=changed(emulator, max_num_steps_per_episodes=limit)),
                params,
            )
        name = next((name for name in _LIMITS if hasattr(params, name)), _LIMITS[0])
        return getattr(params, name, None), lambda limit: (env, changed(params, **{name: limit}))

    def _untraced(self) -> Self:
        if not is_traced(self.params):
            return self
        params = jax.tree.map(
            lambda given, default: default if is_traced(given) else given,
            self.params,
            self.env.default_params,
        )
        return self.replace(params=params)


def _reads_limit(ends_under: Callable[[Any], Any], limit: Any) -> bool:
    try:
        return depends_on(ends_under, limit)
    except TypeError:
        return False  # The limit sets a shape, so it is a part of the task.


@cache
def _craftax_renderer(game: str) -> Callable[[Any], jax.Array]:
    renderer = importlib.import_module(f"craftax.{game}.renderer")
    return jax.jit(renderer.make_craftax_pixel_renderer(renderer.BLOCK_PIXEL_SIZE_IMG))
