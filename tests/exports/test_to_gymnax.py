"""`to_gymnax`. The tests that need gymnax itself are in `adapters/test_trainers.py`."""

import copy

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from kit import Dice, Shuffle, build, lane

import jaxvec as jv

KEY = jax.random.key(0)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def play(env, params, key, actions):
    """One env's run, as a gymnax program writes it."""

    def step(state, now):
        obs, state, *rest = env.step(now[0], state, now[1], params)
        return state, (obs, *rest)

    steps = jax.random.split(key, len(actions)), actions
    return jax.lax.scan(step, env.reset(key, params)[1], steps)


def play_many(env, params, lanes, steps):
    run = jax.vmap(lambda key: play(env, params, key, jnp.zeros(steps, int)), out_axes=(0, 1))
    return jax.jit(run)(keys(lanes))


@pytest.mark.sampled
def test_episodes_end_within_the_step_in_any_mode(backend, mode):
    with jv.Monitor(build(backend, num_envs=3, autoreset=mode)) as batch:
        state, (obs, reward, done, info) = play_many(*jv.to_gymnax(batch), 3, 7)
        assert lane(obs, 2) == [1, 2, 0, 1, 2, 0, 1] and lane(reward) == [1] * 7
        assert lane(info["final_obs"]) == lane(info["t"]) == [1, 2, 3, 1, 2, 3, 1]
        assert lane(info["obs_info"]["t"]) == lane(obs)
        assert lane(done) == lane(info["terminated"]) == [False, False, True] * 2 + [False]
        assert not info["truncated"].any() and jv.Monitor.stats(state)["count"] == 6


def test_a_lane_does_not_depend_on_the_vmaps_around_it():
    env, params = jv.to_gymnax(jv.StickyAction(jv.TimeLimit(jv.vectorize(Dice(9), 5), 3), 0.5))

    def run(key):
        return play(env, params, key, jnp.zeros(7, int))[1]

    flat = jax.jit(jax.vmap(run))(keys(6))
    nested = jax.jit(jax.vmap(jax.vmap(run)))(keys(6).reshape(2, 3))
    chex.assert_trees_all_equal(flat, _flat(nested))
    chex.assert_trees_all_equal(jax.jit(run)(keys(6)[4]), jax.tree.map(lambda x: x[4], flat))
    assert len(np.unique(flat[0])) == 6 * 7


def _flat(tree):
    return jax.tree.map(lambda x: x.reshape(6, *x.shape[2:]), tree)


def test_checkify_sees_inside_a_mapped_step():
    env, _ = jv.to_gymnax(jv.make("CartPole-v1"))
    step = jax.jit(checkify.checkify(jax.vmap(env.step)))
    error, _ = step(keys(3), jax.vmap(env.reset)(keys(3))[1], jnp.array([0, 1, 2]))
    assert "action is 2 in lane 2" in error.get()


def test_a_wrapper_that_closes_over_a_traced_value_is_refused():
    def rewards(scale):
        batch = jv.TransformReward(jv.make("CartPole-v1"), lambda reward: scale * reward)
        return play_many(*jv.to_gymnax(batch), 2, 1)[1][1]

    assert rewards(jnp.float32(3)).tolist() == [[3, 3]]
    with pytest.raises(TypeError, match="closes over a traced value"):
        jax.jit(jax.vmap(rewards))(jnp.array([2.0, 3.0]))


def test_a_step_draws_from_its_key():
    env, _ = jv.to_gymnax(jv.vectorize(Dice(9), 1))
    _, state = env.reset(jax.random.PRNGKey(0))
    draws = jax.vmap(env.step, (0, None, None))(keys(3)[jnp.array([0, 1, 2, 0])], state, 0)[0]
    assert len(set(draws.tolist())) == 3 and draws[0] == draws[3]


def test_params_take_effect():
    env, params = jv.to_gymnax(jv.make("Pendulum-v1"), six_values=True)
    assert (params.max_steps_in_episode, params.g, env.num_actions) == (200, 10, 1)
    assert copy.deepcopy((env, params)) == (env, params)

    def speeds(g):
        own = params.replace(g=g, max_steps_in_episode=201)
        obs, _, terminated, truncated, _ = play(env, own, KEY, jnp.zeros(201))[1]
        return obs[:2, 2], terminated.sum(), truncated.argmax()

    speed, terminations, last = jax.jit(jax.vmap(speeds))(jnp.array([0.0, 10.0]))
    assert speed[0, 0] == speed[0, 1] and speed[1, 0] != speed[1, 1]
    assert terminations.tolist() == [0, 0] and last.tolist() == [200, 200]
    with pytest.raises(ValueError, match="Did you mean 'max_speed'"):
        params.replace(max_sped=1)
    with pytest.raises(ValueError, match="depends on params' max_torque"):
        env.action_space(params.replace(max_torque=5.0))


def test_gradients_pass_inside_and_outside_vmap(lenient):
    env, params = jv.to_gymnax(jv.vectorize(Shuffle(), 1))

    def reward(action, key):
        return env.step(key, env.reset(key, params)[1], action, params)[2]

    tops, ones = jax.vmap(env.reset)(keys(2))[0], jnp.ones(2)
    assert jax.jit(jax.vmap(jax.grad(reward)))(ones, keys(2)).tolist() == tops.tolist()
    outside = jax.grad(lambda actions: jax.vmap(reward)(actions, keys(2)).sum())
    assert jax.jit(outside)(ones).tolist() == tops.tolist()


def test_a_host_env_takes_exactly_its_lanes():
    with build("host", num_envs=2) as batch:
        env, params = jv.to_gymnax(batch)
        with pytest.raises(ValueError, match="exactly 2, but got one over 3"):
            play_many(env, params, 3, 1)
        with pytest.raises(jax.errors.JaxRuntimeError, match="got none"):
            jax.block_until_ready(env.reset(KEY))
        with pytest.raises(ValueError, match="one real state"):
            jax.vmap(jax.vmap(env.reset))(keys(4).reshape(2, 2))
        assert batch.get_attr("calls") == ([], [])
        _, (obs, *_) = play_many(env, params.replace(max_steps_in_episode=2), 2, 3)
        assert lane(obs) == [1, 0, 1]


def test_state_of_the_whole_batch_is_frozen_or_refused():
    counters = build("pure")
    stats = {"mean": 1.0, "var": 4.0, "count": 9.0}
    _, (obs, *_) = play_many(*jv.to_gymnax(jv.NormalizeObservation(counters, stats, True)), 2, 3)
    np.testing.assert_allclose(lane(obs), [0, 0.5, -0.5], atol=1e-6)
    with pytest.raises(TypeError, match="frozen=True"):
        jv.to_gymnax(jv.NormalizeReward(counters))
    with pytest.raises(TypeError, match="history="):
        jv.to_gymnax(jv.Monitor(counters, history=1))[0].reset(KEY)


def test_a_batch_of_actions_needs_vmap():
    env, _ = jv.to_gymnax(build("pure"))
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        env.step(KEY, env.reset(KEY)[1], jnp.zeros(2, int))


def test_another_envs_state_is_refused_by_name():
    bare = jv.make("CartPole-v1")
    _, state = jv.to_gymnax(jv.Monitor(bare))[0].reset(jax.random.key(0))
    with pytest.raises(ValueError, match=r"another env \(Monitor over TimeLimit"):
        jv.to_gymnax(bare)[0].step(jax.random.key(1), state, 0)
