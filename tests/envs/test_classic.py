"""The classic control envs against Gymnasium's."""

import math

import gymnasium
import jax
import numpy as np
import pytest
from scipy import stats

import jaxvec as jv
from jaxvec.compiler import tuned

pytestmark = pytest.mark.optimized

STATES = 10_000
RANGES = {
    "CartPole-v1": [(-2.6, 2.6), (-4, 4), (-0.25, 0.25), (-4, 4)],
    "Pendulum-v1": [(-85, 85), (-8, 8)],
    "Acrobot-v1": [(-math.pi, math.pi)] * 2
    + [(-4 * math.pi, 4 * math.pi), (-9 * math.pi, 9 * math.pi)],
    "MountainCar-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "MountainCarContinuous-v0": [(-1.2, 0.6), (-0.07, 0.07)],
}


def one_step(id, count=STATES, **fields):
    """Return `state, obs, reward, terminated` from the same states, ours and Gymnasium's."""
    rng = np.random.default_rng(0)
    low, high = np.transpose(RANGES[id])
    # A twentieth of the values sit on each bound: at a wall, or at top speed.
    starts = np.clip(
        rng.uniform(low - (high - low) / 18, high + (high - low) / 18, (count, len(low))), low, high
    )
    starts = starts.astype(np.float32).astype(float)
    theirs = gymnasium.make(id).unwrapped
    vars(theirs).update(fields)
    if "masspole" in fields:
        theirs.total_mass = theirs.masscart + theirs.masspole
        theirs.polemass_length = theirs.masspole * theirs.length
    space = theirs.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        actions = rng.integers(space.n, size=count, dtype=np.int32)
    else:
        actions = rng.uniform(1.5 * space.low, 1.5 * space.high, (count, 1)).astype(np.float32)
    rows = []
    for start, action in zip(starts, actions, strict=True):
        theirs.state, theirs.steps_beyond_terminated = start.copy(), None
        obs, reward, terminated, *_ = theirs.step(action.astype(float) if action.ndim else action)
        rows.append((np.array(theirs.state, float), obs, reward, terminated))

    model = jv.make(id, **fields).model
    step = jax.jit(tuned(jax.vmap(model.step, (None, 0, 0))))
    state, obs, reward, terminated, *_ = step(jax.random.key(0), model.state_from(starts), actions)
    ours = (np.stack(state, -1), obs, reward, terminated)
    return list(map(np.asarray, ours)), [np.array(column) for column in zip(*rows, strict=True)]


def errors(id, ours, theirs):
    """Return each state's largest error in the next state, the observation or the reward."""
    state = ours[0] - theirs[0]
    if id == "Acrobot-v1":
        state[:, :2] = (state[:, :2] + math.pi) % math.tau - math.pi
    return np.abs(np.column_stack([state, ours[1] - theirs[1], ours[2] - theirs[2]]))


@pytest.mark.parametrize("id", RANGES)
def test_one_step_agrees_in_float32(id):
    ours, theirs = one_step(id)
    worst = errors(id, ours, theirs).max(1)
    np.testing.assert_array_equal(ours[3], theirs[3])
    assert id == "Pendulum-v1" or 0 < theirs[3].mean() < 1
    if id == "Acrobot-v1":
        assert np.mean(worst <= 1e-4) >= 0.99
    assert worst.max() <= (2e-2 if id == "Acrobot-v1" else 1e-4)


@pytest.mark.parametrize("id", RANGES)
def test_one_step_agrees_in_float64(id, x64):
    ours, theirs = one_step(id)
    assert ours[0].dtype == np.float64
    assert np.abs(ours[0] - theirs[0]).max() <= 1e-7
    assert np.abs(ours[2] - theirs[2]).max() <= 1e-7
    np.testing.assert_array_equal(ours[3], theirs[3])
    env = jv.Monitor(jv.make(id, 16))
    _, ts = env.step(env.reset(0)[0], env.sample_action(0))
    assert (ts.obs.dtype, ts.reward.dtype) == (np.float32, np.float64)


@pytest.mark.parametrize(
    ("id", "fields"),
    [
        ("CartPole-v1", {"masspole": 0.7, "length": 0.9}),
        ("CartPole-v1", {"kinematics_integrator": "semi-implicit euler"}),
        ("Pendulum-v1", {"g": 3.0, "m": 2.0, "l": 0.7}),
        ("Acrobot-v1", {"book_or_nips": "nips", "LINK_MASS_2": 1.3, "LINK_LENGTH_1": 1.2}),
        ("MountainCar-v0", {"goal_velocity": 0.03, "gravity": 0.001}),
        ("MountainCarContinuous-v0", {"power": 0.01}),
    ],
)
def test_fields_act_as_gymnasiums_attributes(id, fields, x64):
    ours, theirs = one_step(id, 500, **fields)
    assert errors(id, ours, theirs).max() <= 2e-6
    np.testing.assert_array_equal(ours[3], theirs[3])


def test_the_left_wall_stops_the_car():
    model = jv.envs.MountainCarContinuous()
    state = model.step(jax.random.key(0), model.state_from([-1.19, -0.05]), np.array([-1.0]))[0]
    assert (state.position, state.velocity) == (np.float32(-1.2), 0)


@pytest.mark.parametrize("id", RANGES)
def test_spaces_limit_and_start_are_gymnasiums(id):
    env, theirs = jv.make(id, 2000, max_episode_steps=1), gymnasium.make(id)
    assert env.single_observation_space == theirs.observation_space
    assert env.single_action_space == theirs.action_space
    assert jv.make(id).max_episode_steps == theirs.spec.max_episode_steps
    theirs.reset(seed=0)
    expected = np.array([theirs.reset()[0] for _ in range(2000)])
    state, first = env.reset(0)
    _, after_autoreset = env.step(state, env.sample_action(0))
    for starts in (first.obs, after_autoreset.obs):
        assert env.observation_space.contains(np.asarray(starts))
        assert stats.ks_2samp(np.asarray(starts), expected).pvalue.min() > 1e-3
