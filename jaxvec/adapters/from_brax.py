"""A brax env as an `Env`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from jaxvec.adapters.common import ImportedEnv, Spaces, box, check_kind, raw_key, without
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.pytrees import static


def from_brax(env: Any) -> Env:
    """Return a brax env, without its autoreset and batching. Its other wrappers stay."""
    with extras.needs("brax"):
        from brax.envs import Env as Base
        from brax.envs.wrappers import training

    check_kind("from_brax", env, Base, 'jv.from_brax(brax.envs.create("ant"))')
    refuse_batched_models(env, training.DomainRandomizationVmapWrapper)
    env = without(env, (training.AutoResetWrapper, training.VmapWrapper), "env")
    return BraxEnv.of(env, training.EpisodeWrapper)


class BraxEnv(ImportedEnv):
    """An env with brax's interface, which MuJoCo Playground's envs have too."""

    # That of the `EpisodeWrapper` in `env`, if it has one.
    episode_length: int | None = static()
    # A physics engine takes seconds to trace, and the engine traces an env several times. These
    # are jitted, so they are traced once, and only a copy of the state's dicts is changed.
    reset_env: Any = static()
    step_env: Any = static()

    @classmethod
    def of(cls, env: Any, limiter: type) -> "BraxEnv":
        reset, step = (jax.jit(partial(method)) for method in (env.reset, env.step))
        obs = jax.eval_shape(reset, jax.random.PRNGKey(0)).obs
        spaces = Spaces(_unbounded(obs), Box(-1, 1, (env.action_size,), np.float32))
        return cls(env, spaces, episode_length(env, limiter), reset, step)

    def reset(self, key: jax.Array) -> ResetResult:
        state = self.reset_env(raw_key(key))
        return state, state.obs, dict(state.metrics)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        state = self.step_env(state, action)
        terminated, truncated = jnp.asarray(state.done, bool), False
        if self.episode_length is not None:
            # `truncation` is set only where the limit alone ended the episode.
            terminated &= state.info["truncation"] == 0
            truncated = state.info["steps"] >= self.episode_length
        return state, state.obs, state.reward, terminated, truncated, dict(state.metrics)


def episode_length(env: Any, limiter: type) -> int | None:
    limiters: list[Any] = [layer for layer in _layers(env) if isinstance(layer, limiter)]
    if len(limiters) > 1:
        raise ValueError(
            "This env has two EpisodeWrappers, which share one step count. Keep one: "
            "brax.envs.create adds its own, and brax.envs.get_environment does not."
        )
    return int(limiters[0].episode_length) if limiters else None


def refuse_batched_models(env: Any, randomizer: type) -> None:
    if any(isinstance(layer, randomizer) for layer in _layers(env)):
        raise TypeError(
            f"{randomizer.__name__} holds a batch of models, but an Env is one episode. "
            "Pass the env without a randomization_fn."
        )


def _layers(env: Any) -> Iterator[Any]:
    while hasattr(env, "step"):
        yield env
        env = vars(env).get("env")


def _unbounded(obs: Any) -> Space:
    if isinstance(obs, Mapping):
        return Dict({name: _unbounded(part) for name, part in obs.items()})
    return box(obs)
