"""What programs that were written for SB3's own vector envs take for granted."""

from functools import partial

import gymnasium
import host_envs
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiBinary
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import jaxvec as jv

SHORT = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}


def mirrors(space):
    return jv.to_sb3(jv.from_gym(partial(host_envs.Mirror, space), 2, workers=0))


def test_ppo_takes_binary_actions():
    env = mirrors(MultiBinary(3))
    assert PPO("MlpPolicy", env, **SHORT).learn(16).num_timesteps == 16
    with pytest.raises(TypeError, match="nothing is rounded"):
        env.step(np.full((2, 3), 0.5))


def test_a_model_moves_between_gymnasium_and_the_export(tmp_path):
    theirs = gymnasium.make("Hopper-v5")
    ours = jv.to_sb3(jv.Monitor(jv.from_gym("Hopper-v5", workers=0)))
    for source, target in ((theirs, ours), (ours, theirs)):
        PPO("MlpPolicy", source, **SHORT).save(tmp_path / "model")
        assert PPO.load(tmp_path / "model", target).learn(8).num_timesteps == 8


def test_negative_indices_and_a_list_of_dict_actions():
    env = mirrors(Dict(a=Discrete(3), b=MultiBinary(2)))
    env.reset()
    obs, *_ = env.step([{"a": 2, "b": [0, 1]}, {"a": 1, "b": [1, 1]}])
    assert (obs["a"].tolist(), obs["b"].tolist()) == ([2, 1], [[0, 1], [1, 1]])
    env.set_attr("level", 0)
    env.set_attr("level", 5, -1)
    assert env.get_attr("level", [0, -1]) == [0, 5]


def test_maskable_ppo_takes_only_legal_actions():
    env = jv.to_sb3(jv.make("Taxi-v4", 2, max_episode_steps=5))
    model = MaskablePPO("MlpPolicy", env, **SHORT | {"n_steps": 32}, gamma=0).learn(64)
    # A pickup or a drop-off that is not allowed would cost 10.
    assert model.rollout_buffer.rewards.min() == -1
    assert not jv.to_sb3(jv.make("CartPole-v1")).has_attr("action_masks")


def test_torch_actions_may_have_a_first_axis_of_one():
    env = jv.to_baselines(jv.make("Pendulum-v1", 2), "torch")
    env.reset()
    assert env.step(torch.zeros(1, 2, 1))[0].shape == (2, 3)
