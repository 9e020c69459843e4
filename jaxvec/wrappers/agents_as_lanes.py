"""Gives each agent of each game a lane of its own, for one shared policy."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.core import (
    Info,
    Request,
    ResetResult,
    TimeStep,
    VecEnv,
    Wrapper,
    autoreset,
    results,
    spaces,
)
from jaxvec.core.lending import Loan
from jaxvec.core.lineup import Agent, Lineup, is_by_agent, present, unless_absent
from jaxvec.core.placement import Placement
from jaxvec.core.seeds import EPISODE_STRIDE, Seeds, Streams
from jaxvec.support.arguments import check_count
from jaxvec.support.layout import widest
from jaxvec.support.pytrees import PyTree, Struct, children, find, select, strong, zero_unless


class Seats(Struct):
    # For each game: its state, its streams, whether this step ended it, and whether one before did.
    inner: PyTree
    streams: Streams
    ending: jax.Array
    over: jax.Array
    # For each lane: whether its agent is in the game, and whether the lane's episode has begun.
    alive: jax.Array
    playing: jax.Array
    # What an agent that joins late starts from.
    obs: PyTree

    def borrow(self, lent: "Seats", loan: Loan) -> "Seats":
        of_games = Loan(len(self.over), len(lent.over))
        inner, streams = of_games.merge((self.inner, self.streams), (lent.inner, lent.streams))
        return self.replace(inner=inner, streams=streams)


class Seating(Lineup):
    """Lane `game * len(names) + i` is that game's agent `names[i]`."""

    def __init__(self, names: tuple[Agent, ...], game_done_keys: tuple[str, ...]) -> None:
        self.names, self.lanes_a_game, self._game_done_keys = names, len(names), game_done_keys

    def playing(self, state: PyTree, lanes: jax.Array) -> jax.Array:
        return lanes & _seats(state).playing

    def joining(self, state: PyTree) -> jax.Array:
        return _seats(state).alive & ~_seats(state).playing

    def settle(self, state: PyTree, ts: TimeStep) -> tuple[TimeStep, jax.Array]:
        seats = _seats(state)
        # A wrapper that ends one agent's episode cuts the game short for the others.
        over = self.to_lanes(self.ended_games(seats, ts.done))
        ts = ts.replace(truncated=ts.truncated | (over & ts.valid & ~ts.done))
        flags = {"agent_terminated": ts.terminated, "agent_truncated": ts.truncated}
        info = ts.info | flags | {"alive": seats.alive & ~over}
        info |= dict.fromkeys(self._game_done_keys, over)
        final_obs = zero_unless(ts.valid, ts.obs)
        obs = zero_unless(over | ~ts.done, final_obs)
        return ts.replace(obs=obs, final_obs=final_obs, info=info), over

    def first_obs(self, obs: PyTree, info: Info) -> PyTree:
        return zero_unless(present(info), obs)

    def taking_part(self, lanes: jax.Array, info: Info, values: PyTree) -> jax.Array:
        return lanes & present(info)

    def whole_games(self, lanes: jax.Array) -> jax.Array:
        return self.to_lanes(self.any_lane(lanes))

    def lane_streams(self, game_streams: Streams) -> Streams:
        streams = self.to_lanes(game_streams)
        places = jnp.arange(len(streams.high), dtype=np.uint32) % np.uint32(self.lanes_a_game)
        return streams.replace(high=streams.high ^ places)

    def ended_games(self, seats: Seats, done: jax.Array) -> jax.Array:
        return seats.ending | self.any_lane(done & seats.playing)

    def any_lane(self, lanes: jax.Array) -> jax.Array:
        return lanes.reshape(-1, self.lanes_a_game).any(1)

    def to_lanes(self, values: PyTree) -> PyTree:
        """Give each lane its agent's part of every dict by agent, and its game's other arrays."""
        if is_by_agent(self.names, values):
            parts = [values[name] for name in self.names]
            shapes = [jax.tree.map(jnp.shape, part) for part in parts]
            if all(shape == shapes[0] for shape in shapes):
                return jax.tree.map(_interleave, *parts)
        if jax.tree_util.all_leaves([values]):
            return jnp.repeat(values, self.lanes_a_game, 0)
        parts, structure = children(values)
        return structure.unflatten(map(self.to_lanes, parts))

    def to_agents(self, values: PyTree) -> PyTree:
        return {
            name: jax.tree.map(lambda x, i=i: x[i :: self.lanes_a_game], values)
            for i, name in enumerate(self.names)
        }


