"""Any `VecEnv` with gymnax's interface: one env, which the program batches with `vmap`."""

import math
from functools import cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from gymnasium import Space
from gymnasium.spaces import Discrete

from jaxvec.backends.pure import PureEnv, PureState
from jaxvec.compiler import depends_on
from jaxvec.core import State, VecEnv, bounds, check_vec_env
from jaxvec.core.checks import check_argument, signature, stack_in, stack_of
from jaxvec.core.seeds import Seeds, Streams, as_key
from jaxvec.exports.per_lane import mapping, stacks
from jaxvec.exports.per_lane.params import NO_LIMIT, EnvParams, as_gymnax_space
from jaxvec.exports.stepper import step_env
from jaxvec.sharding import Spread
from jaxvec.support.layout import map_space
from jaxvec.support.pytrees import PyTree, find_all, has_lane_axis, replace_nodes
from jaxvec.wrappers.moments import Moments
from jaxvec.wrappers.normalize import NormalizeObservation, NormalizeReward


def to_gymnax(env: VecEnv, *, six_values: bool = False) -> tuple["GymnaxEnv", EnvParams]:
    """Return `env, params`, as `gymnax.make` does. Under `vmap` it is the batched engine.

    Args:
        env: A pure one serves any number of lanes, and a host one exactly its `num_envs`.
        six_values: Have `step` give `terminated, truncated` in place of `done`, as in gymnax 1.1.
    """
    exported = GymnaxEnv(env, six_values)
    return exported, exported.default_params


class GymnaxEnv:
    def __init__(self, env: VecEnv, six_values: bool) -> None:
        _check_suits(check_vec_env("to_gymnax", env))
        self._env, self._six_values = env, six_values
        self._is_pure = isinstance(env.unwrapped, PureEnv)
        self._stack = cache(self._new_stack)
        self.default_params = EnvParams({}, env.max_episode_steps or NO_LIMIT, env)
        self.name = repr(env)
        self._compiled_reset = jax.jit(self._reset_one)
        self._compiled_step = jax.jit(self._step_one)

    def reset(self, key: jax.Array, params: EnvParams | None = None) -> tuple[PyTree, State]:
        """Return `obs, state`."""
        return self._compiled_reset(as_key(key), self._checked(params))

    def step(
        self, key: jax.Array, state: State, action: PyTree, params: EnvParams | None = None
    ) -> tuple[Any, ...]:
        """Return `obs, state, reward, done, info`. A finished episode restarts at once."""
        check_argument("state", state, State)
        return self._compiled_step(as_key(key), state, action, self._checked(params))

    def observation_space(self, params: EnvParams | None = None) -> Any:
        return self._space("observation", params)

    def action_space(self, params: EnvParams | None = None) -> Any:
        return self._space("action", params)

    @property
    def num_actions(self) -> int:
        """The number of discrete actions, or else of numbers in an action."""
        space: Any = self._env.single_action_space
        if space.shape is None:
            raise AttributeError(f"An action of {space} has parts, so there is no num_actions.")
        return int(space.n) if isinstance(space, Discrete) else math.prod(space.shape)

    def close(self) -> None:
        self._env.close()

    def __deepcopy__(self, _: Any) -> Self:
        """Trainers copy their settings, with the env among them."""
        return self

    def __repr__(self) -> str:
        return f"to_gymnax({self._env!r})"

    def _reset_one(self, key: jax.Array, params: EnvParams) -> tuple[PyTree, State]:
        return self._per_lane(self._reset, params)(key, params.changed)

    def _step_one(self, key: Any, state: State, action: PyTree, params: EnvParams) -> Any:
        action = map_space(_shaped, self._env.single_action_space, action, path="action")
        args = params.changed, state, action
        alone = partial(self._step, params.max_steps_in_episode, 1)
        # Where a step draws nothing, XLA can then drop the caller's work on the keys.
        if self._is_pure and not depends_on(lambda x: alone(*mapping.spread(1, (x, *args))), key):
            key = None
        obs, state, ts = self._per_lane(self._step, params)(key, *args)
        info = ts.info | {"terminated": ts.terminated, "truncated": ts.truncated}
        info |= {"final_obs": ts.final_obs, "discount": 1 - ts.terminated.astype(float)}
        if shown := ts.obs_info:
            info["obs_info"] = shown
        if not self._six_values:
            return obs, state, ts.reward, ts.done, info
        info["final_observation"] = ts.final_obs
        return obs, state, ts.reward, ts.terminated, ts.truncated, info

    def _per_lane(self, method: Any, params: EnvParams) -> Any:
        batched = partial(method, params.max_steps_in_episode)
        if self._is_pure:
            return mapping.for_any_lanes(batched)
        return mapping.for_fixed_lanes(batched, self._env.num_envs)

    def _reset(self, limit: int, lanes: int, keys: jax.Array, fields: Any) -> tuple[PyTree, State]:
        env = self._stack(limit, lanes)
        state, ts = env.reset(Seeds(key=keys), fields=fields or None)  # type: ignore[arg-type]
        if not has_lane_axis(replace_nodes(state, Moments, lambda _: None), lanes):
            raise TypeError(
                f"to_gymnax keeps a state for each lane, but a wrapper of {env!r} has state that "
                "the whole batch shares. For a Monitor, leave out history=."
            )
        return ts.obs, _by_lane(state, lanes)

    def _step(
        self, limit: int, lanes: int, keys: Any, fields: Any, state: State, action: PyTree
    ) -> Any:
        env, own_streams = self._stack(limit, lanes), iter(find_all(state.inner, Streams))
        if stack_in(state) != stack_of(env):
            raise ValueError(
                f"This state belongs to another env ({stack_in(state)}), not to this one "
                f"({stack_of(env)}). Get one from this env's reset(), with the same params."
            )
        state = replace_nodes(state, Moments, mapping.first_lane)
        inner = state.inner
        if keys is not None:
            inner = replace_nodes(inner, Streams, lambda own: own.mixed_with(keys))
        if fields:
            fields = env.backend.accept_reset(None, None, fields)
            bounds.check_fields(env, fields)
            inner = replace_nodes(inner, PureState, lambda own: own.replace(fields=fields))
        state = state.replace(inner=inner, made_by=signature(env))
        if env.autoreset == "same_step":
            state, ts = env.step(state, action)
        else:
            state, ts = step_env(env, True, state, action)
        if keys is not None:
            # The state keeps nothing of the caller's key.
            inner = replace_nodes(state.inner, Streams, lambda _: next(own_streams))
            state = state.replace(inner=inner)
        return ts.obs, _by_lane(state, lanes), ts

    def _new_stack(self, limit: int, lanes: int) -> VecEnv:
        env = stacks.resized(self._env, lanes)
        is_default = limit == self.default_params.max_steps_in_episode
        return env if is_default else stacks.limited(env, limit)

    def _checked(self, params: Any) -> EnvParams:
        if params is not None and not isinstance(params, EnvParams):
            raise TypeError(
                f"Expected the params that to_gymnax gave, got {type(params).__name__}."
            )
        return self.default_params if params is None else params

    def _space(self, side: Any, params: Any) -> Any:
        fields = mapping.spread(1, self._checked(params).changed)
        if fields and bounds.bounds_move(self._env, side, fields):
            raise ValueError(
                f"The {side} space depends on params' {' or '.join(fields)}. Give the value to "
                "jv.make instead."
            )
        return as_gymnax_space(getattr(self._env, f"single_{side}_space"))


