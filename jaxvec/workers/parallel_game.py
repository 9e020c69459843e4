"""Presents a PettingZoo parallel env as a Gymnasium env whose values are dicts by agent."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from jaxvec.support.doors import way_in
from jaxvec.support.layout import ONE_NUMBER, map_space
from jaxvec.workers.converted import skip_needless_work
from jaxvec.workers.old_spaces import as_space
from jaxvec.workers.runner import LaneSpaces

# The info that holds three rows of flags, with a column an agent: alive, terminated and truncated.
FLAGS = "agent_flags"


class GameInfo(dict[Any, Any]):
    """What may cross into JAX, by name. `by_agent` is the env's own infos."""

    by_agent: Mapping[Any, Any]


class ParallelGame:
    """An agent that is not in the game has zeros."""

    def __init__(self, env: Any) -> None:
        if not getattr(env, "possible_agents", None):
            raise TypeError(
                f"{type(env).__name__} has no `possible_agents`, which a PettingZoo env needs "
                f"here, since arrays have fixed shapes.{way_in(env)}"
            )
        self.env, self.names = env, tuple(env.possible_agents)
        # The infos that cross, and their spaces.
        self.wanted: Mapping[str, Any] = {}
        pays = getattr(env, "reward_space", None)
        readers = env.observation_space, env.action_space, pays if callable(pays) else _one_number
        obs, action, reward = (
            Dict([(x, as_space(read(x))) for x in self.names]) for read in readers
        )
        self.spaces = LaneSpaces(obs, action, reward, self.names)
        self._no_obs, self._no_reward = _zeros(obs), _zeros(reward)
        self._everyone = list(self.names)
        self._all_playing = np.outer([True, False, False], np.ones(len(self.names), bool))

    def reset(self, **arguments: Any) -> tuple[Any, GameInfo]:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"reset must return `observations, infos`, got {reprlib.repr(result)}.")
        obs, infos = result
        skip_needless_work(self.env, obs)
        nobody = [False] * len(self.names)
        alive = self._listed(obs, nobody, nobody)
        return self._filled(obs, self._no_obs), self._info(infos, np.array([alive, nobody, nobody]))

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        acting = {name: actions[name] for name in self.env.agents}
        result = self.env.step(dict(acting))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise TypeError(f"step must return five dicts by agent, got {reprlib.repr(result)}.")
        obs, rewards, terminations, truncations, infos = result
        rewards = self._filled(rewards, self._no_reward)
        has_ends = any(terminations.values()) or any(truncations.values())
        if not has_ends and self.env.agents == self._everyone and obs.keys() == self._no_obs.keys():
            return obs, rewards, False, False, self._info(infos, self._all_playing)

        ended = [bool(terminations.get(name)) for name in self.names]
        cut = [bool(truncations.get(name)) for name in self.names]
        alive = self._listed(obs, ended, cut)
        # Some envs go on reporting the flags of agents that left earlier.
        last = [(a, b) for name, a, b in zip(self.names, ended, cut, strict=True) if name in acting]
        # The game is truncated if it would have gone on for anyone.
        is_over = not any(alive)
        truncated = is_over and any(b for _, b in last)
        terminated = is_over and all(a or not b for a, b in last)
        info = self._info(infos, np.array([alive, ended, cut]))
        return self._filled(obs, self._no_obs), rewards, terminated, truncated, info

    def _listed(self, obs: Mapping[Any, Any], ended: list[bool], cut: list[bool]) -> list[bool]:
        listed = set(self.env.agents)
        if not listed <= self._no_obs.keys():
            raise ValueError(f"The agents {listed - set(self.names)} are not in possible_agents.")
        alive = [
            x in listed and not (a or b) for x, a, b in zip(self.names, ended, cut, strict=True)
        ]
        for name, is_alive in zip(self.names, alive, strict=True):
            if is_alive and name not in obs:
                raise ValueError(f"{name!r} is in env.agents, but has no observation.")
        return alive

    def _filled(self, values: Mapping[Any, Any], blanks: dict[Any, Any]) -> dict[Any, Any]:
        return {k: blank if (x := values.get(k)) is None else x for k, blank in blanks.items()}

    def _info(self, by_agent: Any, flags: np.ndarray) -> GameInfo:
        info = GameInfo()
        info.by_agent = by_agent = by_agent or {}
        own = [by_agent.get(name) or {} for name in self.names]
        for entries in own:
            info.update(entries)  # Names that are not wanted serve to find a misspelt one.
        for name, space in self.wanted.items():
            if name == FLAGS:
                info[name] = flags
            elif name == "world_state":
                info[name] = self.env.state()
            elif name in info:
                reported = [name in entries for entries in own]
                values = {
                    agent: entries.get(name) for agent, entries in zip(self.names, own, strict=True)
                }
                info[name] = self._filled(values, _zeros(space[0])), np.array(reported)
        return info


def _one_number(_: Any) -> Space:
    return ONE_NUMBER


def _zeros(space: Space) -> Any:
    return map_space(lambda leaf, _: np.zeros(leaf.shape, leaf.dtype), space)
