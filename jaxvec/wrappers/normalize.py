"""Scales observations and rewards by running statistics."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.core import Info, Request, ResetResult, State, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.support.arguments import check_real
from jaxvec.support.layout import map_space
from jaxvec.support.pytrees import (
    PyTree,
    Struct,
    describe,
    find,
    find_all,
    replace_nodes,
    select,
    zero_unless,
    zeros_like,
)
from jaxvec.support.sums import Sum
from jaxvec.wrappers.agents_as_lanes import Seating
from jaxvec.wrappers.boxes import map_boxes
from jaxvec.wrappers.lookup import read_stats
from jaxvec.wrappers.moments import Moments, check_stats, parts_of
from jaxvec.wrappers.summaries import countable

EPSILON = 1e-8
# SB3's prior. Without it, equal first rewards would be divided by a deviation of zero.
_REWARD_PRIOR_COUNT = 1e-4


class NormalizeObservationState(Struct):
    inner: PyTree
    moments: Moments


class NormalizeRewardState(Struct):
    inner: PyTree
    moments: Moments
    discounted: PyTree


class _MeteredState(NormalizeRewardState):
    # The rewards that have come in during this step, before they were scaled.
    unscaled: PyTree


class _Normalizer(Wrapper):
    def _begin_with(self, shapes: PyTree, count: float, stats: Any, frozen: bool) -> None:
        self.is_frozen, self.is_blank = frozen, stats is None
        mean = jax.tree.map(lambda x: np.zeros(x.shape), shapes)
        counts: Any = np.array(count)
        if self.lineup.is_by_agent(mean):
            counts = dict.fromkeys(mean, counts)
        fresh = {"mean": mean, "var": jax.tree.map(np.ones_like, mean), "count": counts}
        self._first_stats = fresh if stats is None else check_stats(stats, fresh)

    def finish(self, state: Any, done: jax.Array) -> Any:
        return state.replace(inner=self.env.finish(state.inner, done))

    def _learn(
        self,
        moments: Moments,
        batch: PyTree,
        lanes: jax.Array,
        info: Info,
        earlier: Moments | None = None,
    ) -> Moments:
        if self.is_frozen:
            return moments
        mask, earlier = self.lineup.taking_part(lanes, info, batch), earlier or moments
        return moments.including(batch, mask, earlier.mean, earlier.count, self.placement)


class NormalizeObservation(_Normalizer):
    """Shifts and scales each Box of the observation to mean 0 and variance 1.

    `stats` gives the statistics to start from, and `frozen` keeps them as they are. With `clip`,
    the result stays between `-clip` and `clip`.
    """

    def __init__(
        self,
        env: VecEnv,
        stats: Mapping[str, Any] | None = None,
        frozen: bool = False,
        *,
        clip: float | None = None,
    ) -> None:
        super().__init__(env)
        self.clip = _check_clip(clip)
        limit = self.clip if isinstance(self.clip, float) else np.inf

        def scaled(box: Box) -> tuple[Space, Any]:
            dtype = np.float64 if box.dtype == np.float64 else np.float32
            return Box(-limit, limit, box.shape, dtype), None

        _, self.single_observation_space = map_boxes(self, env, "observation", scaled)
        shapes = self._boxes(spaces.shapes(env.single_observation_space))
        self._begin_with(shapes, 0.0, stats, frozen)

    @staticmethod
    def stats(state: State) -> dict[str, Any]:
        """Return `mean`, `var` and `count`, to save and hand back as `stats=`."""
        return read_stats(state, NormalizeObservationState, lambda own: own.moments.stats())

    @staticmethod
    def apply(stats: Mapping[str, Any], obs: PyTree, *, clip: float | None = None) -> PyTree:
        """Scale one observation or a batch as the wrapper would, with no env."""
        limit = _check_clip(clip)

        def scale(mean: Any, var: Any, x: Any) -> Any:
            if mean is None:
                return x
            if isinstance(mean, dict | tuple):
                return _map_parts(scale, mean, var, x)
            x, shape = jnp.asarray(x), jnp.shape(mean)
            if x.shape[max(x.ndim - len(shape), 0) :] != shape:
                raise ValueError(
                    f"These statistics are for an observation of shape {shape}, got {x.shape}. "
                    "For those of several runs, use vmap."
                )
            return _standardize(x, jnp.asarray(mean, float), jnp.asarray(var, float), limit)

        mean, var, _ = parts_of(stats)
        return scale(mean, var, obs)

    def start(self, request: Request) -> ResetResult:
        if self.is_frozen and self.is_blank and not request.draft:
            raise ValueError(
                "This NormalizeObservation is frozen, as evaluate and record make it, and has no "
                "statistics, so the policy would get raw observations. Pass the training run's "
                "state as state=, or build the wrapper with stats=."
            )
        inner, obs, info = self.env.start(request)
        moments, boxes = Moments.from_stats(self._first_stats), self._boxes(obs)
        if not self.is_frozen:
            moments = self._learn(
                moments.centered_on(boxes), boxes, jnp.ones(self.num_envs, bool), info
            )
        return NormalizeObservationState(inner, moments), self._scale(moments, obs), info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, ts = self.env.advance(state.inner, action, active)
        moments = self._learn(state.moments, self._boxes(ts.obs), active, ts.info)
        return NormalizeObservationState(inner, moments), ts.replace(
            obs=self._scale(moments, ts.obs)
        )

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        earlier = _before_step(request, state.moments) if self.placement.sums_are_dear else None
        if earlier:
            # The canvas holds scaled observations, so what is written on it waits for the sums.
            request = request.replace(canvas=None)
        inner, obs, info = self.env.restart(state.inner, mask, request)
        moments = self._learn(state.moments, self._boxes(obs), mask, info, earlier)
        return state.replace(inner=inner, moments=moments), self._scale(moments, obs), info

    def _boxes(self, obs: PyTree) -> PyTree:
        """Put None in place of the parts that are not normalized."""
        space = self.single_observation_space
        return map_space(lambda leaf, _, x: x if isinstance(leaf, Box) else None, space, obs)

    def _scale(self, moments: Moments, obs: PyTree) -> PyTree:
        def scale(leaf: Space, _: str, x: jax.Array, mean: Any, var: Any) -> jax.Array:
            if mean is None:
                return x
            return _standardize(x, mean.value, var.value, self.clip).astype(leaf.dtype)

        return map_space(scale, self.single_observation_space, obs, moments.mean, moments.var)


class NormalizeReward(_Normalizer):
    """Divides rewards by the deviation of their discounted sum, which restarts with each episode.

    Each part of a reward has its own deviation. `stats` gives the statistics to start from, and
    `frozen` keeps them as they are. With `clip`, the result stays between `-clip` and `clip`.
    """

    def __init__(
        self,
        env: VecEnv,
        gamma: float = 0.99,
        stats: Mapping[str, Any] | None = None,
        frozen: bool = False,
        *,
        clip: float | None = None,
    ) -> None:
        super().__init__(env)
        self.gamma = gamma if isinstance(gamma, jax.Array) else check_real("gamma", gamma, 0, 1)
        self.clip, space = _check_clip(clip), spaces.unbounded(env.single_reward_space)
        self.single_reward_space = space
        self._begin_with(spaces.shapes(space), _REWARD_PRIOR_COUNT, stats, frozen)

    @staticmethod
    def stats(state: State) -> dict[str, Any]:
        """Return `mean`, `var` and `count`, to save and hand back as `stats=`."""
        return read_stats(state, NormalizeRewardState, lambda own: own.moments.stats())

    def start(self, request: Request) -> ResetResult:
        inner, obs, info = self.env.start(request)
        moments = Moments.from_stats(self._first_stats)
        nothing = zeros_like(spaces.shapes(self.single_reward_space, self.num_envs))
        return NormalizeRewardState(inner, moments, nothing), obs, info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, ts = self.env.advance(state.inner, action, active)
        # Otherwise XLA computes the reward again for each of its uses here.
        reward = jax.lax.optimization_barrier(self.lineup.without_absent(ts.reward, ts.info))
        discounted = jax.tree.map(lambda old, x: self.gamma * old + x, state.discounted, reward)
        moments = self._learn(state.moments, discounted, active, ts.info)
        if self.lineup.is_by_agent(discounted):
            discounted = zero_unless(ts.info["alive"], discounted)
        discounted = select(active & countable(discounted), discounted, state.discounted)
        state = state.replace(inner=inner, moments=moments, discounted=discounted)
        if isinstance(state, _MeteredState):
            unscaled = jax.tree.map(jnp.add, state.unscaled, zero_unless(active, reward))
            state = state.replace(unscaled=unscaled)
        return state, ts.replace(reward=jax.tree.map(self._scale, reward, moments.var))

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        inner, obs, info = self.env.restart(state.inner, mask, request)
        discounted = select(mask, zeros_like(state.discounted), state.discounted)
        return state.replace(inner=inner, discounted=discounted), obs, info

    def _scale(self, reward: jax.Array, var: Sum) -> jax.Array:
        return _clipped(reward / jnp.sqrt(var.value + EPSILON)[None], self.clip)


def step_unscaled(env: VecEnv, state: State, action: PyTree) -> tuple[State, TimeStep, PyTree]:
    """Step, and also return the rewards as they were before any `NormalizeReward`."""

    def attach(own: NormalizeRewardState) -> NormalizeRewardState:
        if find(own.inner, NormalizeRewardState):
            return own.replace(inner=replace_nodes(own.inner, NormalizeRewardState, attach))
        return _MeteredState(own.inner, own.moments, own.discounted, zeros_like(own.discounted))

    def detach(own: _MeteredState) -> NormalizeRewardState:
        return NormalizeRewardState(own.inner, own.moments, own.discounted)

    state, ts = env.step(replace_nodes(state, NormalizeRewardState, attach), action)
    if (meter := find(state, _MeteredState)) is None:
        return state, ts, ts.reward
    return replace_nodes(state, _MeteredState, detach), ts, _by_lane(env, meter.unscaled, ts)


def unscaled_like(env: VecEnv, state: State, ts: TimeStep) -> PyTree:
    """Return arrays with the shapes of `step_unscaled`'s rewards."""
    if (own := find(state, NormalizeRewardState)) is None:
        return ts.reward
    while deeper := find(own.inner, NormalizeRewardState):
        own = deeper
    return _by_lane(env, own.discounted, ts)