class AgentsAsLanes(Wrapper):
    """Shows agents of equal spaces as `num_envs * len(agents)` ordinary lanes, game by game.

    A lane has its agent's own flags and `final_obs`. It is not `valid` while its game goes on
    without it, and is `first` when it enters a game.
    """

    lineup: Seating

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        if not env.agents:
            raise TypeError(
                f"AgentsAsLanes needs an env whose agents act together, but {env!r} has no "
                "`agents`. Players that take turns already share a lane."
            )
        names = env.lineup.agents
        self.num_envs = check_count("num_envs times the agents", env.num_envs * len(names))
        self.agents, self.lineup, self.done_keys = (), Seating(names, env.done_keys), ()
        self.placement = env.placement.resized(self.num_envs)
        self.single_observation_space = self._shared(env.single_observation_space, "observation")
        self.single_action_space = self._shared(env.single_action_space, "action")
        if env.lineup.is_by_agent(env.single_reward_space):
            self.single_reward_space = self._shared(env.single_reward_space, "reward")

    def start(self, request: Request) -> ResetResult:
        firsts = jax.tree.map(lambda x: x[:: self.lineup.lanes_a_game], request.streams)
        request = self._for_games(request, firsts)
        inner, obs, info = self.env.start(request)
        obs, info = self.lineup.to_lanes(results.as_batch(self.env, obs, info))
        none, alive = jnp.zeros(self.env.num_envs, bool), info["alive"]
        streams = request.streams.moved(EPISODE_STRIDE)
        return Seats(strong(inner), streams, none, none, alive, alive, obs), obs, info

    def advance(self, state: Seats, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        seating = self.lineup
        action = spaces.as_action(self.single_action_space, action, self.num_envs)
        action = seating.to_agents(unless_absent(active, action, self.single_action_space))
        # A game also goes on while all of its agents have yet to join.
        games = seating.any_lane(active) | ~seating.any_lane(state.playing)
        games &= ~state.over & ~state.ending
        inner, ts, ended = autoreset.advance(self.env, state.inner, action, games)
        obs, reward, info, moved = seating.to_lanes((ts.final_obs, ts.reward, ts.info, games))
        ts = TimeStep(obs, reward, info["agent_terminated"], info["agent_truncated"], info)
        return state.replace(
            inner=inner,
            ending=state.ending | ended,
            alive=select(moved, info["alive"], state.alive),
            playing=state.playing & ~ts.done,
            obs=select(moved, obs, state.obs),
        ), ts

    def finish(self, state: Seats, done: jax.Array) -> Seats:
        ended = self.lineup.ended_games(state, done)
        goes_on = ~self.lineup.to_lanes(ended)
        return state.replace(
            inner=self.env.finish(state.inner, ended),
            ending=jnp.zeros_like(ended),
            over=state.over | ended,
            alive=state.alive & goes_on,
            playing=state.playing & goes_on,
        )

    def restart(self, state: Seats, mask: jax.Array, request: Request) -> ResetResult:
        games = self.lineup.any_lane(mask)
        if request.auto:
            games &= state.over  # The other masked lanes join a game that is under way.
        request = self._for_games(request, state.streams)
        inner, obs, info = self.env.restart(state.inner, games, request)
        obs, info, renewed = self.lineup.to_lanes((*results.as_batch(self.env, obs, info), games))
        obs, alive = select(renewed, (obs, info["alive"]), (state.obs, state.alive))
        state = state.replace(
            inner=inner,
            streams=select(games, request.streams.moved(EPISODE_STRIDE), state.streams),
            over=state.over & ~games,
            alive=alive,
            playing=select(mask, alive, state.playing),
        )
        return state, obs, info | {"alive": alive}

    def placed(self, placement: Placement) -> Self:
        twin = VecEnv.placed(self, placement)
        twin.env = self.env.placed(placement.resized(self.env.num_envs))
        return twin

    def _for_games(self, request: Request, streams: Streams) -> Request:
        """Seed the games as they would be seeded without this wrapper."""
        if (seed := request.seed) is None:
            return request.replace(streams=streams)
        if seed.ints is not None:
            seed = Seeds(ints=seed.ints[:: self.lineup.lanes_a_game])
        return request.replace(streams=seed.streams(self.env.num_envs), seed=seed)

    def _shared(self, space: Any, side: str) -> Space:
        names = self.lineup.names
        if not is_by_agent(names, space):
            raise TypeError(f"AgentsAsLanes needs the {side} space by agent, but it is {space}.")
        shared = space[names[0]]
        for name in names:
            # Only an action's bounds must be the same.
            wider = widest(shared, space[name])
            if wider is None or (side == "action" and shared != space[name]):
                raise ValueError(
                    f"AgentsAsLanes needs agents of equal spaces, but the {side} space is "
                    f"{space[names[0]]} for {names[0]!r} and {space[name]} for {name!r}. Pad them "
                    f"with Transform{side.title()}, or give each kind of agent its own policy."
                )
            shared = wider
        return shared


def _seats(state: PyTree) -> Seats:
    seats = find(state, Seats)
    assert seats is not None
    return seats


def _interleave(*parts: jax.Array) -> jax.Array:
    with jax.numpy_dtype_promotion("standard"):
        return jnp.stack(parts, 1).reshape(len(parts[0]) * len(parts), *parts[0].shape[1:])
