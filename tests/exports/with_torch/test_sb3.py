"""Agreement with Stable-Baselines3."""

import numpy as np
from host_envs import Echo
from kit import build, play, scan
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import jaxvec as jv


def test_the_log_loads_in_sb3(tmp_path):
    for length in (2, 3):
        play(jv.Monitor(build("pure", length=length), log_dir=tmp_path / "new" / "run"), 6)
    table = load_results(tmp_path / "new" / "run")
    assert table["r"].tolist() == table["l"].tolist() == [2, 2, 2, 3, 3]
    assert table["t"].is_monotonic_increasing


def test_rewards_are_scaled_as_sb3_scales_them(backend):
    theirs = VecNormalize(DummyVecEnv([Echo] * 2), norm_obs=False, clip_reward=np.inf, gamma=0.9)
    theirs.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2, 1)).astype(np.float32)
    env = jv.NormalizeReward(build(backend, "Echo", 2), gamma=0.9)
    _, ts = scan(env, env.reset(0)[0], actions)
    np.testing.assert_allclose(ts.reward, [theirs.step(action)[1] for action in actions], 1e-4)
