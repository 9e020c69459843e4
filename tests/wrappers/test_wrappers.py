"""What the contract suite's one setting of each wrapper does not show."""

import chex
import gymnasium
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from kit import Counter, build, play, scan

import jaxvec as jv


def mirror(space, lanes=1):
    class Mirror(jv.Env):
        observation_space = action_space = space

        def reset(self, key):
            return None, jnp.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype)), {}

        def step(self, key, state, action):
            return None, action, 0.0, False, False, {}

    return jv.vectorize(Mirror(), lanes)


def seen(env, action):
    return np.asarray(env.step(env.reset(0)[0], action)[1].obs)


@pytest.mark.parametrize(
    ("points", "values"),
    [
        ("centers", [-0.75, -0.25, 0.25, 0.75]),
        ("left", [-1, -0.5, 0, 0.5]),
        ("ends", [-1, -1 / 3, 1 / 3, 1]),
    ],
)
def test_action_points(points, values):
    env = jv.DiscretizeAction(mirror(Box(-1, 1, (1,)), 4), 4, points)
    np.testing.assert_allclose(seen(env, np.arange(4))[:, 0], values, atol=1e-7)


def test_the_last_dimension_runs_fastest():
    inner = mirror(Box(-np.inf, np.inf, (2,)), 6)
    settings = {"bins": [2, 3], "points": "left", "low": 0, "high": [2, 3]}
    joint, multi = (jv.DiscretizeAction(inner, **settings, multi=m) for m in (False, True))
    assert (joint.single_action_space, multi.single_action_space) == (
        Discrete(6),
        MultiDiscrete([2, 3]),
    )
    cells = [[a, b] for a in range(2) for b in range(3)]
    np.testing.assert_allclose(
        [seen(joint, np.arange(6)), seen(multi, cells)], [cells] * 2, atol=1e-6
    )


def test_a_billion_actions_need_no_table():
    env = jv.DiscretizeAction(mirror(Box(0, 1, (3, 3))), 10, "left")
    np.testing.assert_allclose(seen(env, [123456789]).ravel(), np.arange(1, 10) / 10, 1e-6)


def test_observations_on_edges_and_outside():
    values = [-np.inf, -3, 0, 0.999, 1, 6, 6.999, 7, 1e30]
    env = jv.DiscretizeObservation(mirror(Box(-np.inf, np.inf, ()), len(values)), 7, 0, 7)
    assert seen(env, values).tolist() == [0, 0, 0, 0, 1, 6, 6, 6, 6]
    for bins in (41, 49, 255):
        env = jv.DiscretizeObservation(mirror(Box(0, bins, (), np.uint8), bins), bins)
        assert seen(env, np.arange(bins)).tolist() == list(range(bins))


