"""A plain Python model of agents that come and go: Gymnasium's wrappers on one env an agent."""

from functools import partial

import gymnasium
import host_envs
import host_games
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict
from host_games import A_TERMINATES, C_IS_TRUNCATED, C_JOINS, NAMES
from reference import WRAPPERS, assert_same, stacked

import jaxvec as jv
from jaxvec.backends.pure import PureEnv

# There are as many games as agents, which hides a wrong broadcast from the shapes.
LENGTHS = [1, 3, 6]
STACKS = {
    "bare": [],
    "changed": [
        *("StickyAction", "RescaleAction", "ClipAction", "NormalizeObservation", "FrameStack"),
        *("FlattenObservation", "ClipReward", "NormalizeReward", "Monitor"),
    ],
    "limited": ["DiscretizeAction", "DiscretizeObservation", "Monitor", "TimeLimit"],
    "repeated": ["ActionRepeat", "Monitor"],
}
_OF_THE_GAME = {"ActionRepeat", "Monitor", "TimeLimit"}


class Relay(jv.Env):
    """The pure twin of `host_games.Relay`. It leaves junk where an agent is absent."""

    length: int = 6
    agents = NAMES
    observation_space = Dict([(name, host_envs.Echo.observation_space) for name in NAMES])
    action_space = Dict([(name, host_envs.Echo.action_space) for name in NAMES])

    def reset(self, key):
        obs = dict.fromkeys(NAMES, jnp.array([0.25, 0.25]))
        return 0, obs, {"alive": {"a": True, "b": True, "c": False}}

    def step(self, key, state, action):
        t, moves = state + 1, {name: own[0] for name, own in action.items()}
        now, is_last = t.astype(float), t >= self.length
        rewards = {name: now + move + NAMES.index(name) for name, move in moves.items()}
        rewards["c"] = jnp.where(t == C_JOINS, 0, rewards["c"])
        moves["c"] = jnp.where(t == C_JOINS, 0.25, moves["c"])
        obs = {name: jnp.array([now + 0.25, move]) for name, move in moves.items()}
        has_joined = (t > C_JOINS) | ((t == C_JOINS) & ~is_last)
        info = {
            "alive": {"a": t < A_TERMINATES, "b": True, "c": has_joined},
            "agent_truncated": {"a": False, "b": False, "c": t >= C_IS_TRUNCATED},
        }
        return t, obs, rewards, is_last, False, info


class Seat(gymnasium.Env):
    """One agent's part of a game."""

    observation_space, action_space = host_envs.Echo.observation_space, host_envs.Echo.action_space

    def __init__(self, game, name):
        self.game, self.name = game, name

    def reset(self, **_):
        return np.array([self.game.t + 0.25, 0.25], np.float32), {}

    def step(self, action):
        t = self.game.t
        obs, reward = np.array([t + 0.25, action[0]], np.float32), t + action[0]
        leaves, is_cut = (
            (self.name, t) == ("a", A_TERMINATES),
            (self.name, t) == ("c", C_IS_TRUNCATED),
        )
        ends = leaves or (t >= self.game.length and not is_cut)
        return obs, reward + NAMES.index(self.name), ends, is_cut, {}


def everyone(value):
    return dict.fromkeys(NAMES, value)


class Game:
    """What one game's `TimeStep` must hold. `acted` and `entered` are its lanes' flags."""

    def __init__(self, length, names, mode, joining_pays):
        self.length, self.mode, self.t = length, mode, 0
        self.limit, self.repeats = (
            3 if "TimeLimit" in names else None,
            3 if "ActionRepeat" in names else 1,
        )
        self.seats = {name: Seat(self, name) for name in NAMES}
        for pair in (WRAPPERS[name] for name in names if name not in _OF_THE_GAME):
            self.seats = {name: pair.theirs(seat) for name, seat in self.seats.items()}
        self.blank = np.zeros(self.seats["a"].observation_space.shape)
        # The reward of the step on which an agent joins is a zero, which wrappers then change.
        self.entry_pay = 0.25 if joining_pays and "ClipReward" in names else 0
        self.games, self.parts = [], []
        self.open()

    def open(self):
        self.t, self.over, self.alive = 0, False, {"a": True, "b": True, "c": False}
        self.steps, self.totals, self.lengths = 0, everyone(0), everyone(0)
        obs = {
            x: seat.reset()[0] if self.alive[x] else self.blank for x, seat in self.seats.items()
        }
        self.now = self.nothing() | {"obs": obs, "final_obs": obs, "first": True}
        self.now |= {"alive": dict(self.alive), "entered": dict(self.alive)}

    def nothing(self):
        flags = dict.fromkeys(
            ["agent_terminated", "agent_truncated", "acted", "entered"], everyone(False)
        )
        return flags | {
            "reward": everyone(0),
            "terminated": False,
            "truncated": False,
            "valid": False,
        }

    def step(self, actions):
        if self.over and self.mode == "next_step":
            return self.open()
        if self.over:
            return self.now.update(self.nothing(), final_obs=self.now["obs"])
        acted, final, rewards = dict(self.alive), everyone(self.blank), everyone(0)
        ended, cut = everyone(False), everyone(False)
        for _ in range(self.repeats):
            self.t += 1
            for name in (x for x in NAMES if self.alive[x]):
                action = actions[name] if acted[name] else np.zeros(1, np.float32)
                final[name], reward, ended[name], cut[name], _ = self.seats[name].step(action)
                rewards[name] += reward
                self.alive[name] = not (ended[name] or cut[name])
            terminated, truncated = self.t >= self.length, self.t == self.limit
            if self.t == C_JOINS and not terminated:
                self.alive["c"], final["c"] = True, self.seats["c"].reset()[0]
                rewards["c"] = self.entry_pay
            if terminated or truncated:
                break
        self.over = terminated or truncated
        if truncated:
            cut = {name: cut[name] or self.alive[name] for name in NAMES}
        self.alive = everyone(False) if self.over else self.alive
        obs = {name: final[name] if self.alive[name] or self.over else self.blank for name in NAMES}
        entered = {name: self.alive[name] and not acted[name] for name in NAMES}
        self.tally(rewards, acted)
        self.now = {"obs": obs, "first": False, "alive": dict(self.alive), "entered": entered}
        if self.over and self.mode == "same_step":
            self.open()
        self.now |= {"final_obs": final, "reward": rewards, "valid": True, "acted": acted}
        self.now |= {"terminated": terminated, "truncated": truncated}
        self.now |= {"agent_terminated": ended, "agent_truncated": cut}

    def tally(self, rewards, acted):
        self.steps += 1
        self.totals = {name: total + rewards[name] for name, total in self.totals.items()}
        self.lengths = {name: length + acted[name] for name, length in self.lengths.items()}
        self.parts += [
            (self.totals[x], self.lengths[x]) for x in NAMES if acted[x] and not self.alive[x]
        ]
        self.games += [(self.totals, self.steps)] * self.over


