"""`to_sb3`, under Stable-Baselines3's own wrappers and algorithms."""

from functools import partial

import gymnasium
import host_envs
import host_games
import numpy as np
import pytest
import sb3_ppo
from gymnasium.utils.env_checker import data_equivalence
from kit import build
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

import jaxvec as jv

GO = np.zeros(2, int)


class Idle:
    def predict(self, obs, **_):
        return np.zeros(len(obs), int), None


def test_ppo_learns_cartpole():
    assert sb3_ppo.main() >= 475


def test_the_ends_of_episodes(backend):
    env = jv.to_sb3(jv.TimeLimit(build(backend, num_envs=2), 3))
    assert isinstance(env, VecEnv)
    env.reset()
    steps = [env.step(GO) for _ in range(3)]
    assert [step[0].tolist() for step in steps] == [[1, 1], [2, 2], [0, 0]]
    _, rewards, dones, infos = steps[-1]
    assert (rewards.tolist(), dones.tolist()) == ([1, 1], [True, True])
    assert infos == [{"t": 3, "terminal_observation": 3, "TimeLimit.truncated": False}] * 2
    assert infos[0] is not infos[1] and env.reset_infos == [{"t": 0}] * 2

    env.set_attr("length", 10, indices=1)
    assert (env.get_attr("length"), env.get_attr("length", [1])) == ([3, 10], [10])
    infos = [env.step(GO) for _ in range(3)][-1][3]
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True]
    assert env.has_attr("length") and not env.has_attr("width")
    with pytest.raises(AttributeError, match="width"):
        env.get_attr("width")
    with pytest.raises(RuntimeError, match="nothing to wait for"):
        env.step_wait()
    env.close()
    with pytest.raises(jv.ClosedError):
        env.step(GO)


def test_under_sb3s_wrappers_it_equals_dummy_vec_env():
    make = partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)
    envs = [jv.to_sb3(jv.from_gym(make, 2, workers=0)), DummyVecEnv([make] * 2)]
    envs = [VecFrameStack(VecNormalize(env), 3) for env in envs]
    for env in envs:
        env.seed(3)
        env.set_options([{"low": -0.1, "high": 0.0}, {}])
    assert data_equivalence(*(env.reset() for env in envs), exact=True)
    for action in np.random.default_rng(0).integers(2, size=(40, 2)):
        assert data_equivalence(*(env.step(action) for env in envs), exact=True)


def test_evaluation_reports_the_monitors_returns():
    scaled = jv.TransformReward(jv.Monitor(build("pure", num_envs=2, length=5)), lambda r: r * 0.1)
    env = jv.to_sb3(scaled)
    assert evaluate_policy(Idle(), env, 4, return_episode_rewards=True) == ([5] * 4, [5] * 4)
    np.testing.assert_allclose(env.step(GO)[1], 0.1)


def test_host_envs_are_reached_by_lane():
    with pytest.raises(RuntimeError, match="Call reset"):
        jv.to_sb3(build("pure", num_envs=2)).step(GO)
    env = jv.to_sb3(jv.from_gym([host_envs.Faulty] * 2, workers=2))
    assert env.env_method("pid", indices=[1, 0]) == env.env_method("pid")[::-1]
    assert env.env_is_wrapped(Monitor) == env.env_method("has_jax") == [False] * 2
    env.close()
    mixed = [host_envs.Counter, lambda: Monitor(host_envs.Counter())]
    assert jv.to_sb3(jv.from_gym(mixed, workers=0)).env_is_wrapped(Monitor) == [False, True]


def test_render():
    env = jv.to_sb3(jv.make("Pendulum-v1", 4))
    env.reset()
    assert env.render().shape == (320, 480, 3)


def test_agents_that_come_and_go_are_lanes():
    games = jv.from_pettingzoo(host_games.Relay, 2, workers=0)
    env = jv.to_sb3(jv.AgentsAsLanes(jv.Monitor(games)))
    env.set_options([{"level": lane // 3} for lane in range(6)])
    env.reset()
    assert [calls[0][1] for calls in games.get_attr("calls")] == [{"level": 0}, {"level": 1}]
    dones = [env.step(np.zeros((6, 1)))[2][:3].tolist() for _ in range(6)]
    assert np.argwhere(dones).tolist() == [[1, 1], [3, 2], [5, 0]]
    assert env.reset_infos[1]["alive"] and not any(env.env_is_wrapped(Monitor))