NESTED = {
    "FlattenObservation": (jv.FlattenObservation, gymnasium.wrappers.FlattenObservation),
    "TimeAwareObservation": (jv.TimeAwareObservation, gymnasium.wrappers.TimeAwareObservation),
    "FrameStack": (
        lambda env: jv.FrameStack(env, 2),
        lambda env: gymnasium.wrappers.FrameStackObservation(env, 2),
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_observations_match_gymnasiums(backend, name):
    wrap, wrap_theirs = NESTED[name]
    env = wrap(jv.TimeLimit(build(backend, "Mirror"), 9))
    theirs = wrap_theirs(gymnasium.wrappers.TimeLimit(host_envs.Mirror(), 9))
    action = jax.device_get(env.sample_action(0))
    _, ts = env.step(env.reset(0)[0], action)
    theirs.reset()
    expected = theirs.step(jax.tree.map(lambda x: x[0], action))[0]
    chex.assert_trees_all_equal(jax.tree.map(lambda x: x[0], jax.device_get(ts.obs)), expected)
    assert env.single_observation_space.contains(
        jax.tree.map(lambda x: x[0], jax.device_get(ts.obs))
    )


def test_action_wrappers_change_only_the_real_boxes_of_a_nested_space(backend):
    inner = build(backend, "Mirror")
    action = inner.sample_action(0)
    for env, given, expected in [
        (jv.ClipAction(inner), [[5.0, -0.5]], [[1, -0.5]]),
        (jv.RescaleAction(inner, 0, 10), [[10.0, 2.5]], [[1, -0.5]]),
        (jv.DiscretizeAction(inner, 2), [2], [[0.5, -0.5]]),
    ]:
        obs = env.step(env.reset(0)[0], action | {"x": given})[1].obs
        chex.assert_trees_all_close(obs, action | {"x": np.array(expected)})


def test_actions_stick_at_the_given_rate():
    env = jv.StickyAction(mirror(Discrete(100), 1000), 0.25)
    actions = np.broadcast_to(np.arange(1, 41, dtype=np.int32)[:, None], (40, 1000))
    taken = np.asarray(scan(env, env.reset(0)[0], actions)[1].obs)
    stuck = taken != actions
    assert not stuck[0].any()
    assert (taken[1:][stuck[1:]] == taken[:-1][stuck[1:]]).all()
    assert abs(stuck[1:].mean() - 0.25) < 0.01
    assert abs((stuck[1:-1] & stuck[2:]).mean() - 0.25**2) < 0.01


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda e: jv.DiscretizeObservation(jv.make("CartPole-v1"), 3), "pass `low` and `high`"),
        (lambda e: jv.DiscretizeAction(e, 0), "bins must be from 1"),
        (lambda e: jv.DiscretizeAction(e, 2.5), "bins must be a Python int"),
        (lambda e: jv.DiscretizeAction(e, 10**12), "bins must be from 1 to"),
        (lambda e: jv.DiscretizeAction(e, [2, 2]), "one a dimension"),
        (lambda e: jv.DiscretizeAction(e, 1, "ends"), "at least 2"),
        (lambda e: jv.DiscretizeAction(e, 3, low=1, high=0), "must be below"),
        (lambda e: jv.DiscretizeAction(mirror(Box(0, 1, (17,))), 4), "multi=True"),
        (lambda e: jv.DiscretizeAction(jv.make("CartPole-v1"), 3), "needs a Box"),
        (lambda e: jv.ClipAction(jv.make("CartPole-v1")), "needs a Box"),
        (lambda e: jv.RescaleAction(jv.ClipAction(e), 0, 1), "bounded"),
        (lambda e: jv.NormalizeObservation(mirror(Discrete(3))), "needs a Box"),
        (lambda e: jv.NormalizeObservation(e, {"mean": 0, "var": 1, "count": 1}), "do not fit"),
        (lambda e: jv.NormalizeReward(e, stats={"mean": 0}), "mean, var and count"),
        (lambda e: jv.NormalizeReward(e, stats={"mean": 0, "var": -1, "count": 1}), "negative"),
        (lambda e: jv.NormalizeReward(e, gamma=2), "gamma must be from 0 to 1"),
        (lambda e: jv.FrameStack(e, 0), "size must be from 1"),
        (lambda e: jv.ActionRepeat(e, 0), "repeats must be from 1"),
        (lambda e: jv.StickyAction(e, 1), "below 1"),
        (lambda e: jv.ClipReward(e, 1, -1), "low <= high"),
        (lambda e: jv.TransformReward(e, 0.1), "a function"),
        (lambda e: jv.Randomize(e, dict), "takes an Env"),
    ],
)
def test_bad_arguments_fail_at_construction(wrap, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(jv.make("Pendulum-v1"))


def test_randomize_draws_fields_for_each_episode():
    env = jv.Randomize(Counter(), lambda key: {"length": jax.random.randint(key, (), 1, 5)})
    _, ts = play(jv.vectorize(env, 50), 40)
    drawn = np.asarray(ts.info["params"]["length"])
    np.testing.assert_array_equal(ts.done, np.asarray(ts.final_obs) == drawn)
    np.testing.assert_array_equal(ts.obs_info["params"]["length"][:-1], drawn[1:])
    assert all(len(set(column)) > 1 for column in drawn.T) and set(drawn[0]) == {1, 2, 3, 4}


def test_transforms_apply_in_order_and_after_a_time_limit_that_reads_observations(mode):
    class Halving(jv.TimeLimit):
        def on_reset(self, obs, request):
            return super().on_reset(obs / 2, request)

        def on_step(self, memory, ts):
            return super().on_step(memory, ts.replace(obs=ts.obs / 2))

    def shown(limit, *fns):
        env = limit(jv.vectorize(jv.make("CartPole-v1").model, 5, autoreset=mode), 3)
        for fn in fns:
            env = jv.TransformObservation(env, fn)
        ts = play(env, 8)[1]
        return np.array([ts.obs, ts.final_obs])

    for limit in (jv.TimeLimit, Halving):
        found = shown(limit, lambda obs: obs + 1, jnp.square)
        np.testing.assert_allclose(found, (shown(limit) + 1) ** 2, 1e-5)
