"""Exports with `arrays="torch"`."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch_loop
from gymnasium.spaces import Box
from kit import Counter, build

import jaxvec as jv


class Screen(Counter):
    """Its observation is large enough to be handed over, and is also its state."""

    observation_space = Box(0, 255, (200, 200), np.uint8)

    def reset(self, key):
        pixels = jnp.zeros((200, 200), np.uint8)
        return pixels, pixels, {}

    def step(self, key, state, action):
        return state + 1, state + 1, 1.0, state[0, 0] == 2, False, {}


def test_the_training_loop_learns():
    assert torch_loop.main() > 250


def test_to_gym():
    env = jv.to_gym(jv.Monitor(build("pure", "Echo", 2)), "torch")
    env.reset(seed=0)
    action = torch.full((2, 1), 0.5, dtype=torch.bfloat16, requires_grad=True)
    steps = [env.step(action) for _ in range(3)]
    assert [step[0][0, 0].item() for step in steps] == [1.25, 2.25, 0.25]
    *arrays, info = steps[-1]
    assert [x.dtype for x in arrays] == [torch.float32] * 2 + [torch.bool] * 2
    assert torch.equal(info["final_obs"][1], torch.tensor([3.25, 0.5]))
    assert torch.equal(info["episode"]["r"][info["_episode"]], torch.tensor([7.5, 7.5]))


@pytest.mark.parametrize("export", [jv.to_gym, jv.to_baselines])
def test_large_observations_are_shared_and_still_the_callers_own(export):
    env = export(jv.vectorize(Screen(), 2), "torch")
    env.reset(seed=0)
    for count in (1, 2):
        obs = env.step(torch.zeros(2, dtype=int))[0]
        assert (obs == count).all()
        obs.fill_(9)
    if export is jv.to_gym:
        assert obs.data_ptr() == env._driver._stepper.shared[0].unsafe_buffer_pointer()
        obs = env.reset(options={"reset_mask": torch.tensor([True, False])})[0]
        assert obs[:, 0, 0].tolist() == [0, 2]
        obs.fill_(9)
    info = env.step([0, 0])[-1]
    final = info["final_obs"][1] if export is jv.to_gym else info[1]["terminal_observation"]
    assert (final == 3).all() and final.dtype == obs.dtype


def test_to_baselines():
    env = jv.to_baselines(jv.TimeLimit(build("pure", "Mirror", 2), 1), "torch", batched_spaces=True)
    first = env.reset()
    action = env.action_space.sample()
    tensors = jax.tree.map(torch.tensor, action)
    tensors["a"] = (tensors["a"][0][:, None], tensors["a"][1])
    obs, rewards, dones, infos = env.step(tensors)
    final = infos[1]["terminal_observation"]
    assert {x.dtype for x in jax.tree.leaves((first, obs, rewards, final))} == {torch.float32}
    assert rewards.shape == (2, 1) and dones.tolist() == [True, True]
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b[1]), final, action)


def test_tensors_go_to_the_device():
    env = jv.to_baselines(build("pure", num_envs=2), "torch", "meta")
    arrays = env.reset(), *env.step(torch.zeros(2, 1, dtype=int))[:2]
    assert {x.device.type for x in arrays} == {"meta"}


def test_the_code_in_the_manual_runs():
    page = Path(__file__).parents[3] / "docs" / "exports.md"
    exec("\n".join(re.findall(r"```py(?:thon)?\n(.*?)```", page.read_text(), re.DOTALL)), {})
