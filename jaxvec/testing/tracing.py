"""The faults that tracing shows, before anything runs."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec import seeds, spaces
from jaxvec.core import Request, VecEnv, Wrapper
from jaxvec.host.layout import map_space
from jaxvec.pytrees import PyTree, strong
from jaxvec.testing.faults import fault
from jaxvec.testing.randomness import trace_pure
from jaxvec.vector import check_numbers


def check_methods(env: VecEnv) -> None:
    """Trace the `Env` of a bare batch alone, to see its results before the engine casts them."""
    model, key, space = env.model, jax.random.key(0), env.single_observation_space

    def call(method: str, names: str, *args: Any) -> Any:
        result = getattr(model, method)(*args)
        size = names.count(",") + 1
        if not (isinstance(result, tuple) and len(result) == size and isinstance(result[-1], dict)):
            raise fault(model, method, f"must return `{names}`, with a dict as info.")
        _check_observation(model, method, space, result[1])
        check_numbers(f"{type(model).__name__}.{method}", result[0], result[-1])
        return strong(result)

    state = trace_pure(model, "reset", partial(call, "reset", "state, obs, info"), key)[0]
    names = "state, obs, reward, terminated, truncated, info"
    action = spaces.shapes(env.single_action_space)
    trace_pure(model, "step", partial(call, "step", names), key, state, action)


def check_hooks(layer: VecEnv, key: jax.Array) -> None:
    """Trace each hook of a wrapper."""
    if not isinstance(layer, Wrapper):
        return
    lanes, space = layer.num_envs, layer.single_observation_space
    request, mask = start_request(layer, key), np.ones(lanes, bool)

    def seen(method: str, obs: PyTree) -> None:
        # The built-in wrappers may count on the engine's cast.
        if is_users(layer):
            _check_observation(layer, method, space, obs, lanes)

    def start(request: Request) -> Any:
        layer._check_hooks(request)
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
    return Request(seed.streams(env.num_envs), seed if env.takes_seeds else None, every_lane=True)


def is_users(layer: VecEnv) -> bool:
    return not type(layer).__module__.startswith("jaxvec.")


def _check_observation(subject: Any, method: str, space: Space, obs: PyTree, *batch: int) -> None:
    def check(leaf: Any, path: str, value: Any) -> None:
        value = jnp.asarray(value)
        if value.shape != batch + leaf.shape:
            problem = (
                f"gave {path} the shape {value.shape}, but its space {leaf} calls for "
                f"{batch + leaf.shape}. Change the observation or the space."
            )
            raise fault(subject, method, problem)
        if not _dtype_fits(leaf, value):
            problem = (
                f"gave {path} the dtype {value.dtype}, but its space {leaf} holds {leaf.dtype}. "
                f"Cast it with .astype('{spaces.dtype_of(leaf)}'), or change the space."
            )
            raise fault(subject, method, problem)

    map_space(check, space, obs, path="the observation")


def _dtype_fits(leaf: Any, value: jax.Array) -> bool:
    wanted = spaces.dtype_of(leaf)
    if not isinstance(leaf, Box):
        return value.dtype.kind in "biu"
    # A Python number has no width of its own, and in 64-bit mode the default ones are doubled.
    if jax.typeof(value).weak_type or value.dtype.itemsize == 8:
        return value.dtype.kind == wanted.kind.replace("u", "i") or value.dtype == wanted
    return value.dtype == wanted
