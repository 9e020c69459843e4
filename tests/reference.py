"""A plain Python model of a stack: Gymnasium's wrappers on one env a lane, and an autoreset."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import host_envs
import jax
import numpy as np
from gymnasium import wrappers as gw
from gymnasium.spaces import Box
from kit import Echo

import jaxvec as jv
from jaxvec.backends.pure import PureEnv
from jaxvec.support.layout import map_space

LENGTHS = [1, 3, 5]
STEP = None
SCRIPT = [STEP] * 4 + [[True, False, True]] + [STEP] * 6 + [[False, True, False]] + [STEP] * 3


def added(total, reward):
    return reward if total is None else jax.tree.map(np.add, total, reward)


def each_part(fn):
    return partial(jax.tree.map, fn)


class Repeat(gymnasium.Wrapper):
    def step(self, action):
        total = None
        for _ in range(3):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total = added(total, reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


class Tally(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.episode = None
        return self.env.reset(**arguments)

    def step(self, action):
        *results, info = self.env.step(action)
        self.episode = added(self.episode, (results[1], 1))
        return *results, info | {"episode": self.episode}


def filled(space, value):
    return map_space(lambda leaf, _: np.full(leaf.shape, value), space)


def frozen_stats(space):
    return {"mean": filled(space, 0.5), "var": filled(space, 4.0), "count": 10}


def unbounded(space):
    return Box(-np.inf, np.inf, space.shape)


def obs_is_box(env):
    return isinstance(env.single_observation_space, Box)


def action_is_box(env):
    return isinstance(env.single_action_space, Box)


def action_is_bounded(env):
    return action_is_box(env) and env.single_action_space.is_bounded()


def obs_is_small(env):
    space = env.single_observation_space
    return obs_is_box(env) and space.is_bounded() and space.shape == (2,)


def with_clock(env):
    return gw.TimeAwareObservation(gw.TimeLimit(env, 10**6))


class Pair(NamedTuple):
    ours: Callable
    theirs: Callable
    suits: Callable = lambda env: True


def clock_pair():
    def theirs(env):
        inner = gw.FlattenObservation(env)
        inner.unwrapped.spec = gymnasium.envs.registration.EnvSpec("Echo", "none:none")
        return with_clock(inner)

    return Pair(jv.TimeAwareObservation, theirs)


WRAPPERS = {
    "Wrapper": Pair(jv.Wrapper, gymnasium.Wrapper),
    "TimeLimit": Pair(lambda e: jv.TimeLimit(e, 3), lambda e: gw.TimeLimit(e, 3)),
    "Monitor": Pair(lambda e: jv.Monitor(e, history=2), Tally),
    "DiscretizeAction": Pair(
        lambda e: jv.DiscretizeAction(e, 4), lambda e: gw.DiscretizeAction(e, 4), action_is_bounded
    ),
    "DiscretizeObservation": Pair(
        lambda e: jv.DiscretizeObservation(e, 7),
        lambda e: gw.DiscretizeObservation(e, 7),
        obs_is_small,
    ),
    "NormalizeObservation": Pair(
        lambda e: jv.NormalizeObservation(e, frozen_stats(e.single_observation_space), True),
        lambda e: gw.TransformObservation(
            e, lambda x: (x - 0.5) / 2, unbounded(e.observation_space)
        ),
        obs_is_box,
    ),
    "NormalizeReward": Pair(
        lambda e: jv.NormalizeReward(e, stats=frozen_stats(e.single_reward_space), frozen=True),
        lambda e: gw.TransformReward(e, each_part(lambda r: r / 2)),
    ),
    "FrameStack": Pair(lambda e: jv.FrameStack(e, 3), lambda e: gw.FrameStackObservation(e, 3)),
    "ActionRepeat": Pair(lambda e: jv.ActionRepeat(e, 3), Repeat),
    "ClipAction": Pair(jv.ClipAction, gw.ClipAction, action_is_box),
    "RescaleAction": Pair(
        lambda e: jv.RescaleAction(e, 0, 4),
        lambda e: gw.RescaleAction(e, np.float32(0), np.float32(4)),
        action_is_bounded,
    ),
    # So near to 1 that every action after an episode's first sticks.
    "StickyAction": Pair(
        lambda e: jv.StickyAction(e, 1 - 1e-7), lambda e: gw.StickyAction(e, 1 - 1e-7)
    ),
    "ClipReward": Pair(
        lambda e: jv.ClipReward(e, 0.5, 2.5),
        lambda e: gw.TransformReward(e, each_part(lambda r: np.clip(r, 0.5, 2.5))),
    ),
    "FlattenObservation": Pair(jv.FlattenObservation, gw.FlattenObservation),
    "TimeAwareObservation": clock_pair(),
    "TransformObservation": Pair(
        lambda e: jv.TransformObservation(e, lambda x: -x, unbounded(e.single_observation_space)),
        lambda e: gw.TransformObservation(e, lambda x: -x, unbounded(e.observation_space)),
        obs_is_box,
    ),
    "TransformAction": Pair(
        lambda e: jv.TransformAction(e, lambda a: a / 2, e.single_action_space),
        lambda e: gw.TransformAction(e, lambda a: a / 2, e.action_space),
        action_is_box,
    ),
    "TransformReward": Pair(
        lambda e: jv.TransformReward(e, each_part(lambda r: r / 10)),
        lambda e: gw.TransformReward(e, each_part(lambda r: r / 10)),
    ),
}


class Lane:
    """What one lane's `TimeStep` must hold."""

    def __init__(self, env, mode):
        self.env, self.mode, self.episodes = env, mode, []
        self.nothing = {"terminated": False, "truncated": False, "valid": False}
        self.nothing["reward"] = filled(env.unwrapped.reward_space, 0)
        self.open()

    def open(self):
        obs, info = self.env.reset()
        self.over = False
        self.now = {"obs": obs, "final_obs": obs, "first": True, "t": info["t"]}
        self.now |= self.nothing

    def step(self, action):
        if self.over and self.mode == "next_step":
            self.open()
        elif self.over:
            self.now |= self.nothing
        else:
            obs, reward, terminated, truncated, info = self.env.step(action)
            self.over = terminated or truncated
            if self.over and "episode" in info:
                self.episodes.append(info["episode"])
            result = {"final_obs": obs, "reward": reward, "valid": True}
            result |= {"terminated": terminated, "truncated": truncated}
            self.now = {"obs": obs, "first": False, "t": info["t"]}
            if self.over and self.mode == "same_step":
                self.open()
            self.now |= result


