"""Spreading lanes over the devices of one process changes no result."""

import re
from functools import cache

import chex
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from kit import Counter, Shuffle, build, play

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

COLLECTIVE = r"= (\S.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\("


def mesh_of(*sizes, kind=AxisType.Auto):
    names = ("data", "model")[: len(sizes)]
    return jax.make_mesh(
        sizes, names, (kind,) * len(sizes), devices=jax.devices("cpu")[: np.prod(sizes)]
    )


def inside(env):
    return jv.NormalizeObservation(jv.Monitor(jv.StickyAction(env, 0.3), history=3))


def outside(env):
    return jv.NormalizeReward(jv.TimeLimit(jv.ActionRepeat(env, 2), 7))


def run(env):
    def policy(key, obs):
        return env.sample_action(key)

    state, ts, seen = jv.rollout(env, policy, *env.reset(3), 4, 20)
    state, ts = env.reset_where(state, ts, np.arange(env.num_envs) % 3 == 0, 5)
    kinds = (jv.Monitor, jv.NormalizeObservation, jv.NormalizeReward)
    return jax.device_get((seen, ts, [kind.stats(state) for kind in kinds]))


def cartpoles(backend):
    return (jv.make if backend == "pure" else jv.from_gym)("CartPole-v1", 32)


@cache
def unsharded(backend):
    with outside(inside(cartpoles(backend))) as env:
        return run(env)


@pytest.mark.parametrize(
    ("backend", "sizes", "kind"),
    [
        *(("pure", (n,), AxisType.Auto) for n in (1, 8)),
        *(pytest.param("pure", (n,), AxisType.Auto, marks=pytest.mark.variant) for n in (2, 4)),
        ("pure", (4, 2), AxisType.Explicit),
        ("host", (2,), AxisType.Explicit),
        ("host", (4, 2), AxisType.Auto),
    ],
)
def test_lanes_and_statistics_are_the_unsharded_envs(backend, sizes, kind):
    mesh = mesh_of(*sizes, kind=kind)
    with outside(jv.shard(inside(cartpoles(backend)), mesh, "data")) as env:
        actual, expected = run(env), unsharded(backend)
    np.testing.assert_array_equal(actual[0].action, expected[0].action)
    chex.assert_trees_all_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert expected[2][0]["count"] > 32


def test_every_mode_and_per_lane_fields(mode):
    env, fields = jv.vectorize(Shuffle(), 16, autoreset=mode), {"length": np.arange(1, 17)}
    sharded = jv.shard(env)
    assert "shards=8" in repr(sharded) and "shards" not in repr(env)
    chex.assert_trees_all_equal(
        *(jax.device_get(play(x, 12, fields=fields)[1].obs) for x in (sharded, env))
    )


def collectives(env):
    """Return how many numbers each collective of the step gives, and the compiled text."""
    state, _ = env.reset(0)
    text = jax.jit(env.step).lower(state, env.sample_action(0)).compile().as_text()
    shapes = [re.findall(r"\[([\d,]*)\]", found[0]) for found in re.findall(COLLECTIVE, text)]
    sizes = [sum(int(np.prod(eval(f"[{dims}]"))) for dims in each) for each in shapes]
    return sizes, text


@pytest.mark.parametrize(
    "model",
    [jv.envs.CartPole(), pytest.param(Shuffle(), marks=pytest.mark.tuning)],
    ids=["cheap", "gathered"],
)
def test_a_step_exchanges_nothing_and_no_device_holds_the_batch(model, tmp_path):
    env = jv.Monitor(jv.TimeLimit(jv.vectorize(model, 8 * 1001), 9), log_dir=tmp_path)
    env = jv.shard(env)
    sizes, text = collectives(env)
    assert sizes == []
    assert not re.search(r"[\[,]8008[\],]", text)
    assert {leaf.sharding.shard_shape(leaf.shape)[0] for leaf in jax.tree.leaves(env.reset(0))} == {
        1001
    }
    assert bool(re.search(r"\[8,256\]\S* sort\(", text)) == isinstance(model, Shuffle)


def test_statistics_exchange_only_a_few_numbers():
    env = jv.Monitor(jv.shard(jv.make("CartPole-v1", 8 * 1001)), history=5)
    sizes, text = collectives(jv.NormalizeReward(jv.NormalizeObservation(env)))
    assert 0 < max(sizes) <= 8 * (2 * (1 + 4 + 4) + 3)
    assert not re.search(r"[\[,]8008[\],]", text)


def test_both_normalizers_share_one_exchange():
    env = jv.shard(jv.make("CartPole-v1", 8 * 1001))
    sizes, _ = collectives(jv.NormalizeReward(jv.NormalizeObservation(env)))
    assert sizes == [8 * (2 * (1 + 4 + 4) + 3)]


def test_steps_compile_once():
    env = jv.shard(jv.Monitor(jv.vectorize(Counter(), 8), history=2), mesh_of(4, 2), "data")
    state, ts = first = env.reset(0)
    state, ts = env.step(state, np.zeros(8, int))
    assert jax.tree.map(lambda x: x.sharding, (state, ts)) == jax.tree.map(
        lambda x: x.sharding, first
    )


