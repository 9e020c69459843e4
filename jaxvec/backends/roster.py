"""Keeps track of which agents are in each lane's game, over either backend."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvec.core import Info, Request, ResetResult, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.core.lineup import AGENT_EVENTS, Agent, Together, unless_absent
from jaxvec.support.pytrees import PyTree, Struct, describe, select

Flags = dict[Agent, jax.Array]


class RosterState(Struct):
    inner: PyTree
    alive: Flags


class Roster(Wrapper):
    """Completes what an env says of its agents.

    An env may report `alive`, or the flags that end an agent's part, or both, or neither.
    """

    def __init__(self, env: VecEnv, agents: tuple[Agent, ...]) -> None:
        super().__init__(env)
        self.agents, self.lineup = agents, Together(agents)

    def start(self, request: Request) -> ResetResult:
        return self._begun(*self.env.start(request))

    def advance(self, state: RosterState, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        was, space = state.alive, self.single_action_space
        action = unless_absent(was, spaces.as_action(space, action, self.num_envs), space)
        inner, ts = self.env.advance(state.inner, action, active)
        terminated, truncated = (self._read(ts.info, name, False) for name in AGENT_EVENTS[:2])
        listed = self._read(ts.info, "alive", True) if "alive" in ts.info else was
        alive = {name: listed[name] & ~terminated[name] & ~truncated[name] for name in was}
        is_cut = ts.truncated & ~ts.terminated
        for name in was:
            # An agent that leaves with neither flag has terminated, unless time ran out for all.
            slipped = was[name] & ~listed[name] & ~terminated[name] & ~truncated[name]
            terminated[name] = (was[name] & terminated[name]) | (slipped & ~is_cut)
            truncated[name] = (was[name] & truncated[name]) | (slipped & is_cut)
        joined = {name: alive[name] & ~was[name] for name in was}
        events = dict(zip(AGENT_EVENTS, (terminated, truncated, joined), strict=True))
        info = ts.info | events | {"alive": alive}
        obs, reward = (self.lineup.without_absent(x, info) for x in (ts.obs, ts.reward))
        state = RosterState(inner, select(active, alive, was))
        return state, ts.replace(obs=obs, reward=reward, info=info)

    def finish(self, state: RosterState, done: jax.Array) -> RosterState:
        return state.replace(inner=self.env.finish(state.inner, done))

    def restart(self, state: RosterState, mask: jax.Array, request: Request) -> ResetResult:
        new, obs, info = self._begun(*self.env.restart(state.inner, mask, request))
        return new.replace(alive=select(mask, new.alive, state.alive)), obs, info

    def __repr__(self) -> str:
        return repr(self.env)

    def _begun(self, inner: PyTree, obs: PyTree, info: Info) -> ResetResult:
        alive = self._read(info, "alive", True)
        info = {name: x for name, x in info.items() if name not in AGENT_EVENTS} | {"alive": alive}
        return RosterState(inner, alive), self.lineup.without_absent(obs, info), info

    def _read(self, info: Info, name: str, default: bool) -> Flags:
        flags = info.get(name, dict.fromkeys(self.agents, jnp.full(self.num_envs, default)))
        if not self.lineup.is_by_agent(flags) or any(
            jnp.shape(flag) != (self.num_envs,) for flag in flags.values()
        ):
            raise ValueError(
                f"info[{name!r}] must be a dict with one flag for each of the agents "
                f"{self.agents}. With the lane axis, it is {describe(flags)}."
            )
        return {agent: jnp.asarray(flag, bool) for agent, flag in flags.items()}
