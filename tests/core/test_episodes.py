"""Episode boundaries, value by value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kit import Counter, Dice, build, lane, play

import jaxvec as jv

T, F = True, False
TIMELINES = {
    "same_step": ([1, 0, 1, 0, 1], [1, 2, 1, 2, 1], [1] * 5, [F, T, F, T, F], [F, T, F, T, F]),
    "next_step": (
        [1, 2, 0, 1, 2],
        [1, 2, 0, 1, 2],
        [1, 1, 0, 1, 1],
        [F, T, F, F, T],
        [F, F, T, F, F],
    ),
    "disabled": ([1, 2, 2, 2, 2], [1, 2, 2, 2, 2], [1, 1, 0, 0, 0], [F, T, F, F, F], [F] * 5),
}


def test_timeline(backend, mode):
    _, ts = play(build(backend, length=2, autoreset=mode), 5)
    actual = tuple(map(lane, (ts.obs, ts.final_obs, ts.reward, ts.done, ts.first)))
    assert actual == TIMELINES[mode]
    assert lane(ts.valid) == [reward == 1 for reward in TIMELINES[mode][2]]


@pytest.mark.parametrize(("length", "terminated"), [(10, False), (3, True)])
def test_the_limit_truncates_and_never_terminates(backend, length, terminated):
    _, ts = play(jv.TimeLimit(build(backend, length=length), 3), 3)
    last = [lane(x)[-1] for x in (ts.obs, ts.final_obs, ts.truncated, ts.terminated)]
    assert last == [0, 3, True, terminated]


def test_info_goes_with_final_obs_and_obs_info_with_obs(backend):
    _, ts = play(build(backend, length=2), 3)
    assert (lane(ts.info["t"]), lane(ts.obs_info["t"])) == ([1, 2, 1], [1, 0, 1])


def test_no_frame_crosses_a_boundary(backend):
    _, ts = play(jv.FrameStack(build(backend, length=2), 3), 2)
    assert (lane(ts.final_obs)[1], lane(ts.obs)[1]) == ([0, 1, 2], [0, 0, 0])


def test_no_repeat_crosses_a_boundary(backend):
    _, ts = play(jv.ActionRepeat(build(backend, length=6), 4), 4)
    assert lane(ts.reward) == [4, 2, 4, 2]


def test_each_episode_starts_from_a_fresh_draw():
    starts = [lane(play(jv.vectorize(Dice(), 1), 10)[1].obs) for _ in range(2)]
    assert len(set(starts[0])) == 10
    assert starts[0] == starts[1]


def test_fields_last_across_autoresets_and_reset_where_changes_them():
    env = jv.vectorize(Counter(), 2)
    state, ts = env.reset(0, fields={"length": np.array([1, 2])})
    state, ts = env.reset_where(state, ts, [True, False], fields={"length": [3, 9]})
    _, ts = jax.lax.scan(env.step, state, jnp.zeros((6, 2), int))
    assert (lane(ts.done, 0), lane(ts.done, 1)) == ([F, F, T] * 2, [F, T] * 3)


def test_whole_numbers_in_a_real_field_leave_it_real():
    env = jv.make("Pendulum-v1", 2)
    state, ts = env.reset(0, fields={"g": [9, 10]})
    state, _ = env.reset_where(state, ts, [True, True], 0, fields={"g": [9.5, 9.5]})
    other = jv.make("Pendulum-v1", 2, g=9.5)
    action = np.zeros((2, 1))
    np.testing.assert_allclose(
        env.step(state, action)[1].obs, other.step(other.reset(0)[0], action)[1].obs, 1e-6
    )


def test_reset_keeps_the_statistics_of_a_state(backend):
    env = jv.Monitor(build(backend, length=2))
    state, _ = play(env, 5)
    state, ts = env.reset(1, state=state)
    assert (jv.Monitor.stats(state)["count"], ts.first.tolist(), ts.obs.tolist()) == (2, [T], [0])
    assert jv.Monitor.stats(env.reset(1)[0])["count"] == 0


def test_eager_steps_trace_once():
    traces = []

    class Watched(Counter):
        def step(self, key, state, action):
            traces.append(None)
            return super().step(key, state, action)

    env = jv.Monitor(jv.vectorize(Watched(), 2))
    state, _ = env.step(env.reset(0)[0], [0, 1])
    before = len(traces)
    for action in ([0, 1], np.zeros(2, np.int64), jnp.ones(2, int), np.array([T, F])) * 2:
        state, _ = env.step(state, action)
    assert len(traces) == before
