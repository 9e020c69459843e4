"""Who plays in a lane. The autoreset and the wrappers ask here for what depends on that."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from jaxvec.core import spaces
from jaxvec.core.seeds import Streams
from jaxvec.core.timestep import Info, TimeStep
from jaxvec.support.layout import integer_bounds, map_space
from jaxvec.support.pytrees import PyTree, select, zero_unless

Agent = str | int

# The infos that are true on the one step that ends an agent's part, or begins it late.
AGENT_EVENTS = ("agent_terminated", "agent_truncated", "agent_joined")


class Lineup:
    """By default one agent has a lane to itself, for the whole episode."""

    agents: tuple[Agent, ...] = ()
    # The consecutive lanes that share one game, which starts and ends for them all.
    lanes_a_game = 1

    def playing(self, state: PyTree, lanes: jax.Array) -> jax.Array:
        """Return those of `lanes` that are in an episode, if their game is."""
        return lanes

    def joining(self, state: PyTree) -> jax.Array | None:
        """Return the lanes that enter a game that is under way, if any ever can."""
        return None

    def settle(self, state: PyTree, ts: TimeStep) -> tuple[TimeStep, jax.Array]:
        """Complete a step that every layer has seen. Also return the lanes whose game it ended."""
        return ts, ts.done

    def first_obs(self, obs: PyTree, info: Info) -> PyTree:
        """Return what a reset shows."""
        return obs

    def taking_part(self, lanes: jax.Array, info: Info, values: PyTree) -> Any:
        """Narrow `lanes` to where `values` are an agent's own: by agent, if they are."""
        return lanes

    def without_absent(self, values: PyTree, info: Info) -> PyTree:
        """Put zeros in place of the values of agents that had no part in a step."""
        return values

    def whole_games(self, lanes: jax.Array) -> jax.Array:
        """Add the lanes that share a game with any of `lanes`."""
        return lanes

    def lane_streams(self, game_streams: Streams) -> Streams:
        return game_streams

    def is_by_agent(self, values: PyTree | Space) -> bool:
        return is_by_agent(self.agents, values)


class Together(Lineup):
    """Several agents act in each lane, and their values are dicts by name."""

    def __init__(self, agents: tuple[Agent, ...]) -> None:
        self.agents = agents

    def settle(self, state: PyTree, ts: TimeStep) -> tuple[TimeStep, jax.Array]:
        info, done = dict(ts.info), ts.done
        for name in ("alive", *AGENT_EVENTS):
            info[name] = {agent: flag & ts.valid for agent, flag in _entry(info, name).items()}
        obs, reward = (self.without_absent(values, info) for values in (ts.obs, ts.reward))
        alive, shown = info["alive"], obs
        if self.is_by_agent(obs):
            shown = zero_unless({agent: flag | done for agent, flag in alive.items()}, obs)
        for name, ended in (("agent_terminated", ts.terminated), ("agent_truncated", ts.truncated)):
            info[name] = {
                agent: flag | (alive[agent] & ended) for agent, flag in info[name].items()
            }
        info["alive"] = {agent: flag & ~done for agent, flag in alive.items()}
        return ts.replace(obs=shown, final_obs=obs, reward=reward, info=info), done

    def first_obs(self, obs: PyTree, info: Info) -> PyTree:
        return self.without_absent(obs, info)

    def taking_part(self, lanes: jax.Array, info: Info, values: PyTree) -> Any:
        if not self.is_by_agent(values):
            return lanes
        return {agent: lanes & flag for agent, flag in present(info).items()}

    def without_absent(self, values: PyTree, info: Info) -> PyTree:
        return zero_unless(present(info), values) if self.is_by_agent(values) else values


def is_by_agent(agents: tuple[Agent, ...], values: PyTree | Space) -> bool:
    return bool(agents) and isinstance(values, dict | Dict) and set(values.keys()) == set(agents)


def present(info: Info) -> PyTree:
    """Say who had a part in a step or a reset: those alive after it, and those that it ended."""
    flags = [_entry(info, "alive"), *(info[name] for name in AGENT_EVENTS[:2] if name in info)]
    return jax.tree.map(lambda *own: reduce(jnp.logical_or, own), *flags)


def unless_absent(acting: Any, action: PyTree, space: Space) -> PyTree:
    """Replace the action of whoever is not `acting` with the valid one that is nearest to zero."""

    def nothing(leaf: Any, _: str, batch: jax.Array) -> jax.Array:
        low, high = (leaf.low, leaf.high) if isinstance(leaf, Box) else integer_bounds(leaf)
        return jnp.broadcast_to(spaces.like(np.clip(0, low, high), batch), batch.shape)

    return select(acting, action, map_space(nothing, space, action))


def _entry(info: Info, name: str) -> Any:
    if name not in info:
        raise ValueError(
            f"A wrapper dropped info[{name!r}], which an env of several agents needs. Add to the "
            "info instead: `ts.replace(info=ts.info | yours)`."
        )
    return info[name]
