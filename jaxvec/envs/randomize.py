"""Domain randomization: new fields for each episode."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import Space

from jaxvec.core import Env, ResetResult
from jaxvec.support.pytrees import check_dynamic_fields, static, strong


class Randomize(Env):
    """An `Env` whose fields `sample(key)` draws afresh for each episode, as a dict.

    The drawn values are in `info["params"]`. The spaces stay those of `env`.
    """

    env: Env
    sample: Callable[[jax.Array], Mapping[str, Any]] = static()

    def __post_init__(self) -> None:
        if not isinstance(self.env, Env) or not callable(self.sample):
            raise TypeError(
                "Randomize takes an Env and a function of a key, as in "
                "jv.vectorize(jv.Randomize(jv.envs.Pendulum(), sample), num_envs)."
            )

    @property
    def observation_space(self) -> Space:
        return self.env.observation_space

    @property
    def action_space(self) -> Space:
        return self.env.action_space

    @property
    def reward_space(self) -> Space:
        return self.env.reward_space

    @property
    def agents(self) -> Any:
        return self.env.agents

    def reset(self, key: jax.Array) -> ResetResult:
        sample_key, reset_key = jax.random.split(key)
        params = strong(self._draw(sample_key))
        state, obs, info = self.env.replace(**params).reset(reset_key)
        return (params, state), obs, _with_params(info, params)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        params, inner = state
        inner, *results, info = self.env.replace(**params).step(key, inner, action)
        return (params, inner), *results, _with_params(info, params)

    def render(self, state: Any) -> np.ndarray:
        params, inner = state
        return self.env.replace(**params).render(inner)

    def _in_play(self) -> Env:
        return self.env.replace(**self._draw(jax.random.key(0)))._in_play()

    def _draw(self, key: jax.Array) -> dict[str, Any]:
        params = self.sample(key)
        check_dynamic_fields(self.env, params, "What `sample` returns")
        return dict(params)


def _with_params(info: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(info.get("params", {}), dict):
        raise ValueError(
            'Randomize writes info["params"], and so does this env. Rename the env\'s.'
        )
    return info | {"params": info.get("params", {}) | params}
