"""The one autoreset. It acts outside the whole stack, through the stack's four hooks."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxvec.core import results
from jaxvec.core.checks import check_state
from jaxvec.core.seeds import EPISODE_STRIDE
from jaxvec.core.state import Request, State
from jaxvec.core.timestep import ResetResult, TimeStep
from jaxvec.support.pytrees import PyTree, overlay, select, select_shared, strong

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


def step(env: "VecEnv", state: State, action: PyTree) -> tuple[State, TimeStep]:
    """Move the lanes that are in an episode, and then do what the env's mode says."""
    check_state(env, state)
    active = jnp.ones(env.num_envs, bool) if state.idle is None else ~state.idle
    inner, ts = env.advance(state.inner, action, active)
    ts = _without_idle_lanes(env, ts, active)
    state = state.replace(inner=results.as_state(env, env.finish(inner, ts.done), state.inner))

    if env.autoreset == "disabled":
        return _hold_finished(state, ts)
    # In next-step mode, the lanes to restart are those that sat out this step.
    mask = ts.done if env.autoreset == "same_step" else state.idle
    state, obs, info = env.placement.update_if_any(partial(_auto, env), mask, (state, ts.obs, None))
    ts = ts.replace(obs=obs, first=mask, reset_info=info)
    if env.autoreset == "next_step":
        return state.replace(idle=ts.done), ts.replace(final_obs=obs)
    return state, ts


def step_without_waiting(env: "VecEnv", state: State, action: PyTree) -> tuple[State, TimeStep]:
    """Step as in same-step mode, whatever the env's own mode."""
    state, ts = step(env, state, action)
    if env.autoreset == "same_step":
        return state, ts
    state, reset = reset_now(env, state, ts, ts.done)
    return state, ts.replace(obs=reset.obs, first=reset.first, reset_info=reset.reset_info)


def reset_now(env: "VecEnv", state: State, ts: TimeStep, mask: jax.Array) -> tuple[State, TimeStep]:
    """Reset the lanes that the mode would leave waiting or playing, if there are any."""
    return jax.lax.cond(mask.any(), env.reset_where, lambda *same: same[:2], state, ts, mask)


def restart(env: "VecEnv", state: State, mask: jax.Array, request: Request) -> ResetResult:
    """Start a new episode in the masked lanes, for an autoreset or for a caller."""
    inner, obs, info = env.restart(state.inner, mask, request)
    inner = strong(inner) if request.every_lane else results.as_state(env, inner, state.inner)
    obs, info = results.as_batch(env, obs, info)
    streams = select(mask, request.streams, state.streams).moved(EPISODE_STRIDE, mask)
    state = state.replace(inner=inner, streams=streams)
    if state.idle is not None:
        state = state.replace(idle=state.idle & ~mask)
    if state.shown is not None:
        last_obs, last_info = state.shown
        shown = select(mask, obs, last_obs), select_shared(mask, info, last_info)
        state = state.replace(shown=shown)
    return state, obs, info


def _auto(env: "VecEnv", mask: jax.Array, before: tuple[State, PyTree, Any]) -> ResetResult:
    state, last_obs, _ = before
    state, obs, info = restart(env, state, mask, Request(state.streams, auto=True))
    return state, select(mask, obs, last_obs), info


def _without_idle_lanes(env: "VecEnv", ts: TimeStep, active: jax.Array) -> TimeStep:
    """Turn what the hooks returned into a step in which idle lanes did nothing."""
    obs, info = results.as_batch(env, ts.obs, ts.info)
    scalars = ts.reward, ts.terminated, ts.truncated
    reward, terminated, truncated = results.as_scalars(repr(env), scalars, env.num_envs)
    reward, terminated, truncated = (
        jnp.where(active, reward, 0),
        terminated & active,
        truncated & active,
    )
    info |= dict.fromkeys(env.done_keys, terminated | truncated)
    return TimeStep(obs, reward, terminated, truncated, info, final_obs=obs, valid=active)


def _hold_finished(state: State, ts: TimeStep) -> tuple[State, TimeStep]:
    """With autoreset disabled, a finished lane goes on showing its last observation and info."""
    last_obs, last_info = state.shown
    obs, shared = select(ts.valid, ts.obs, last_obs), select_shared(ts.valid, ts.info, last_info)
    obs_info, nobody = overlay(last_info, shared), jnp.zeros_like(ts.valid)
    ts = ts.replace(obs=obs, final_obs=obs, info=overlay(ts.info, shared))
    state = state.replace(idle=state.idle | ts.done, shown=(obs, obs_info))
    return state, ts.replace(first=nobody, reset_info=obs_info)