def _by_lane(env: VecEnv, reward: PyTree, ts: TimeStep) -> PyTree:
    """The innermost normalizer may be under `AgentsAsLanes`, where rewards are by game."""
    *_, innermost = (layer for layer in env.layers() if isinstance(layer, NormalizeReward))
    if isinstance(env.lineup, Seating) and innermost.lineup is not env.lineup:
        return zero_unless(ts.valid, env.lineup.to_lanes(reward))
    return reward


def _before_step(request: Request, moments: Moments) -> Moments | None:
    """Return what an autoreset's `moments` were before the step, if there is no doubt of it.

    Measured from those, the new episodes need not wait for the step's sums, and can join them.
    """
    found = find_all(request.before_step, NormalizeObservationState)
    if len(found) != 1 or find_all(found[0].inner, NormalizeObservationState):
        return None
    return found[0].moments if describe(found[0].moments) == describe(moments) else None


def _map_parts(fn: Any, mean: Any, var: Any, obs: Any) -> Any:
    """Unlike JAX, take any mapping for a dict and a list for a tuple, as host envs may give."""
    if isinstance(mean, tuple):
        return tuple(fn(*parts) for parts in zip(mean, var, obs, strict=True))
    if not isinstance(obs, Mapping) or obs.keys() != mean.keys():
        raise ValueError(f"These statistics are for a dict with the keys {list(mean)}.")
    return {key: fn(mean[key], var[key], part) for key, part in obs.items()}


def _standardize(x: jax.Array, mean: jax.Array, var: jax.Array, limit: Any) -> jax.Array:
    batch = (None,) * (x.ndim - mean.ndim)
    return _clipped((x.astype(mean.dtype) - mean[batch]) / jnp.sqrt(var + EPSILON)[batch], limit)


def _clipped(x: jax.Array, limit: Any) -> jax.Array:
    return x if limit is None else jnp.clip(x, -limit, limit)


def _check_clip(clip: Any) -> Any:
    if clip is None or (isinstance(clip, jax.Array) and clip.shape == ()):
        return clip
    if (limit := check_real("clip", clip, 0, np.inf)) == 0:
        raise ValueError("clip must be above 0. For no clipping, leave it None.")
    return limit
