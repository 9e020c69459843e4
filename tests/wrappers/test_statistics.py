"""Statistics of several runs, lent to another batch, kept in files, and fed bad numbers."""

from collections import OrderedDict

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from kit import Counter, Echo, build, play, scan

import jaxvec as jv
from jaxvec.core import sampling

KINDS = jv.Monitor, jv.NormalizeObservation, jv.NormalizeReward


def stack(env, **monitor):
    return jv.NormalizeReward(jv.NormalizeObservation(jv.Monitor(env, **monitor)))


def idle(key, obs):
    return jnp.zeros(len(obs), int)


def runs(seeds, lanes):
    env = stack(jv.make("CartPole-v1", lanes), history=5)

    def train(seed):
        return jv.rollout(env, lambda key, _: env.sample_action(key), *env.reset(seed), seed, 60)[0]

    for _ in range(seeds.ndim):
        train = jax.vmap(train)
    return env, jax.jit(train)(seeds)


@pytest.mark.parametrize(("shape", "lanes"), [((3,), 3), ((2, 3), 4)])
def test_the_statistics_of_several_runs_are_those_of_each(shape, lanes):
    _, states = runs(np.arange(np.prod(shape)).reshape(shape), lanes)
    for kind in KINDS:
        together = kind.stats(states)
        chex.assert_trees_all_equal(together, kind.stats(jax.device_get(states)))
        for run in np.ndindex(shape):
            own, state = jax.tree.map(lambda x, run=run: x[run], (together, states))
            chex.assert_trees_all_close(own, kind.stats(state))
    assert (jv.Monitor.stats(states)["mean_return"] > 9).all()


def test_other_calls_refuse_the_state_of_several_runs():
    env, states = runs(np.arange(3), 3)
    for call in (
        lambda: env.step(states, np.zeros(3, int)),
        lambda: env.reset(0, state=states),
        lambda: env.reset_where(states, env.reset(0)[1], np.ones(3, bool)),
        lambda: env.render(states),
        lambda: jv.evaluate(env, idle, 0, 3, state=states),
    ):
        with pytest.raises(ValueError, match=r"leading axes \(3,\)"):
            call()
    chex.assert_trees_all_equal(env.env_state(states), jax.vmap(env.env_state)(states))


def test_a_policy_never_sees_a_normalizer_with_no_statistics(backend, tmp_path):
    env = jv.NormalizeObservation(build(backend))
    for call in (
        lambda: jv.evaluate(env, idle, 0, 1),
        lambda: jv.record(env, idle, tmp_path / "film.gif", 0, 1),
        lambda: env.frozen().reset(0),
    ):
        with pytest.raises(ValueError, match="no statistics"):
            call()

    def policy(key, carry, ts):
        return carry, ts.reward > 0, None

    env = jv.NormalizeReward(build(backend))
    with pytest.raises(ValueError, match=r"reads ts\.reward"):
        jv.evaluate(env, policy, 0, 1, carry=None)
    assert jv.evaluate(env, policy, 0, 1, carry=None, state=play(env, 4)[0]).returns == 3
    assert jv.evaluate(env, lambda k, c, ts: (c, ts.first, ts.reward), 0, 1, carry=0.0).returns == 3


@pytest.mark.sampled
@pytest.mark.parametrize("lanes", [2, 5, 8])
def test_statistics_are_lent_to_any_number_of_lanes(backend, mode, lanes, tmp_path):
    with stack(build(backend, "Echo", 5), history=7, log_dir=tmp_path) as training:
        trained, _ = play(training, 7)
    env = stack(build(backend, "Echo", lanes, mode), history=3)
    state, ts = env.frozen().reset(0, state=trained)
    for kind in KINDS[1:]:
        chex.assert_trees_all_equal(kind.stats(state), kind.stats(trained))
    monitored = jv.Monitor.stats(state)
    assert (monitored["count"], monitored["returns"].tolist()) == (10, [6] * 3)

    def policy(key, obs):
        return obs[:, :1]

    stats = jv.NormalizeObservation.stats(trained)
    served = jv.NormalizeObservation(build(backend, "Echo", lanes), stats)
    np.testing.assert_allclose(
        *(
            jv.evaluate(e, policy, 0, 4, state=s).returns
            for e, s in [(env, trained), (served, None)]
        )
    )
    raw = np.full((lanes, 2), 0.25)
    np.testing.assert_allclose(ts.obs, jv.NormalizeObservation.apply(stats, raw), 1e-6)


def test_a_loan_resets_a_host_env_once():
    trained, _ = play(stack(build("host", num_envs=3)), 2)
    env = stack(build("host"))
    state, _ = env.reset([7], state=trained)
    assert env.get_attr("calls") == ([("reset", 7, None)],)
    env.step(state, [0])
    with pytest.raises(jv.StaleStateError):
        env.reset(0, state=state)


