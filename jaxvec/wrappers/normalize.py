"""Scales observations and rewards by running statistics."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec import spaces
from jaxvec.arguments import check_real
from jaxvec.core import Opened, Request, State, TimeStep, VecEnv, Wrapper
from jaxvec.host.layout import map_space
from jaxvec.pytrees import PyTree, Struct
from jaxvec.wrappers.boxes import map_boxes
from jaxvec.wrappers.lookup import own_state
from jaxvec.wrappers.moments import Moments, check_stats

EPSILON = 1e-8
# SB3's prior. Without it, equal first rewards would be divided by a deviation of zero.
_REWARD_PRIOR_COUNT = 1e-4


class NormalizeObservationState(Struct):
    inner: PyTree
    moments: Moments


class NormalizeRewardState(Struct):
    inner: PyTree
    moments: Moments
    discounted: jax.Array


class _Normalizer(Wrapper):
    def _begin_with(self, fresh: dict[str, Any], stats: Any, frozen: bool) -> None:
        self.is_frozen = frozen
        self._first_stats = fresh if stats is None else check_stats(stats, fresh)

    def finish(self, state: Any, done: jax.Array) -> Any:
        return state.replace(inner=self.env.finish(state.inner, done))

    def _learn(self, moments: Moments, batch: PyTree, mask: jax.Array) -> Moments:
        return moments if self.is_frozen else moments.including(batch, mask)


class NormalizeObservation(_Normalizer):
    """Shifts and scales each Box of the observation to mean 0 and variance 1.

    `stats` gives the statistics to start from, and `frozen` keeps them as they are.
    """

    def __init__(
        self, env: VecEnv, stats: Mapping[str, Any] | None = None, frozen: bool = False
    ) -> None:
        super().__init__(env)

        def unbounded(box: Box) -> tuple[Space, Any]:
            dtype = np.float64 if box.dtype == np.float64 else np.float32
            return Box(-np.inf, np.inf, box.shape, dtype), None

        _, self.single_observation_space = map_boxes(self, env, "observation", unbounded)
        shapes = self._boxes(spaces.shapes(env.single_observation_space))
        mean = jax.tree.map(lambda x: np.zeros(x.shape), shapes)
        fresh = {"mean": mean, "var": jax.tree.map(np.ones_like, mean), "count": np.zeros(())}
        self._begin_with(fresh, stats, frozen)

    @staticmethod
    def stats(state: State) -> dict[str, Any]:
        """Return `mean`, `var` and `count`, to save and hand back as `stats=`."""
        return own_state(state, NormalizeObservationState).moments.stats()

    def start(self, request: Request) -> Opened:
        inner, obs, info = self.env.start(request)
        moments = Moments.from_stats(self._first_stats)
        moments = self._learn(moments, self._boxes(obs), self._flags(True))
        return NormalizeObservationState(inner, moments), self._scale(moments, obs), info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, ts = self.env.advance(state.inner, action, active)
        moments = self._learn(state.moments, self._boxes(ts.obs), active)
        return NormalizeObservationState(inner, moments), ts.replace(
            obs=self._scale(moments, ts.obs)
        )

    def restart(self, state: Any, mask: jax.Array, request: Request) -> Opened:
        inner, obs, info = self.env.restart(state.inner, mask, request)
        moments = self._learn(state.moments, self._boxes(obs), mask)
        return state.replace(inner=inner, moments=moments), self._scale(moments, obs), info

    def _boxes(self, obs: PyTree) -> PyTree:
        """Put None in place of the parts that are not normalized."""
        space = self.single_observation_space
        return map_space(lambda leaf, _, x: x if isinstance(leaf, Box) else None, space, obs)

    def _scale(self, moments: Moments, obs: PyTree) -> PyTree:
        def scale(leaf: Space, _: str, x: jax.Array, mean: Any, var: Any) -> jax.Array:
            if mean is None:
                return x
            centered = x.astype(mean.value.dtype) - mean.value[None]
            return (centered / jnp.sqrt(var.value + EPSILON)[None]).astype(leaf.dtype)

        return map_space(scale, self.single_observation_space, obs, moments.mean, moments.var)


class NormalizeReward(_Normalizer):
    """Divides rewards by the deviation of their discounted sum, which restarts with each episode.

    `stats` gives the statistics to start from, and `frozen` keeps them as they are.
    """

    def __init__(
        self,
        env: VecEnv,
        gamma: float = 0.99,
        stats: Mapping[str, Any] | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__(env)
        self.gamma = gamma if isinstance(gamma, jax.Array) else check_real("gamma", gamma, 0, 1)
        fresh = {"mean": np.zeros(()), "var": np.ones(()), "count": np.array(_REWARD_PRIOR_COUNT)}
        self._begin_with(fresh, stats, frozen)

    @staticmethod
    def stats(state: State) -> dict[str, Any]:
        """Return `mean`, `var` and `count`, to save and hand back as `stats=`."""
        return own_state(state, NormalizeRewardState).moments.stats()

    def start(self, request: Request) -> Opened:
        inner, obs, info = self.env.start(request)
        moments = Moments.from_stats(self._first_stats)
        return NormalizeRewardState(inner, moments, jnp.zeros(self.num_envs)), obs, info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, ts = self.env.advance(state.inner, action, active)
        discounted = jnp.where(active, self.gamma * state.discounted + ts.reward, state.discounted)
        moments = self._learn(state.moments, discounted, active)
        reward = ts.reward / jnp.sqrt(moments.var.value + EPSILON)
        return NormalizeRewardState(inner, moments, discounted), ts.replace(reward=reward)

    def restart(self, state: Any, mask: jax.Array, request: Request) -> Opened:
        inner, obs, info = self.env.restart(state.inner, mask, request)
        return (
            state.replace(inner=inner, discounted=jnp.where(mask, 0, state.discounted)),
            obs,
            info,
        )
