"""A brax env as an `Env`."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from jaxvec.adapters.common import (
    ImportedEnv,
    Spaces,
    as_picture,
    raw_key,
    traced_once,
    unbounded,
    without,
)
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.doors import check_door
from jaxvec.support.pytrees import static

_EXAMPLE = 'jv.from_brax(brax.envs.create("ant"))'


def from_brax(env: Any) -> Env:
    """Return a brax env, without its autoreset and batching. Its other wrappers stay."""
    check_door("from_brax", env, ("reset", "step", "action_size"), _EXAMPLE)
    with extras.needs("brax"):
        from brax.envs.wrappers import training

    refuse_batched_models(env, training.DomainRandomizationVmapWrapper)
    env = without(env, (training.AutoResetWrapper, training.VmapWrapper), "env")
    return BraxEnv.of(env, training.EpisodeWrapper)


class BraxEnv(ImportedEnv):
    """An env with brax's interface, which MuJoCo Playground's envs have too."""

    # That of the `EpisodeWrapper` in `env`, if it has one.
    episode_length: int | None = static()
    # These are jitted, so only a copy of the state's dicts is changed.
    reset_env: Any = static()
    step_env: Any = static()

    @classmethod
    def of(cls, env: Any, limiter: type) -> "BraxEnv":
        reset, step = traced_once(env.reset), traced_once(env.step)
        obs = jax.eval_shape(reset, jax.random.PRNGKey(0)).obs
        spaces = Spaces(unbounded(obs), Box(-1, 1, (env.action_size,), np.float32))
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

    def render(self, state: Any) -> np.ndarray:
        # brax draws its physics' state, and Playground the whole one.
        return as_picture(self.env.unwrapped.render([getattr(state, "pipeline_state", state)])[0])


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
