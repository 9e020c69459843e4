"""Rewards that are not one number. The contract suite holds them to the model of an episode."""

import csv

import chex
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from kit import Counter, Echo, build, play

import jaxvec as jv

# An episode of three steps of action zero pays this.
RETURN = {"z": 6, "a": [3, 6]}


def parted(backend="pure", num_envs=2, **settings):
    return build(backend, "Echo", num_envs, parts=(None, 2), **settings)


def stand_still(key, obs):
    return jnp.zeros((len(obs), 1))


def test_by_default_the_reward_is_one_number(backend):
    env = jv.Monitor(build(backend))
    assert (env.single_reward_space, env.agents) == (Box(-np.inf, np.inf, ()), ())


def test_an_env_may_use_these_names_for_its_own_fields():
    class Swarm(Counter):
        agents: int = 5

    class Flock(jv.Env):
        agents: tuple
        size: int

    assert jv.vectorize(Swarm(), 2).agents == ()
    assert Flock((1, 2), 3).size == 3


def test_the_history_has_each_part(backend):
    state, _ = play(jv.Monitor(parted(backend), history=5), 7)
    returns = jax.device_get(jv.Monitor.stats(state)["returns"])
    np.testing.assert_array_equal(returns["z"], [6] * 4 + [np.nan])
    np.testing.assert_array_equal(returns["a"], [[3, 6]] * 4 + [[np.nan] * 2])


def test_the_log_has_the_sum_and_then_each_part(tmp_path):
    play(jv.Monitor(parted(), log_dir=tmp_path), 7)
    jax.effects_barrier()
    header, *rows = csv.reader((tmp_path / "monitor.csv").read_text().splitlines()[1:])
    assert header == ["r", "l", "t", "r.z", "r.a.0", "r.a.1"]
    assert [row[:2] + row[3:] for row in rows] == [["15.0", "3", "6.0", "3.0", "6.0"]] * 4


def test_statistics_of_several_runs_keep_the_parts():
    env = jv.Monitor(parted(), history=2)
    stats = jv.Monitor.stats(jax.vmap(lambda seed: play(env, 3, seed)[0])(jnp.arange(4)))
    assert stats["mean_return"]["a"].tolist() == [RETURN["a"]] * 4
    assert stats["returns"]["a"].shape == (4, 2, 2)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        jv.NormalizeReward,
        lambda env: jv.ClipReward(jv.Monitor(env), 0, 1),
        lambda env: jv.Monitor(jv.NormalizeReward(env)),
    ],
)
def test_evaluate_gives_each_part_unscaled(wrap, mode):
    returns = jv.evaluate(wrap(parted(autoreset=mode)), stand_still, 0, 3).returns
    assert jax.tree.map(lambda x: x.tolist(), returns) == {k: [x] * 3 for k, x in RETURN.items()}


@pytest.mark.parametrize("lanes", [2, 40])
def test_each_part_is_normalized_as_it_would_be_alone(lanes, tmp_path):
    whole = jv.NormalizeReward(parted(num_envs=lanes))
    state, ts = play(whole, 8)
    for pick in (lambda r: r["z"], lambda r: r["a"][..., 1]):
        _, alone = play(jv.NormalizeReward(jv.TransformReward(whole.env, pick)), 8)
        np.testing.assert_allclose(pick(ts.reward), alone.reward, 1e-5)
    stats = jv.NormalizeReward.stats(state)
    jv.save_stats(tmp_path / "stats.npz", stats)
    again = jv.NormalizeReward(whole.env, stats=jv.load_stats(tmp_path / "stats.npz"))
    chex.assert_trees_all_equal(jv.NormalizeReward.stats(again.reset(0)[0]), stats)


def test_a_transform_can_make_parts_and_reduce_them():
    split = jv.TransformReward(build("pure"), lambda r: jnp.array([r, -2 * r]), Box(-2, 2, (2,)))
    assert play(split, 1)[1].reward.tolist() == [[[1, -2]]]
    joined = jv.TransformReward(split, jnp.sum)
    assert (joined.single_reward_space.shape, play(joined, 1)[1].reward.tolist()) == ((), [[-1]])


def test_sharding_changes_no_part(lenient):
    env = jv.NormalizeReward(jv.Monitor(parted(num_envs=4), history=1))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("lanes",))
    runs = [play(x, 7) for x in (env, jv.shard(env, mesh))]
    chex.assert_trees_all_close(
        *(jax.device_get((ts, jv.Monitor.stats(s))) for s, ts in runs), rtol=1e-5
    )


@pytest.mark.parametrize("export", [jv.to_gym, jv.to_baselines])
@pytest.mark.parametrize("parts", [2, (None, 2)])
def test_an_export_of_one_reward_shows_how_to_reduce_it(export, parts):
    env = build("pure", "Echo", parts=parts)
    with pytest.raises(ValueError, match="one reward a lane") as refusal:
        export(env)
    reduced = export(eval(str(refusal.value).split("`")[1]))
    reduced.reset()
    assert reduced.step(np.zeros((1, 1)))[1].tolist() == [3 if parts == 2 else 1]


@pytest.mark.parametrize(
    ("space", "reward", "message"),
    [
        (Box(0, 1, (2,)), 1.0, r"calls for the shape \(2,\)"),
        (Box(0, 1, (2,)), jnp.ones(3), r"calls for the shape \(2,\)"),
        (Box(0, 1, (2,)), {"a": 1.0}, r"calls for the shape \(2,\)"),
        (Dict(a=Box(0, 1, ())), {"b": 1.0}, r"dict with keys \['a'\]"),
        (Box(0, 1, ()), jnp.ones(2), "declare a reward space"),
        (Discrete(2), 1, "must be a Box, or a Dict of Boxes"),
        (Box(0, 1, (2,)), jnp.array([1, jnp.nan]), r"NaN as the reward\[1\]"),
        (Box(0, 1, (2,)), jnp.array([2.0, 0]), r"2.0 as the reward\[0\].*outside its space"),
    ],
)
def test_check_env_finds_a_reward_that_leaves_its_space(space, reward, message):
    class Payer(Counter):
        reward_space = space

        def step(self, key, state, action):
            state, obs, _, *rest = super().step(key, state, action)
            return state, obs, reward, *rest

    with pytest.raises(jv.EnvCheckError, match=message):
        jv.check_env(Payer(), steps=2)


def test_check_env_passes_parts_under_wrappers(backend):
    jv.check_env(jv.NormalizeReward(jv.Monitor(parted(backend))), steps=5)


def test_randomize_keeps_the_reward_space():
    env = jv.vectorize(jv.Randomize(Echo(parts=2), lambda key: {"length": 2}), 3)
    assert play(env, 1)[1].reward.shape == (1, 3, 2)


def test_a_host_reward_of_the_wrong_shape_names_its_lane():
    env = jv.from_gym(host_envs.Counter, workers=0, reward_space=Box(0, 1, (2,)))
    with pytest.raises(jv.HostEnvError, match=r"lane 0.*reward has shape \(\)"):
        env.step(env.reset(0)[0], [0])
