from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.purerl import LogWrapper
from parity import assert_close, assert_traces, play

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

# MNISTBandit downloads its data.
IDS = [id for id in gymnax.registered_envs if id != "MNISTBandit-bsuite"]


@pytest.mark.parametrize("id", IDS)
def test_every_env_fits_the_engine(id):
    assert_traces(jv.from_gymnax(*gymnax.make(id)))


@pytest.mark.parametrize("id", ["CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "DeepSea-bsuite"])
def test_transitions_are_gymnaxs(id):
    native, params = gymnax.make(id)
    params = params.replace(max_steps_in_episode=min(15, params.max_steps_in_episode))
    states, actions, ts = play(jv.from_gymnax(native, params), 32)
    step = jax.jit(jax.vmap(native.step, (None, 0, 0, None)))
    _, _, reward, terminated, truncated, info = step(jax.random.key(0), states, actions, params)
    assert_close(
        (ts.final_obs, ts.reward, ts.terminated, ts.truncated),
        (info["final_observation"], reward, terminated, truncated),
    )
    assert ts.truncated.any() and (ts.terminated.any() or id == "Pendulum-v1")


def test_a_random_step_uses_the_key_as_gymnax_does():
    native, _ = gymnax.make("FrozenLake-misc")
    model, keys = jv.from_gymnax(native), jax.random.split(jax.random.key(0), 32)
    state = model.reset(keys[0])[0]
    ours = jax.jit(jax.vmap(lambda key: model.step(jax.random.split(key)[0], state, 1)[1]))(keys)
    np.testing.assert_array_equal(ours, jax.vmap(lambda key: native.step(key, state, 1)[0])(keys))


def test_lanes_can_differ_in_their_params():
    native, params = gymnax.make("CartPole-v1")
    env = jv.Monitor(jv.vectorize(jv.from_gymnax(native), 3))
    lanes = jax.vmap(lambda n: params.replace(max_steps_in_episode=n))(jnp.array([1, 2, 1]))
    state, _ = env.reset(0, fields={"params": lanes})
    assert env.step(state, np.zeros(3, int))[1].truncated.tolist() == [True, False, True]


def test_a_limit_that_is_counted_in_done_is_a_truncation():
    native, params = gymnax.make("CartPole-v1")

    class OldStyle(type(native)):
        def step_env(self, key, state, action, params):
            obs, state, reward, done, info = super().step_env(key, state, action, params)
            return obs, state, reward, done | (state.time >= params.max_steps_in_episode), info

    params = params.replace(max_steps_in_episode=12)
    ours, theirs = (play(jv.from_gymnax(env, params), 120)[2] for env in (OldStyle(), native))
    assert_close(ours, theirs)
    assert (ours.truncated & ~ours.terminated).any() and (ours.truncated & ours.terminated).any()


def test_an_env_ends_when_its_own_done_says_whatever_its_params_are():
    class Params(NamedTuple):
        max_steps_in_episode: int = 5

    native, usual = gymnax.make("Pendulum-v1")

    class Early(type(native)):
        def reset_env(self, key, params):
            return super().reset_env(key, usual)

        def step_env(self, key, state, action, params):
            obs, state, reward, _, info = super().step_env(key, state, action, usual)
            return obs, state, reward, state.time >= params.max_steps_in_episode - 1, info

        def action_space(self, params):
            return native.action_space(usual)

        def observation_space(self, params):
            return native.observation_space(usual)

    states, _, ts = play(jv.from_gymnax(Early(), Params()), 9)
    np.testing.assert_array_equal(ts.truncated, states.time == 3)
    assert not ts.terminated.any()


def test_params_that_move_the_bounds_are_refused_under_a_wrapper_that_read_them():
    native, params = gymnax.make("Pendulum-v1")
    env, values = jv.ClipAction(jv.vectorize(jv.from_gymnax(native), 2)), jnp.array([2.0, 8.0])
    env.reset(0, fields={"params": jax.vmap(lambda x: params.replace(g=x))(values)})
    with pytest.raises(ValueError, match="bounds once"):
        env.reset(0, fields={"params": jax.vmap(lambda x: params.replace(max_torque=x))(values)})

    def build(field, x):
        jv.ClipAction(jv.vectorize(jv.from_gymnax(native, params.replace(**{field: x})), 2))

    jax.vmap(lambda x: build("g", x))(values)
    with pytest.raises(ValueError, match="bounds once"):
        jax.vmap(lambda x: build("max_torque", x))(values)


def test_an_adapted_env_passes_the_check():
    jv.check_env(jv.from_gymnax(*gymnax.make("Catch-bsuite")), steps=20)


def test_what_is_not_a_bare_env_is_refused():
    with pytest.raises(TypeError, match=r"LogWrapper.*jv\.Monitor"):
        jv.from_gymnax(LogWrapper(gymnax.make("CartPole-v1")[0]))
    with pytest.raises(TypeError, match=r"from_gymnax\(\*gymnax.make"):
        jv.from_gymnax(gymnax.make("CartPole-v1"))
