import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from kit import build, play

import jaxvec as jv


class Source(jv.Env):
    """Shows and pays `mean + deviation * noise`."""

    mean: float = 0.0
    deviation: float = 0.0
    observation_space = Box(-np.inf, np.inf, ())
    action_space = Discrete(2)

    def reset(self, key):
        return None, self.step(key, None, 0)[1], {}

    def step(self, key, state, action):
        value = self.mean + self.deviation * jax.random.normal(key)
        return None, value, value, False, False, {}


def test_each_observation_counts_once(backend, mode):
    raw = build(backend, num_envs=2, autoreset=mode)
    _, ts = play(raw, 7)
    seen = np.concatenate([[0, 0], ts.final_obs[ts.valid], ts.obs[ts.first]])
    state, scaled = play(jv.NormalizeObservation(raw), 7)
    stats = jv.NormalizeObservation.stats(state)
    np.testing.assert_allclose([stats["mean"], stats["var"]], [seen.mean(), seen.var()], 1e-6)
    assert stats["count"] == len(seen)
    np.testing.assert_allclose(scaled.obs[-1], (ts.obs[-1] - seen.mean()) / seen.std(), 1e-5)
    np.testing.assert_array_equal(scaled.obs[~ts.first], scaled.final_obs[~ts.first])


def test_only_valid_steps_count_toward_rewards(backend, mode):
    state, ts = play(jv.NormalizeReward(build(backend, length=2, autoreset=mode), gamma=1), 8)
    stats = jv.NormalizeReward.stats(state)
    np.testing.assert_allclose([stats["count"], stats["mean"]], [ts.valid.sum(), 1.5], 1e-3)


@pytest.mark.optimized
@pytest.mark.slow
def test_a_hundred_million_samples_far_from_zero():
    raw = jv.vectorize(Source(1000.0, 1.0), 1000)
    env = jv.NormalizeReward(jv.NormalizeObservation(raw), gamma=0)
    action = jnp.zeros(1000, int)

    @jax.jit
    def run(state, raw_state):
        def step(states, _):
            raw_state, ts = raw.step(states[1], action)
            return (env.step(states[0], action)[0], raw_state), ts.obs

        return jax.lax.scan(step, (state, raw_state), length=2000)

    states, moments = (env.reset(0)[0], raw.reset(0)[0]), []
    for _ in range(50):
        states, values = run(*states)
        values = np.asarray(values, float) - 1000
        moments.append([values.mean(), np.mean(values**2)])
    offset, square = np.mean(moments, 0)
    for wrapper in (jv.NormalizeObservation, jv.NormalizeReward):
        stats = wrapper.stats(states[0])
        assert abs(float(stats["mean"]) - 1000 - offset) < 1e-3
        assert abs(float(stats["var"]) - (square - offset**2)) < 1e-3
        assert abs(float(stats["count"]) - 1e8) <= 1008


@pytest.mark.optimized
@pytest.mark.parametrize("count", [0, 2**31, 10**12])
def test_a_large_count_neither_wraps_nor_stalls(count):
    def run(mean):
        stats = {"mean": mean, "var": 1.0, "count": count}
        env = jv.NormalizeObservation(jv.vectorize(Source(), 2), stats)
        return jv.NormalizeObservation.stats(play(env, 10**5 - 1, fields={"mean": [0, 2]})[0])

    steady = run(1.0)
    np.testing.assert_allclose(
        [steady["mean"], steady["var"], steady["count"]], [1, 1, count + 2e5], 1e-6
    )
    exact = (count * -1 + 2e5) / (count + 2e5)
    assert abs(float(run(-1.0)["mean"]) - exact) < 1e-7


@pytest.mark.optimized
def test_saved_statistics_give_the_same_values_in_a_new_process(tmp_path):
    env = jv.NormalizeObservation(jv.make("CartPole-v1", 4))
    state, _ = play(env, 50)
    np.savez(tmp_path / "stats.npz", **jv.NormalizeObservation.stats(state))
    code = """
import numpy as np, jaxvec as jv
env = jv.NormalizeObservation(jv.make("CartPole-v1", 4), np.load("stats.npz"), frozen=True)
np.save("obs.npy", env.reset(5)[1].obs)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(
        np.load(tmp_path / "obs.npy"), env.frozen().reset(5, state=state)[1].obs, 1e-6
    )


def test_statistics_in_the_first_format_load():
    stored = {"mean": np.float32(1), "var": np.float32(4), "count": np.float32(10)}
    _, ts = play(
        jv.NormalizeReward(jv.NormalizeObservation(build("pure"), stored, True), 0.9, stored, True),
        2,
    )
    assert (ts.obs[:, 0].tolist(), ts.reward[:, 0].tolist()) == ([0, 0.5], [0.5, 0.5])


def test_a_frozen_stack_changes_no_statistic(backend):
    env = jv.NormalizeReward(jv.NormalizeObservation(build(backend, num_envs=2)))

    def statistics(state):
        return jv.NormalizeReward.stats(state), jv.NormalizeObservation.stats(state)

    trained, _ = play(env, 5)
    state, _ = play(env.frozen(), 9, state=trained)
    chex.assert_trees_all_equal(statistics(state), statistics(trained))
    assert jv.NormalizeReward.stats(env.step(state, [0, 0])[0])["count"] > 11


def test_only_the_boxes_of_a_nested_space_are_normalized(backend, tmp_path):
    raw = build(backend, "Mirror", 64)
    env, action = jv.NormalizeObservation(raw), raw.sample_action(0)
    state, ts = env.step(env.reset(0)[0], action)
    chex.assert_trees_all_equal((ts.obs["a"], ts.obs["m"]), (action["a"], action["m"]))
    assert ts.obs["z"].dtype == np.float32 and abs(ts.obs["z"]).max() < 6
    np.savez(tmp_path / "stats.npz", **jv.NormalizeObservation.stats(state))
    loaded = jv.NormalizeObservation(raw, np.load(tmp_path / "stats.npz", allow_pickle=True), True)
    chex.assert_trees_all_close(loaded.step(loaded.reset(0)[0], action)[1].obs, ts.obs, atol=1e-6)