def test_a_film_uses_the_statistics_of_more_lanes(tmp_path):
    small, large = (stack(jv.make("CartPole-v1", lanes)) for lanes in (1, 6))
    assert jv.record(small, idle, tmp_path / "a.gif", 0, 2, state=play(large, 3)[0]).exists()


def test_a_users_wrapper_lends_what_its_lanes_share():
    class Resets(jv.Wrapper):
        def start(self, request):
            inner, obs, info = self.env.start(request)
            return (inner, 1, jnp.full(self.num_envs, 5)), obs, info

        def advance(self, state, action, active):
            inner, ts = self.env.advance(state[0], action, active)
            return (inner, *state[1:]), ts

        def finish(self, state, done):
            return state

        def restart(self, state, mask, request):
            inner, obs, info = self.env.restart(state[0], mask, request)
            return (inner, state[1] + mask.any().astype(int), state[2]), obs, info

    trained, _ = play(Resets(build("pure", num_envs=3)), 6)
    _, shared, own = Resets(build("pure", num_envs=2)).reset(0, state=trained)[0].inner
    assert (shared, own.tolist()) == (4, [5, 5])


@pytest.mark.parametrize(
    "lend",
    [
        lambda: jv.NormalizeObservation(jv.vectorize(Counter(), 4)).reset(0),
        lambda: stack(jv.vectorize(Echo(), 4)).reset(0),
        lambda: stack(jv.vectorize(Counter(), 4)).reset(0, fields={"length": [1, 2, 3, 4]}),
    ],
    ids=["wrappers", "space", "fields"],
)
def test_a_state_that_does_not_fit_gets_advice_that_keeps_its_statistics(lend):
    with pytest.raises(ValueError, match=r"stats=jv\.NormalizeObservation\.stats\(state\)"):
        jv.evaluate(stack(jv.vectorize(Counter(), 2)), idle, 0, 1, state=lend()[0])


@pytest.mark.sampled
@pytest.mark.parametrize(
    "wrap",
    [
        jv.NormalizeReward,
        lambda env: jv.Monitor(jv.NormalizeReward(env)),
        lambda env: jv.ClipReward(jv.NormalizeReward(jv.NormalizeReward(env)), 0, 0.1),
        lambda env: jv.ActionRepeat(jv.NormalizeReward(env, clip=0.1), 2),
        lambda env: jv.shard(jv.NormalizeReward(env)),
    ],
)
def test_evaluate_never_reports_scaled_returns(backend, wrap):
    env = wrap(build(backend, num_envs=8, length=5))
    state, _ = play(env, 9)
    result = jv.evaluate(env, idle, 0, 9, state=state)
    assert result.returns.tolist() == [5] * 9
    chex.assert_trees_all_equal_structs(result.state, state)


@pytest.mark.optimized
@pytest.mark.sampled
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("step", [1, 2])
def test_one_bad_lane_counts_in_no_statistic(backend, bad, step):
    def run(lanes):
        actions = np.zeros((8, lanes, 1), np.float32)
        actions[step, 2:] = bad
        env = stack(build(backend, "Echo", lanes), history=9)
        return scan(env, env.reset(0)[0], actions)

    state, ts = run(3)
    stats = jv.NormalizeObservation.stats(state)
    seen = np.repeat([0.25, 1.25, 2.25, 3.25], [9, 9, 9, 6]).tolist()
    seen.remove(step + 1.25)
    np.testing.assert_allclose(
        [stats["count"], stats["mean"][0], stats["var"][0]], [32, np.mean(seen), np.var(seen)], 1e-6
    )
    assert round(float(jv.NormalizeReward.stats(state)["count"])) == 23
    others = ts.obs[:, :2], ts.final_obs[:, :2], ts.reward[:, :2], ts.obs[3:], ts.reward[3:]
    assert all(np.abs(part).max() < 1e3 for part in others)
    if not np.isfinite(bad):
        monitored = jv.Monitor.stats(state)
        assert (monitored["count"], monitored["mean_return"]) == (5, 6)
        assert monitored["lengths"].tolist() == [3] * 5 + [0] * 4
        assert not np.isfinite(ts.info["episode"]["r"][2, 2])


@pytest.mark.optimized
@pytest.mark.parametrize("lanes", [7, 1000, 5000])
def test_a_constant_feature_is_zero_from_the_reset_on(lanes):
    env = jv.TransformObservation(jv.vectorize(Counter(), lanes), lambda x: 0 * x + 123456.7)
    env = jv.NormalizeObservation(env)
    assert not env.reset(0)[1].obs.any() and not play(env, 7)[1].obs.any()