def make_echoes(backend, mode, lengths, parts=None):
    if backend == "pure":
        return jv.vectorize(Echo(parts=parts), len(lengths), autoreset=mode)
    factories = [partial(host_envs.Echo, length, parts) for length in lengths]
    workers = 2 if backend == "pool" else 0
    return jv.from_gym(factories, workers=workers, info_keys="t", autoreset=mode)


def check_against_model(env, names, lengths, script, parts=None):
    """Run `script`, in which None is a step and a list is a `reset_where` mask, on both sides."""
    models, mode = [host_envs.Echo(length, parts) for length in lengths], env.autoreset
    arguments = {"fields": {"length": lengths}} if isinstance(env, PureEnv) else {}
    for pair in (WRAPPERS[name] for name in names):
        if pair.suits(env):
            env, models = pair.ours(env), [pair.theirs(model) for model in models]
    assert env.single_observation_space.shape == models[0].observation_space.shape
    assert env.single_action_space == models[0].action_space
    lanes = [Lane(model, mode) for model in models]
    env.action_space.seed(0)

    state, ts = first = env.reset(0, **arguments)
    _compare(ts, lanes)
    for mask in script:
        if mask is None:
            action = env.action_space.sample()
            state, ts = env.step(state, action)
            for model, own in zip(lanes, action, strict=True):
                model.step(own)
        else:
            mask = np.resize(mask, len(lanes))
            state, ts = env.reset_where(state, ts, mask)
            for index in np.flatnonzero(mask):
                lanes[index].open()
        _compare(ts, lanes)
        assert jax.tree.map(jax.typeof, (state, ts)) == jax.tree.map(jax.typeof, first)
        if "Monitor" in names:
            np.testing.assert_array_equal(ts.info["_episode"], ts.done)

    assert all(np.asarray(leaf).dtype.kind in "biuf" for leaf in jax.tree.leaves(state))
    episodes = [episode for model in lanes for episode in model.episodes]
    if "Monitor" in names:
        stats = jv.Monitor.stats(state)
        assert stats["count"] == len(episodes)
        rows = episodes or [(filled(env.single_reward_space, np.nan), np.nan)]
        means = jax.tree.map(lambda column: column.mean(0), stacked(rows))
        assert_same((stats["mean_return"], stats["mean_length"]), means, "The means")


def stacked(rows):
    return jax.tree.map(lambda *column: np.array(column, float), *rows)


def assert_same(actual, expected, name):
    def compare(ours, theirs):
        np.testing.assert_allclose(
            np.asarray(ours, float), theirs, 1e-5, 1e-5, err_msg=name, strict=True
        )

    jax.tree.map(compare, actual, expected)


def _compare(ts, lanes):
    for name in lanes[0].now:
        actual = ts.obs_info["t"] if name == "t" else getattr(ts, name)
        assert_same(actual, stacked([model.now[name] for model in lanes]), name)
