"""The one autoreset. It acts outside the whole stack, through the stack's four hooks."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxvec.core import results
from jaxvec.core.checks import check_state
from jaxvec.core.masks import Canvas, every_lane
from jaxvec.core.seeds import EPISODE_STRIDE
from jaxvec.core.state import Pending, Request, State
from jaxvec.core.timestep import ResetResult, TimeStep
from jaxvec.support.pytrees import PyTree, overlay, select, select_shared, strong, zero_unless

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


def step(env: "VecEnv", state: State, action: PyTree) -> tuple[State, TimeStep]:
    """Move the lanes that are in an episode, and then do what the env's mode says."""
    check_state(env, state)
    before_step = state.inner
    inner, ts, over = advance(env, state.inner, action, _playing(env, state))
    state = state.replace(inner=results.as_state(env, env.finish(inner, ts.done), state.inner))

    if env.autoreset == "disabled":
        return _hold_finished(env, state, ts, over)
    # In next-step mode, the lanes to restart are those that sat out this step.
    renewed = mask = over if env.autoreset == "same_step" else state.idle
    if (joining := env.lineup.joining(state)) is not None:
        mask = renewed | joining
    state, obs, info = _restart_if_any(env, state, mask, ts.obs, before_step)
    if joining is not None:
        info = overlay(info, select_shared(renewed, info, ts.info))
    ts = ts.replace(first=env.lineup.playing(state, mask), reset_info=info)
    if env.autoreset == "next_step":
        return state.replace(idle=over), _showing(ts, obs)
    return state, ts.replace(obs=obs)


def send(env: "VecEnv", state: State, action: PyTree) -> Pending:
    """Take the action down the stack to the backend. `step` will do so again, and come back up."""
    check_state(env, state)
    # A frozen stack writes no log.
    quiet, active = env.frozen(), _playing(env, state)
    sent = env.backend.begin_step(
        state, lambda state: quiet.advance(state.inner, action, active)[0]
    )
    return Pending(sent, action)


def advance(
    env: "VecEnv", inner: PyTree, action: PyTree, active: jax.Array
) -> tuple[PyTree, TimeStep, jax.Array]:
    """Step the hooks, so that idle lanes did nothing. Also return the lanes whose game ended."""
    inner, ts = env.advance(inner, action, active)
    obs, info = results.as_batch(env, ts.obs, ts.info)
    outcome = ts.reward, ts.terminated, ts.truncated
    outcome = results.as_outcome(repr(env), env.single_reward_space, outcome, env.num_envs)
    reward, terminated, truncated = (
        zero_unless(active, outcome[0]),
        *(x & active for x in outcome[1:]),
    )
    ts = TimeStep(obs, reward, terminated, truncated, info, final_obs=obs, valid=active)
    ts, over = env.lineup.settle(inner, ts)
    return inner, ts.replace(info=ts.info | dict.fromkeys(env.done_keys, ts.done)), over


def step_without_waiting(env: "VecEnv", state: State, action: PyTree) -> tuple[State, TimeStep]:
    """Step as in same-step mode, whatever the env's own mode."""
    state, ts = step(env, state, action)
    if env.autoreset == "same_step":
        return state, ts
    state, reset = reset_now(env, state, ts, state.idle)
    return state, ts.replace(obs=reset.obs, first=reset.first, reset_info=reset.reset_info)


def reset_now(env: "VecEnv", state: State, ts: TimeStep, mask: jax.Array) -> tuple[State, TimeStep]:
    """Reset the lanes that the mode would leave waiting or playing, if there are any."""
    return jax.lax.cond(mask.any(), env.reset_where, lambda *same: same[:2], state, ts, mask)


def restart(env: "VecEnv", state: State, mask: jax.Array, request: Request) -> ResetResult:
    """Start a new episode in the masked lanes, for an autoreset or for a caller."""
    inner, obs, info = env.restart(state.inner, mask, request)
    inner = strong(inner) if request.every_lane else results.as_state(env, inner, state.inner)
    obs, info = results.as_batch(env, obs, info)
    obs = env.lineup.first_obs(obs, info)
    streams = select(mask, request.streams, state.streams).moved(EPISODE_STRIDE, mask)
    state = state.replace(inner=inner, streams=streams)
    if state.idle is not None:
        state = state.replace(idle=state.idle & ~mask)
    if state.shown is not None:
        last_obs, last_info = state.shown
        shown = select(mask, obs, last_obs), select_shared(mask, info, last_info)
        state = state.replace(shown=shown)
    return state, obs, info


def _playing(env: "VecEnv", state: State) -> jax.Array:
    awake = every_lane(env.num_envs) if state.idle is None else ~state.idle
    return env.lineup.playing(state, awake)


def _restart_if_any(
    env: "VecEnv", state: State, mask: jax.Array, obs: PyTree, before_step: PyTree = None
) -> ResetResult:
    def auto(mask: jax.Array, before: tuple[State, PyTree, Any]) -> ResetResult:
        state, last_obs, _ = before
        canvas = Canvas(mask, last_obs)
        request = Request(state.streams, auto=True, canvas=canvas, before_step=before_step)
        state, obs, info = restart(env, state, mask, request)
        return state, canvas.with_new(obs), info

    return env.placement.update_if_any(auto, mask, (state, obs, None))


def _hold_finished(
    env: "VecEnv", state: State, ts: TimeStep, over: jax.Array
) -> tuple[State, TimeStep]:
    """With autoreset disabled, a finished lane goes on showing its last observation and info."""
    first, has_news = jnp.zeros_like(ts.valid), ts.valid
    if (joining := env.lineup.joining(state)) is not None:
        state, *_ = _restart_if_any(env, state, joining, ts.obs)
        first, has_news = joining, ts.valid | joining
    last_obs, last_info = state.shown
    obs, shared = select(ts.valid, ts.obs, last_obs), select_shared(has_news, ts.info, last_info)
    obs_info = overlay(last_info, shared)
    ts = _showing(ts, obs).replace(info=overlay(ts.info, shared), first=first, reset_info=obs_info)
    return state.replace(idle=state.idle | over, shown=(obs, obs_info)), ts


def _showing(ts: TimeStep, obs: PyTree) -> TimeStep:
    """Change what lanes that did not move show. Only an agent that left has another `final_obs`."""
    final_obs = obs if ts.final_obs is ts.obs else select(ts.valid, ts.final_obs, obs)
    return ts.replace(obs=obs, final_obs=final_obs)
