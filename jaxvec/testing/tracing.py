"""The faults that tracing shows, before anything runs."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxvec.core import Request, VecEnv, Wrapper, seeds, spaces
from jaxvec.core.results import as_observation, call_model
from jaxvec.support.pytrees import PyTree, strong
from jaxvec.testing.faults import name_of
from jaxvec.testing.randomness import trace_pure


def check_methods(env: VecEnv) -> None:
    """Trace a batch's `Env` alone, to see its results before the engine casts them."""
    model, key = env.model, jax.random.key(0)

    def call(method: str, *args: Any) -> Any:
        return strong(call_model(env, model, method, *args, exact=True))

    state = trace_pure(model, "reset", partial(call, "reset"), key)[0]
    action = spaces.shapes(env.single_action_space)
    trace_pure(model, "step", partial(call, "step"), key, state, action)


def check_hooks(layer: VecEnv, key: jax.Array) -> None:
    """Trace each hook of a wrapper."""
    if not isinstance(layer, Wrapper):
        return
    lanes, space = layer.num_envs, layer.single_observation_space
    request, mask = start_request(layer, key), np.ones(lanes, bool)

    def seen(method: str, obs: PyTree) -> None:
        # The built-in wrappers may count on the engine's cast.
        if is_users(layer):
            as_observation(name_of(layer, method), space, obs, lanes, exact=True)

    def start(request: Request) -> Any:
        layer.check_hooks(request)
        state, obs, _ = layer.start(request)
        seen("start", obs)
        return strong(state), obs

    def advance(state: Any, action: Any, active: jax.Array) -> Any:
        state, ts = layer.advance(state, action, active)
        seen("advance", ts.obs)
        return state, ts

    def restart(state: Any, mask: jax.Array, request: Request) -> Any:
        state, obs, _ = layer.restart(state, mask, Request(request.streams, auto=True))
        seen("restart", obs)
        return state, obs

    state = trace_pure(layer, "start", start, request)[0]
    action = spaces.shapes(layer.single_action_space, lanes)
    trace_pure(layer, "advance", advance, state, action, mask)
    trace_pure(layer, "finish", layer.finish, state, mask)
    trace_pure(layer, "restart", restart, state, mask, request)


def start_request(env: VecEnv, key: jax.Array) -> Request:
    seed = seeds.Seeds(key=key)
    return Request(
        seed.streams(env.num_envs), seed if env.backend.takes_seeds else None, every_lane=True
    )


def is_users(layer: VecEnv) -> bool:
    return not type(layer).__module__.startswith("jaxvec.")
