"""Takes each action several times."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvec.compiler import varying
from jaxvec.core import Info, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.core.lineup import AGENT_EVENTS, present, unless_absent
from jaxvec.support.arguments import check_count
from jaxvec.support.pytrees import is_array, is_key, select, strong, zeros_like
from jaxvec.wrappers.agents_as_lanes import Seating


class RepeatedStep(TimeStep):
    """A step that stands for several. It holds each info's total, for a `Monitor` further out."""

    totals: Any = None
    # `info` as `ActionRepeat` left it, which tells whether a wrapper has changed an entry since.
    last_info: Any = None


class ActionRepeat(Wrapper):
    """Takes each action `repeats` times, or until the episode ends, and sums the rewards.

    Each info has the last value that was reported.
    """

    # The infos that pass through it, which are known once it has been traced.
    info_names = frozenset[str]()

    def __init__(self, env: VecEnv, repeats: int) -> None:
        super().__init__(env)
        env.backend.require_lane_control("ActionRepeat")
        if isinstance(env.lineup, Seating):
            raise TypeError(
                "The agents of a game step together: put ActionRepeat under AgentsAsLanes."
            )
        self.repeats = check_count("repeats", repeats)
        self.single_reward_space = spaces.unbounded(env.single_reward_space)
        if env.max_episode_steps:
            self.max_episode_steps = -(-env.max_episode_steps // self.repeats)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        # One trace serves both for the shapes and for the loop.
        @jax.jit
        def advance(state: Any, action: Any, moving: jax.Array) -> tuple[Any, RepeatedStep]:
            state, ts = self.env.advance(state, action, moving)
            terms = {name: step_total(self.env, ts, name) for name in ts.info}
            reward = self.lineup.without_absent(ts.reward, ts.info)
            outcome = ts.obs, reward, ts.terminated, ts.truncated, ts.info
            return strong((state, RepeatedStep(*outcome, totals=terms)))

        def repeat(_: Any, carry: tuple[Any, RepeatedStep]) -> tuple[Any, RepeatedStep]:
            state, past = carry
            moving = active & ~past.done
            state, ts = advance(state, self._chosen(action, past), moving)
            reward, totals = jax.tree.map(
                jnp.add, (past.reward, past.totals), (ts.reward, ts.totals)
            )
            ts = ts.replace(reward=reward, info=_latest(past.info, ts.info), totals=totals)
            ts = self._with_events(past, ts) if self.lineup.agents else ts
            return varying.alike((state, select(moving, ts, past)))

        nothing = zeros_like(jax.eval_shape(advance, state, action, active)[1])
        state, ts = jax.lax.fori_loop(0, self.repeats, repeat, varying.alike((state, nothing)))
        self.info_names = frozenset(ts.info)
        return state, ts.replace(last_info=dict(ts.info))

    def _chosen(self, action: Any, past: TimeStep) -> Any:
        """An agent that joined during the repeat has yet to choose an action."""
        if not self.lineup.is_by_agent(action):
            return action
        acting = {agent: ~joined for agent, joined in past.info["agent_joined"].items()}
        space = self.single_action_space
        return unless_absent(acting, spaces.as_action(space, action, self.num_envs), space)

    def _with_events(self, past: TimeStep, ts: RepeatedStep) -> RepeatedStep:
        """Keep the flags and the last observation of an agent that left earlier in the repeat."""
        obs = (
            select(present(ts.info), ts.obs, past.obs)
            if self.lineup.is_by_agent(ts.obs)
            else ts.obs
        )
        events = {k: jax.tree.map(jnp.logical_or, past.info[k], ts.info[k]) for k in AGENT_EVENTS}
        return ts.replace(obs=obs, info=ts.info | events)


def step_total(env: VecEnv, ts: TimeStep, name: str) -> jax.Array | None:
    """Return an info's total over all the steps that `ts` stands for, or None if it is unknown."""
    value = ts.info[name]
    if isinstance(ts, RepeatedStep):
        if name in ts.last_info:
            return ts.totals[name] if value is ts.last_info[name] else None
    elif any(isinstance(x, ActionRepeat) and name in x.info_names for x in env.layers()):
        return None
    if not is_array(value) or is_key(value) or jnp.iscomplexobj(value):
        return None
    return jnp.asarray(value, float)


def _latest(past: Info, info: Info) -> Info:
    """An info that only an earlier step of the repeat reported is not lost."""
    latest = dict(info)
    for name in info:
        if (reported := reported_lanes(info, name)) is not None:
            mask = f"_{name}"
            is_newer = jax.tree.map(lambda now, before: now | ~before, reported, past[mask])
            latest[name] = select(is_newer, info[name], past[name])
            latest[mask] = jax.tree.map(jnp.logical_or, reported, past[mask])
    return latest


def reported_lanes(info: Info, name: str) -> Any:
    """Return the mask that says which lanes reported an info, if it has one. It may be by agent."""
    mask: Any = info.get(f"_{name}")
    is_by_agent = isinstance(mask, dict) and isinstance(info[name], dict)
    parts = list(mask.values()) if is_by_agent and mask.keys() == info[name].keys() else [mask]
    are_flags = all(isinstance(x, jax.Array) and (x.dtype, x.ndim) == (bool, 1) for x in parts)
    return mask if are_flags else None
