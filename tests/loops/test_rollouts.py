from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kit import Counter, Echo, build, lane, play

import jaxvec as jv
from jaxvec.core.compiled import compiled_for


def idle(key, obs):
    return jnp.zeros(len(obs), int)


def count_steps(key, carry, ts):
    carry = jnp.where(ts.first, 0, carry) + 1
    return carry, idle(key, ts.obs), {"age": carry}


def test_a_trajectory_pairs_what_was_seen_with_its_step(backend):
    env = build(backend, length=2)
    _, ts, seen = jv.rollout(env, idle, *env.reset(0), jax.random.key(0), 3)
    assert (lane(seen.obs), lane(seen.first)) == ([0, 1, 0], [True, False, True])
    assert (lane(seen.final_obs), lane(seen.done)) == ([1, 2, 1], [False, True, False])
    assert (lane(seen.info["t"]), seen.extras, ts.obs.tolist()) == ([1, 2, 1], None, [1])


def test_a_policy_with_a_carry(backend):
    env = build(backend, length=2)
    *_, seen, carry = jv.rollout(env, count_steps, *env.reset(0), 0, 5, carry=jnp.array([9]))
    assert (lane(seen.extras["age"]), carry.tolist()) == ([1, 2, 1, 2, 1], [1])


def test_each_step_has_its_own_key():
    env = build("pure", "Echo")
    *_, seen = jv.rollout(env, lambda key, _: env.sample_action(key), *env.reset(0), 0, 20)
    assert len(np.unique(seen.action)) == 20


@pytest.mark.parametrize("episodes", [2, 7])
def test_evaluate_plays_exactly_the_episodes_asked(backend, mode, episodes):
    env = build(backend, num_envs=3, autoreset=mode)
    result = jax.jit(lambda: jv.evaluate(env, count_steps, 0, episodes, carry=jnp.zeros(3, int)))()
    assert result.returns.tolist() == result.lengths.tolist() == [3] * episodes
    assert not result.cut.any()
    env.reset(0, state=result.state)


def test_short_episodes_are_not_favoured():
    def sample(key):
        return {"length": jnp.where(jax.random.bernoulli(key), 1, 21)}

    result = jv.evaluate(jv.vectorize(jv.Randomize(Counter(), sample), 2000), idle, 0, 3000)
    assert abs(result.returns.mean() - 11) < 0.6


def test_evaluate_reports_the_monitor_and_learns_nothing(backend):
    env = jv.NormalizeReward(jv.Monitor(build(backend, length=5)))
    state, _ = play(env, 4)
    result = jv.evaluate(env, idle, 0, 2, state=state)
    assert result.returns.tolist() == [5, 5]
    chex.assert_trees_all_equal(*map(jv.NormalizeReward.stats, (state, result.state)))


def test_an_endless_episode_is_cut(backend, mode):
    env = jv.Monitor(build(backend, length=10**9, autoreset=mode))
    result = jv.evaluate(env, idle, 0, 2, max_steps=6)
    assert (result.lengths.tolist(), result.cut.tolist()) == ([6, 6], [True, True])


def test_the_default_cut():
    assert jv.evaluate(build("pure", length=10**9), idle, 0, 1).lengths.tolist() == [100_000]


def test_a_population_is_evaluated_under_vmap():
    env = jv.vectorize(Echo(), 2)

    def returns(action):
        return jv.evaluate(env, lambda key, obs: jnp.full((2, 1), action), 0, 3).returns

    assert jax.vmap(returns)(jnp.array([0.0, 1.0])).tolist() == [[6] * 3, [9] * 3]


@pytest.mark.tuning
def test_eager_calls_see_new_weights_and_compile_only_for_new_code():
    env = jv.make("Pendulum-v1", 4)
    state, ts = env.reset(0)

    def acts(policy):
        return jv.rollout(env, lambda *_: policy(), state, ts, 0, 2)[2].action[1, 0, 0]

    def scaled(weight, number):
        weights = jnp.full((4, 1), weight)
        return acts(lambda: jax.nn.relu(weights * number)), len(compiled_for(env).loops)

    assert [scaled(1.0, 1.0), scaled(2.0, 1.0), scaled(2.0, 3.0)] == [(1, 1), (2, 1), (6, 2)]
    for value in (1, 2):
        table = np.full((2000, 1), value, np.float32)
        assert acts(jax.jit(lambda table=table: jnp.sort(table, 0)[:4])) == value
        fetch = partial(jax.pure_callback, table[:4].copy, table[:4])
        assert acts(fetch) == value


def test_a_carry_may_start_as_a_python_number():
    env = jv.make("Pendulum-v1", 1)

    def policy(key, carry, ts):
        return carry + jnp.float32(0.5), jnp.zeros((1, 1)), None

    assert jv.rollout(env, policy, *env.reset(0), 0, 4, carry=0)[3] == 2


def test_what_cannot_fit_in_memory_is_refused():
    env = jv.make("CartPole-v1", 4096)
    with pytest.raises(MemoryError, match="trajectory needs"):
        jv.rollout(env, lambda key, _: env.sample_action(key), *env.reset(0), 0, 10**9)
    with pytest.raises(MemoryError, match="batch needs"):
        jv.FrameStack(jv.make("CartPole-v1", 10**9), 1000).reset(0)


def test_a_trajectory_has_the_info_that_went_with_each_observation(backend, mode):
    env = build(backend, length=2, autoreset=mode)
    *_, seen = jv.rollout(env, idle, *env.reset(0), 0, 5)
    assert lane(seen.obs_info["t"]) == lane(seen.obs)


def test_evaluate_reports_each_episodes_infos(backend, mode):
    env = build(backend, num_envs=2, length=4, autoreset=mode)
    for stack, keys, expected in [
        (env, "t", 4),
        (jv.Monitor(env, info_keys=["t"]), (), 4),
        (jv.Monitor(env, sum_keys=["t"]), (), 10),
    ]:
        info = jv.evaluate(stack, idle, 0, 3, info_keys=keys).info
        assert jax.tree.map(lambda x: x.tolist(), info) == {"t": [expected] * 3}
    with pytest.raises(ValueError, match="totals of"):
        jv.evaluate(stack, idle, 0, 3, info_keys="t")
    with pytest.raises(ValueError, match=r"evaluate needs info\['x'\], but the info has \[.*'t'"):
        jv.evaluate(env, idle, 0, 3, info_keys="x")