def test_clipping_bounds_what_is_shown_and_not_what_is_learnt(backend):
    def run(**clip):
        env = jv.NormalizeObservation(build(backend, length=9), **clip)
        return env, *play(jv.NormalizeReward(env, **clip), 12)

    (env, state, ts), (_, plain_state, plain) = run(clip=0.8), run()
    assert env.single_observation_space == Box(-0.8, 0.8, ())
    for name in ("obs", "final_obs", "reward"):
        assert np.abs(getattr(plain, name)).max() > 0.8
        np.testing.assert_allclose(
            getattr(ts, name), np.clip(getattr(plain, name), -0.8, 0.8), 1e-6
        )
    for kind in KINDS[1:]:
        chex.assert_trees_all_close(kind.stats(state), kind.stats(plain_state))
    with pytest.raises(ValueError, match="clip must be"):
        run(clip=-1)


@pytest.mark.optimized
def test_apply_scales_one_observation_or_a_batch_as_the_wrapper_does():
    raw = build("pure", "Mirror", 3)
    env, action = jv.NormalizeObservation(raw, clip=1), raw.sample_action(0)
    state, ts = env.step(env.reset(0)[0], action)
    stats = jv.NormalizeObservation.stats(state)
    for pick in (lambda x: x, lambda x: np.asarray(x[1]), lambda x: x[None]):
        obs, expected = jax.tree.map(pick, (action, ts.obs))
        scaled = jv.NormalizeObservation.apply(stats, OrderedDict(obs), clip=1)
        chex.assert_trees_all_close(scaled, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(2,\), got \(3, 1\)"):
        jv.NormalizeObservation.apply(stats, action | {"x": np.zeros((3, 1))})


BOX = Box(-1, 1, (2,))


@pytest.mark.parametrize(
    "space",
    [
        BOX,
        Tuple([Discrete(2), BOX]),
        Dict({"a/b.0": BOX, "dict": Dict({1: BOX, 2: Discrete(2)}), "": Tuple([BOX, BOX])}),
    ],
)
def test_statistics_of_any_space_are_saved_with_no_pickle(space, tmp_path):
    def draw(obs):
        return sampling.sample(
            space, jax.random.key(obs.astype(int)), sampling.as_mask(space, None, 1)
        )

    raw = jv.TransformObservation(build("pure"), draw, space)
    env, path = jv.NormalizeObservation(raw), tmp_path / "new" / "stats"
    state, _ = play(env, 5)
    jv.save_stats(path, jv.NormalizeObservation.stats(state))
    assert list(path.parent.iterdir()) == [path] and dict(np.load(path))
    loaded = jv.load_stats(path)
    chex.assert_trees_all_equal(loaded, jax.device_get(jv.NormalizeObservation.stats(state)))
    served = jv.NormalizeObservation(raw, loaded, frozen=True)
    chex.assert_trees_all_close(served.reset(0)[1].obs, env.frozen().reset(0, state=state)[1].obs)


def test_a_bad_save_keeps_the_old_file_and_a_bad_file_is_named(tmp_path):
    path, stats = tmp_path / "stats.npz", {"mean": 1.0, "var": 2.0, "count": 3.0}
    jv.save_stats(path, stats)
    for bad in ({"mean": 0}, stats | {"count": object()}):
        with pytest.raises(TypeError, match=r"X\.stats"):
            jv.save_stats(path, bad)
    assert jv.load_stats(path) == stats
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"stats\.npz does not hold statistics"):
        jv.load_stats(path)


def test_a_wrapper_that_steps_as_it_starts_can_be_reset_with_a_state(backend):
    class Fires(jv.Wrapper):
        def start(self, request):
            return self.fire(self.env.start(request)[0], jnp.ones(self.num_envs, bool))

        def restart(self, state, mask, request):
            return self.fire(self.env.restart(state, mask, request)[0], mask)

        def fire(self, state, mask):
            state, ts = self.env.advance(state, jnp.ones(self.num_envs, int), mask)
            return state, ts.obs, ts.info

    env = Fires(build(backend))
    state, ts = env.reset(0, state=env.reset(0)[0])
    assert (ts.obs, env.step(state, [0])[1].obs) == (1, 2)


@pytest.mark.optimized
def test_a_feature_that_is_always_huge_shuts_no_lane_out():
    def show(count):
        return jnp.stack([count, 0 * count + 1e25])

    env = jv.TransformObservation(build("pure", num_envs=2), show, Box(0, np.inf, (2,)))
    state, ts = play(jv.NormalizeObservation(env), 3)
    assert jv.NormalizeObservation.stats(state)["count"] == 10
    assert not ts.obs[..., 1].any() and ts.obs[..., 0].min() < 0