def _by_lane(state: State, lanes: int) -> State:
    """Give each lane a frozen normalizer's statistics. Fields come with each call's params."""
    state = replace_nodes(state, Moments, partial(mapping.spread, lanes))
    state = replace_nodes(state, PureState, lambda own: own.replace(fields={}))
    return state.replace(made_by=f"{stack_in(state)}, by lane")


def _shaped(leaf: Space, path: str, value: Any) -> jax.Array:
    """gymnax's envs take a number for an array of one, and the reverse."""
    value, shape = jnp.asarray(value), leaf.shape or ()
    if value.shape != shape and not value.size == math.prod(shape) == 1:
        raise ValueError(
            f"{path} has shape {value.shape}, but one lane of {leaf} takes {shape}. For a batch, "
            "use jax.vmap(env.step)."
        )
    return value.reshape(shape)


def _check_suits(env: VecEnv) -> None:
    if env.autoreset != "same_step":
        env.backend.require_lane_control("to_gymnax, over an env that is not in same-step mode,")
    if isinstance(env.placement, Spread):
        raise TypeError("to_gymnax takes an env with no jv.shard. Shard the program's own arrays.")
    if env.lineup.lanes_a_game > 1:
        raise TypeError("to_gymnax needs lanes that are whole games: leave out AgentsAsLanes.")
    if env.backend.has_traced_fields:
        raise TypeError("Give to_gymnax's env its traced fields with params.replace(name=value).")
    for layer in env.layers():
        if isinstance(layer, NormalizeObservation | NormalizeReward) and not layer.is_frozen:
            raise TypeError(
                f"{type(layer).__name__} learns from the whole batch, and to_gymnax keeps a state "
                "for each lane. Use the trainer's own normalizer, or pass stats= and frozen=True."
            )