def make_relays(backend, mode, lengths):
    if backend == "pure":
        return jv.vectorize(Relay(), len(lengths), autoreset=mode)
    factories = [partial(host_games.Relay, length) for length in lengths]
    return jv.from_pettingzoo(factories, workers=2 if backend == "pool" else 0, autoreset=mode)


def check_against_model(env, view, stack, lengths, script):
    names, is_pure = STACKS[stack], isinstance(env.unwrapped, PureEnv)
    is_under = view == "lanes under the stack"
    games = [Game(length, names, env.autoreset, not is_under) for length in lengths]
    env = jv.AgentsAsLanes(env) if is_under else env
    for name in names:
        env = WRAPPERS[name].ours(env)
    env = jv.AgentsAsLanes(env) if view == "lanes over the stack" else env
    compare = _compare_dicts if env.agents else _compare_lanes
    env.action_space.seed(0)

    state, ts = first = env.reset(0, **{"fields": {"length": lengths}} if is_pure else {})
    compare(ts, games)
    for mask in script:
        if mask is None:
            action = env.action_space.sample()
            state, ts = env.step(state, action)
            for i, game in enumerate(games):
                rows = [action[x][i] for x in NAMES] if env.agents else action[3 * i : 3 * i + 3]
                game.step(dict(zip(NAMES, rows, strict=True)))
        else:
            mask = np.resize(mask, len(games))
            # One lane of a game is enough to restart all of it.
            lanes = mask if env.agents else np.outer(mask, [False, True, False]).ravel()
            state, ts = env.reset_where(state, ts, lanes)
            for index in np.flatnonzero(mask):
                games[index].open()
        compare(ts, games)
        assert jax.tree.map(jax.typeof, (state, ts)) == jax.tree.map(jax.typeof, first)

    if "Monitor" in names:
        episodes = [row for game in games for row in (game.parts if is_under else game.games)]
        means, stats = jax.tree.map(np.mean, stacked(episodes)), jv.Monitor.stats(state)
        assert stats["count"] == len(episodes)
        assert_same((stats["mean_return"], stats["mean_length"]), means, "The means")


def _alone(truncated, terminated):
    """Who terminates just as time runs out may have both flags, and termination counts."""
    return truncated & ~terminated


def _compare_dicts(ts, games):
    expected, info = stacked([game.now for game in games]), dict(ts.info)
    info["agent_truncated"] = jax.tree.map(
        _alone, info["agent_truncated"], info["agent_terminated"]
    )
    for name in expected.keys() - {"acted", "entered"}:
        holder = ts.obs_info if name == "alive" else info if "agent" in name else vars(ts)
        assert_same(holder[name], expected[name], name)


def _compare_lanes(ts, games):
    def lane(game, name):
        now, acted = game.now, game.now["acted"][name]
        # An agent that joins as the game ends never gets its lane.
        has_played = game.lengths[name] or now["alive"][name]
        return {
            "obs": now["obs"][name] * bool(has_played),
            "final_obs": now["final_obs"][name] * acted,
            "reward": now["reward"][name] * acted,
            "terminated": now["agent_terminated"][name] and acted,
            "truncated": now["agent_truncated"][name] and acted,
            "valid": acted,
            "first": now["entered"][name],
            "alive": now["alive"][name],
        }

    actual = vars(ts) | {"alive": ts.obs_info["alive"]}
    actual["truncated"] = _alone(ts.truncated, ts.terminated)
    actual["final_obs"] = jv.select(ts.valid, ts.final_obs, jnp.zeros_like(ts.final_obs))
    for name, column in stacked([lane(game, name) for game in games for name in NAMES]).items():
        assert_same(actual[name], column, name)
