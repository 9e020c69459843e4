"""The resets that a caller asks for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxvec.compiler import varying
from jaxvec.core import results, spaces
from jaxvec.core.autoreset import restart
from jaxvec.core.checks import check_lender, check_state, signature
from jaxvec.core.lending import Loan
from jaxvec.core.seeds import EPISODE_STRIDE, Seeds
from jaxvec.core.state import Request, State
from jaxvec.core.timestep import Info, ResetResult, TimeStep
from jaxvec.support.pytrees import PyTree, select, strong, zeros_like

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


def reset(
    env: "VecEnv", step: Callable[..., Any], lent: State | None, **asked: Any
) -> tuple[State, TimeStep]:
    """Start every lane. `step` is only traced, to give the `TimeStep` the types of a step's."""
    everyone = jnp.ones(env.num_envs, bool)
    if lent is None:
        state, obs, info = _start(env, _request(env, None, every_lane=True, **asked))
    else:
        check_lender(env, lent)
        request = _request(env, lent, every_lane=True, **asked)
        state, _, _ = _start(env, request.replace(draft=True))
        inner = Loan(env.num_envs, lent.num_envs).merge(state.inner, lent.inner)
        state, obs, info = restart(env, state.replace(inner=inner), everyone, request)
    is_disabled = env.autoreset == "disabled"
    state = state.replace(shown=(obs, info) if is_disabled else None)
    _, ts = jax.eval_shape(step, state, spaces.shapes(env.single_action_space, env.num_envs))
    ts = _just_reset(zeros_like(ts), everyone, env.lineup.playing(state, everyone), obs, info)
    jax.eval_shape(lambda: ts.obs_info)  # This refuses infos whose shapes disagree.
    # A step's infos may have wider dtypes than the reset's.
    result = state.replace(shown=(obs, ts.reset_info) if is_disabled else None), ts
    env.placement.check_room("This batch", result)
    # Devices that all start from one seed are surely about to act differently.
    return varying.alike(result, varying.axes_of(result) or varying.manual_axes())


def reset_where(
    env: "VecEnv", state: State, ts: TimeStep, mask: jax.Array, **asked: Any
) -> tuple[State, TimeStep]:
    check_state(env, state)
    mask = env.lineup.whole_games(mask)
    state, obs, info = restart(env, state, mask, _request(env, state, **asked))
    return state, _just_reset(ts, mask, env.lineup.playing(state, mask), obs, info)


def _request(env: "VecEnv", state: State | None, *, seed: Seeds | None, **asked: Any) -> Request:
    if seed is not None:
        streams = seed.streams(env.num_envs)
    elif state is None or state.num_envs != env.num_envs:
        streams = env.lineup.lane_streams(env.backend.unseeded_streams())
    else:
        streams = state.streams
    return Request(streams, seed, **asked)


def _start(env: "VecEnv", request: Request) -> ResetResult:
    wrappers: list[Any] = list(env.layers())[:-1]
    for wrapper in reversed(wrappers):
        wrapper.check_hooks(request)
    inner, obs, info = env.start(request)
    state = State(
        strong(inner),
        request.streams.moved(EPISODE_STRIDE),
        idle=None if env.autoreset == "same_step" else jnp.zeros(env.num_envs, bool),
        shown=None,
        made_by=signature(env),
    )
    obs, info = results.as_batch(env, obs, info)
    return state, env.lineup.first_obs(obs, info), info


def _just_reset(
    ts: TimeStep, mask: jax.Array, first: jax.Array, obs: PyTree, info: Info
) -> TimeStep:
    """Show the masked lanes at the start of an episode."""
    info = jax.tree.map(lambda x, like: x.astype(like.dtype), info, ts.reset_info)
    fresh = zeros_like(ts).replace(obs=obs, final_obs=obs, first=first, reset_info=info)
    return select(mask, fresh, ts)
