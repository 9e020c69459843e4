import csv
import json
from functools import partial

import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kit import Counter, build, play

import jaxvec as jv
from jaxvec.support.sums import Sum
from jaxvec.wrappers.monitor import MonitorState


class Renamed(jv.Wrapper):
    """The counters report their clock as "t", which a monitor keeps for the time."""

    def advance(self, state, action, active):
        state, ts = self.env.advance(state, action, active)
        return state, ts.replace(info={"a,b": ts.info["t"]})


def finished(ts, name):
    return np.asarray(ts.info["episode"][name])[np.asarray(ts.info["_episode"])].tolist()


def read_log(path):
    header, *lines = path.read_text().splitlines()
    assert set(json.loads(header.removeprefix("#"))) == {"t_start", "env_id"}
    return list(csv.DictReader(lines))


def test_lengths_are_exact_in_each_mode(backend, mode):
    state, ts = play(jv.Monitor(build(backend, length=4, autoreset=mode)), 14)
    count = 1 if mode == "disabled" else 3
    assert finished(ts, "l") == finished(ts, "r") == [4] * count
    assert jv.Monitor.stats(state) == {"count": count, "mean_return": 4, "mean_length": 4}


@pytest.mark.parametrize("limit_outside", [False, True])
def test_a_limit_counts_on_either_side(backend, limit_outside):
    env = build(backend, length=100)
    env = (
        jv.TimeLimit(jv.Monitor(env, 3), 4)
        if limit_outside
        else jv.Monitor(jv.TimeLimit(env, 4), 3)
    )
    state, ts = play(env, 13)
    assert finished(ts, "r") == jv.Monitor.stats(state)["returns"].tolist() == [4, 4, 4]


def test_the_monitor_sees_rewards_before_they_are_scaled(backend):
    _, ts = play(jv.TransformReward(jv.Monitor(build(backend, length=5)), lambda r: 0.1 * r), 5)
    assert finished(ts, "r") == [5]
    np.testing.assert_allclose(ts.reward, 0.1)


def test_stats_are_the_outermost_monitors():
    env = jv.Monitor(jv.TransformReward(jv.Monitor(build("pure")), lambda r: 2 * r))
    assert jax.jit(jv.Monitor.stats)(play(env, 3)[0])["mean_return"] == 6
    with pytest.raises(ValueError, match="no Monitor"):
        jv.Monitor.stats(build("pure").reset(0)[0])


@pytest.mark.parametrize("size", [1, 3, 50])
def test_history_is_oldest_first_and_padded(size):
    env = jv.Monitor(jv.vectorize(Counter(), 5), history=size)
    state, ts = play(env, 6, fields={"length": [6, 3, 2, 1, 6]})
    expected, stats = finished(ts, "l")[-size:], jv.Monitor.stats(state)
    padding = size - len(expected)
    np.testing.assert_array_equal(stats["lengths"], expected + [0] * padding)
    np.testing.assert_array_equal(stats["returns"], expected + [np.nan] * padding)


def test_info_keys_are_last_values_and_sum_keys_totals(backend):
    assert finished(play(jv.Monitor(Renamed(build(backend)), info_keys="a,b"), 6)[1], "a,b") == [
        3,
        3,
    ]
    assert finished(play(jv.Monitor(Renamed(build(backend)), sum_keys=["a,b"]), 6)[1], "a,b") == [
        6,
        6,
    ]
    with pytest.raises(ValueError, match=r"needs info\['cost'\]"):
        jv.Monitor(build(backend), info_keys=["cost"]).reset(0)


@pytest.mark.optimized
def test_totals_do_not_stall_after_a_trillion_steps():
    env = jv.Monitor(jv.vectorize(Counter(1), 1))
    state, _ = env.reset(0)
    assert isinstance(state.inner, MonitorState)
    huge = state.replace(inner=state.inner.replace(totals=Sum.of(jnp.full((1, 3), 2.0**40))))
    state, _ = jax.lax.scan(env.step, huge, jnp.zeros((2**17, 1), int))
    assert float(jv.Monitor.stats(state)["count"]) == 2**40 + 2**17


@pytest.mark.optimized
def test_a_long_episodes_return_is_exact():
    env = jv.Monitor(jv.TransformReward(jv.vectorize(Counter(10**6), 1), lambda r: r / 10))
    np.testing.assert_allclose(jv.Monitor.stats(play(env, 10**6)[0])["mean_return"], 1e5, 2e-7)


def test_an_episode_a_life_reports_one_score_a_game(mode):
    class Lives(host_envs.Counter):
        """Three lives of two steps. The learner sees 1 a step; the game scores 10."""

        lives = 0

        def reset(self, **arguments):
            self.lives = self.lives or 3
            return super().reset(**arguments)

        def step(self, action):
            obs, reward, died, truncated, _ = super().step(action)
            self.lives -= died
            return obs, reward, died, truncated, {"score": 10, "game_over": self.lives == 0}

    env = jv.from_gym(
        partial(Lives, 2), 2, workers=0, info_keys=["score", "game_over"], autoreset=mode
    )
    env = jv.Monitor(env, reward_key="score", done_key="game_over")
    result = jv.evaluate(env, lambda key, obs: jnp.zeros(2, int), 0, 4)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([60] * 4, [6] * 4)
    assert jv.Monitor.stats(result.state) == {"count": 4, "mean_return": 60, "mean_length": 6}


def test_the_log_has_each_episode_once(backend, mode, tmp_path):
    env = build(backend, num_envs=3, length=9, autoreset=mode)
    with jv.TimeLimit(jv.Monitor(Renamed(env), info_keys=["a,b"], log_dir=tmp_path), 2) as env:
        _, ts = play(env, 20)
    rows = read_log(tmp_path / "monitor.csv")
    assert list(rows[0]) == ["r", "l", "t", "a,b"]
    assert [(r["r"], r["l"], r["a,b"]) for r in rows] == [("2.0", "2", "2.0")] * int(ts.done.sum())


def test_a_frozen_stack_writes_nothing_and_grad_writes_once(tmp_path):
    env = jv.Monitor(build("pure", "Echo"), log_dir=tmp_path)

    def total(action, step=env.step):
        return jax.lax.scan(step, env.reset(0)[0], jnp.full((6, 1, 1), action))[1].reward.sum()

    jax.vmap(partial(total, step=env.frozen().step))(jnp.ones(2))
    with pytest.raises(ValueError, match="cannot run under vmap"):
        jax.vmap(total)(jnp.ones(2))
    with pytest.raises(NotImplementedError, match="checkpoint"):
        jax.grad(partial(total, step=jax.checkpoint(env.step)))(1.0)
    assert read_log(tmp_path / "monitor.csv") == []
    assert jax.jit(jax.grad(total))(0.5) == 6
    env.close()
    assert [row["r"] for row in read_log(tmp_path / "monitor.csv")] == ["7.5", "7.5"]


def test_no_log_means_no_callback():
    env = jv.Monitor(build("pure"))
    assert "callback" not in jax.jit(env.step).lower(env.reset(0)[0], jnp.zeros(1, int)).as_text()


@pytest.mark.parametrize("name", ["r", "=cmd()", "@x"])
def test_column_names_stay_plain_text(name, tmp_path):
    with pytest.raises(ValueError, match=r"must differ|formula"):
        jv.Monitor(build("pure"), info_keys=[name], log_dir=tmp_path)
    assert not list(tmp_path.iterdir())
