"""PettingZoo envs for tests. Workers import this module, so it must not import JAX."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from host_envs import Echo
from pettingzoo import ParallelEnv

# Out of order, because JAX sorts a dict's keys.
NAMES = ("b", "a", "c")
A_TERMINATES, C_JOINS, C_IS_TRUNCATED = 2, 2, 4


class Relay(ParallelEnv):
    """b plays the whole game, a leaves early, and c joins late and leaves again.

    Each agent sees the time and its own action, and is paid their sum and its place in NAMES.
    """

    possible_agents = NAMES

    def __init__(self, length=6):
        self.length, self.calls = length, []

    def observation_space(self, agent):
        return Echo.observation_space

    def action_space(self, agent):
        return Echo.action_space

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["b", "a"]
        self.calls.append((seed, options))
        return {name: self.observe(0.25) for name in self.agents}, {"b": {}, "a": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        moves = {name: float(action[0]) for name, action in actions.items()}
        obs = {name: self.observe(move) for name, move in moves.items()}
        rewards = {name: self.t + move + NAMES.index(name) for name, move in moves.items()}
        cut = {name: name == "c" and self.t == C_IS_TRUNCATED for name in moves}
        is_last = self.t >= self.length
        ended = {
            x: (is_last and not cut[x]) or (x == "a" and self.t == A_TERMINATES) for x in moves
        }
        self.agents = [name for name in moves if not (ended[name] or cut[name])]
        if self.t == C_JOINS and not is_last:
            self.agents.append("c")
            obs["c"] = self.observe(0.25)
        return obs, rewards, ended, cut, {"a": {"lap": self.t}} if "a" in moves else {}

    def observe(self, move):
        return np.array([self.t + 0.25, move], np.float32)


class Picky(ParallelEnv):
    """Only the move that is the time plus the agent's id, modulo 3, is legal."""

    possible_agents = (0, 1)

    def __init__(self, where):
        self.where = where

    def observation_space(self, agent):
        clock = Box(0, 9, ())
        return Dict(observation=clock, action_mask=MultiBinary(3)) if self.where == "obs" else clock

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, [0, 1]
        return self.show()

    def step(self, actions):
        assert all(move == (self.t + agent) % 3 for agent, move in actions.items())
        self.t += 1
        (obs, infos), over = self.show(), dict.fromkeys(self.agents, self.t == 4)
        return obs, dict.fromkeys(self.agents, 1), over, dict.fromkeys(self.agents, False), infos

    def show(self):
        masks = {i: {"action_mask": np.eye(3, dtype=np.int8)[(self.t + i) % 3]} for i in (0, 1)}
        if self.where == "obs":
            return {i: mask | {"observation": self.t} for i, mask in masks.items()}, {}
        return dict.fromkeys(masks, self.t), masks