def test_a_log_has_each_episode_once_when_other_axes_repeat_the_lanes(tmp_path):
    env = jv.Monitor(jv.vectorize(Counter(2), 8), log_dir=tmp_path)
    with jv.shard(env, mesh_of(4, 2), "data") as env:
        jax.block_until_ready(play(env, 6))
    rows = (tmp_path / "monitor.csv").read_text().splitlines()[2:]
    assert [row.split(",")[:2] for row in rows] == [["2.0", "2"]] * 24


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_model_on_the_other_axis_and_evaluation(kind):
    def returns(env, weights):
        def policy(key, obs):
            return ((obs @ weights) ** 3).sum(1) > 0

        return jv.evaluate(env, policy, 0, 20).returns

    env, weights = jv.make("CartPole-v1", 8, max_episode_steps=50), np.eye(4, dtype=np.float32)
    expected = returns(env, weights)
    with jax.set_mesh(mesh_of(4, 2, kind=kind)):
        env, weights = jv.shard(env, axis="data"), jax.device_put(weights, P(None, "model"))
        np.testing.assert_array_equal(jax.jit(returns, static_argnums=0)(env, weights), expected)


def test_gradients_and_vmap_over_seeds():
    def total(g, seed, place):
        env = place(jv.make("Pendulum-v1", 8, g=g, max_episode_steps=3))
        return jax.lax.scan(env.step, env.reset(seed)[0], jnp.ones((5, 8, 1)))[1].reward.mean()

    def slopes(place):
        return jax.jit(jax.vmap(lambda seed: jax.grad(total)(9.0, seed, place)))(jnp.arange(2))

    np.testing.assert_allclose(slopes(jv.shard), slopes(lambda env: env), 1e-4)


def test_pictures_of_sharded_lanes():
    env = jv.make("Pendulum-v1", 8)
    sharded = jv.shard(env, mesh_of(4, kind=AxisType.Explicit))
    np.testing.assert_array_equal(*(x.render(x.reset(0)[0], [7, 2]) for x in (sharded, env)))


def test_a_host_failure_reaches_the_caller_from_every_device():
    with jv.shard(build("host", num_envs=8), mesh_of(4, 2), "data") as env:
        env = jv.NormalizeObservation(env)
        state, _ = env.reset(0, options={"x": jnp.ones(3)})
        env.step(state, np.zeros(8, int))
        with pytest.raises(jv.StaleStateError):
            env.step(state, np.zeros(8, int))
        assert env.reset()[1].first.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "12 lanes do not divide among 8 devices.*num_envs=8 or 16"),
        ({"mesh": (4, 2)}, "Say which of the mesh's axes"),
        ({"mesh": (4, 2), "axis": "dat"}, "Did you mean 'data'"),
    ],
)
def test_bad_layouts(arguments, message):
    arguments = {k: mesh_of(*v) if k == "mesh" else v for k, v in arguments.items()}
    with pytest.raises(ValueError, match=message):
        jv.shard(jv.vectorize(Counter(), 12), **arguments)


def per_device(fn, how):
    if how == "pmap":
        return jax.pmap(fn)
    spec = P("data")
    return jax.jit(
        jax.shard_map(
            lambda seeds: jax.tree.map(lambda x: x[None], fn(seeds[0])),
            mesh=mesh_of(2, 2),
            in_specs=spec,
            out_specs=spec,
        )
    )


@pytest.mark.parametrize("how", ["shard_map", pytest.param("pmap", marks=pytest.mark.slow)])
def test_loops_inside_a_users_own_map(how, tmp_path):
    env = jv.Monitor(outside(inside(jv.vectorize(Shuffle(), 40))))

    def both(seed):
        def policy(key, obs):
            return env.sample_action(key)

        state, _, seen = jv.rollout(env, policy, *env.reset(seed), 0, 9)
        result = jv.evaluate(env, policy, seed, 5, state=state)
        return seen.obs, jv.Monitor.stats(state), result.returns

    expected = jax.jit(jax.vmap(both))(jnp.arange(2))
    chex.assert_trees_all_close(
        per_device(both, how)(jnp.arange(2)), expected, atol=1e-4, rtol=1e-4
    )


def test_what_cannot_work_inside_a_users_map_says_so():
    sharded = jv.shard(jv.vectorize(Counter(), 8))
    with pytest.raises(TypeError, match="plain jit"):
        per_device(sharded.reset, "shard_map")(jnp.arange(2))
    with pytest.raises(TypeError, match=r"jv\.shard"):
        per_device(jv.from_gym(host_envs.Counter, workers=0).reset, "pmap")(jnp.arange(2))


def test_an_env_may_hold_empty_arrays():
    class Ruled(Counter):
        rules: jax.Array = None

        def reset(self, key):
            state, obs, info = super().reset(key)
            return (state, self.rules), obs + self.rules.sum(), info

        def step(self, key, state, action):
            steps, *rest = super().step(key, state[0], action)
            return (steps, state[1] + self.rules), *rest

    env = jv.vectorize(Ruled(rules=jnp.zeros((0, 2))), 4)
    chex.assert_trees_all_equal(play(jv.shard(env, mesh_of(2)), 4)[1], play(env, 4)[1])


def test_a_host_envs_zero_keeps_its_sign():
    env = jv.shard(build("host", "Echo", 2), mesh_of(2))
    _, ts = env.step(env.reset(0)[0], np.float32([[-0.0], [0.0]]))
    assert np.signbit(np.asarray(ts.obs)[:, 1]).tolist() == [True, False]
