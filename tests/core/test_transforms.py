"""JAX's transforms and debugging tools treat a stack as they treat plain code."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from kit import Counter, Echo, Shuffle, build, play
from reference import WRAPPERS

import jaxvec as jv
from jaxvec.registry.catalog import BUILT_IN

pytestmark = pytest.mark.usefixtures("lenient")


def stack(env):
    return jv.NormalizeReward(jv.NormalizeObservation(jv.Monitor(env, history=4)))


def idle(key, obs):
    return jnp.zeros(len(obs), int)


@pytest.fixture(params=["cheap", "costly"])
def stepping(request, lenient):
    env = jv.make("Pendulum-v1", 16) if request.param == "cheap" else jv.vectorize(Shuffle(), 16)
    env = stack(jv.TimeLimit(env, 1))
    return env, env.reset(0)[0], env.sample_action(0)


@pytest.mark.sampled
@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev, jax.hessian])
def test_a_step_that_does_not_depend_on_the_input(stepping, jacobian):
    env, state, action = stepping
    reward = env.step(state, action)[1].reward

    def through_step(x):
        return x**2 * env.step(state, action)[1].reward

    expected = jacobian(lambda x: x**2 * reward)(3.0)
    np.testing.assert_allclose(jacobian(through_step)(3.0), expected, 1e-5)
    np.testing.assert_allclose(jacobian(jax.jit(through_step))(3.0), expected, 1e-5)


def test_forward_and_reverse_derivatives_agree(stepping):
    env, state, action = stepping

    def reward(action):
        return env.step(state, action)[1].reward

    forward = jax.jit(jax.jacfwd(reward))(action)
    np.testing.assert_allclose(forward, jax.jit(jax.jacrev(reward))(action), 1e-5)
    assert forward.any()


def test_what_vmap_does_not_map_stays_unmapped(stepping):
    env, state, action = stepping

    def step(action):
        ts = env.step(state, action)[1]
        return ts.reward, ts.truncated

    rewards, truncated = jax.vmap(step, out_axes=(0, None))(jnp.stack([action, -action]))
    np.testing.assert_allclose(rewards[0], step(action)[0], 1e-5)
    assert truncated.tolist() == [True] * 16


def test_export_with_a_symbolic_number_of_runs(stepping):
    env, state, action = stepping
    runs = jax.jit(jax.vmap(lambda action: env.step(state, action)[1].reward))
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("runs"), *action.shape), action.dtype)
    actions = jnp.stack([action, -action, action / 2])
    np.testing.assert_allclose(jax.export.export(runs)(shape).call(actions), runs(actions), 1e-5)


def reported(fn, errors=checkify.all_checks):
    return jax.jit(checkify.checkify(fn, errors))()[0].get()


class Lookup(Counter):
    def step(self, key, state, action):
        state, obs, _, *rest = super().step(key, state, action)
        return state, obs, jnp.log(jnp.array([1.0, 1.0, -1.0, 1.0])[state]), *rest


def test_checkify_sees_inside_a_step():
    env = jv.vectorize(Lookup(9), 2)
    assert reported(lambda: play(env, 3), checkify.index_checks) is None
    assert "out-of-bounds" in reported(lambda: play(env, 4), checkify.index_checks)
    assert "nan" in reported(lambda: play(env, 2), checkify.float_checks)


@pytest.mark.parametrize(
    "errors", [checkify.user_checks, pytest.param(checkify.index_checks, marks=pytest.mark.tuning)]
)
def test_checkify_reports_an_action_out_of_range(errors):
    for env in (jv.make("CartPole-v1", 3), jv.DiscretizeAction(jv.make("Pendulum-v1", 3), 2)):

        def step(action, env=env):
            return env.step(env.reset(0)[0], action)

        message = reported(lambda: step(jnp.arange(3) // 2 * 5), errors)
        assert "action is 5 in lane 2, which is outside Discrete(2)" in message
        assert reported(lambda: step(jnp.arange(3) % 2), errors) is None
        assert "is 2" in reported(lambda: jax.vmap(step)(jnp.eye(3, dtype=int) * 2), errors)


@pytest.mark.sampled
def test_a_healthy_stack_raises_no_alarm(backend, mode):
    env = stack(jv.ActionRepeat(build(backend, num_envs=5, autoreset=mode), 2))

    def use():
        state, ts = play(env, 7)
        return state, ts, jv.evaluate(env, idle, 0, 3, state=state)

    assert reported(use) is None
    with jax.debug_nans(), jax.debug_infs():
        state, _ = env.step(env.reset(0)[0], [0] * 5)
        assert np.isnan(jv.Monitor.stats(state)["mean_return"])
        assert use()[2].returns.tolist() == [3] * 3


@pytest.mark.parametrize("id", BUILT_IN)
def test_no_built_in_env_raises_an_alarm(id):
    env = jv.make(id, 3, max_episode_steps=2)
    assert reported(lambda: play(env, 3)) is None


@pytest.mark.parametrize("wrap", [lambda step: step, jax.jit])
def test_debug_nans_finds_the_operation_in_a_step(wrap):
    env = jv.vectorize(Lookup(), 2)
    state, _ = play(env, 1)
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="log"):
        wrap(env.step)(state, np.zeros(2, np.int32))


@pytest.mark.parametrize("name", [name for name in WRAPPERS if not name.startswith("Transform")])
def test_a_wrapper_can_be_pickled(name):
    env = WRAPPERS[name].ours(jv.vectorize(Echo(), 2))
    expected = play(env, 4)[1]
    chex.assert_trees_all_equal(play(pickle.loads(pickle.dumps(env)), 4)[1], expected)
