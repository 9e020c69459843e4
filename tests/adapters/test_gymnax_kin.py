"""Craftax and Octax, which have gymnax's two methods."""

import pkgutil

import numpy as np
import octax.environments
import pytest
from craftax.craftax_env import make_craftax_env_from_name
from octax.wrappers import OctaxGymnaxWrapper
from parity import assert_close, assert_draws, assert_traces, beside_own_loop
from variants import by_family

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

# The full game's pictures would take minutes to prepare, and its step is the symbolic env's.
CRAFTAX = ["Craftax-Classic-Symbolic-v1", "Craftax-Classic-Pixels-v1", "Craftax-Symbolic-v1"]
OCTAX = [module.name for module in pkgutil.iter_modules(octax.environments.__path__)]


def chip8(name, **settings):
    has_levels = name in ("cavern", "space_flight", "target_shooter")
    return OctaxGymnaxWrapper(
        octax.environments.create_environment(name + "1" * has_levels, **settings)[0]
    )


def beside(env, params, steps):
    def reset(key):
        return env.reset_env(key, params)[::-1]

    def step(key, state, action):
        obs, new, reward, done, info = env.step_env(key, state, action, params)
        return new, obs, done, (obs, reward, done, info)

    ts, obs, (*results, info) = beside_own_loop(jv.from_gymnax(env, params), steps, reset, step)
    assert_close((ts.obs, ts.final_obs, ts.reward, ts.done), (obs, *results))
    assert_close({name: ts.info[name] for name in info}, info)
    return ts


@pytest.mark.parametrize("name", by_family(CRAFTAX, lambda name: "Craftax"))
def test_every_craftax_fits_the_engine(name):
    model = jv.from_gymnax(make_craftax_env_from_name(name, auto_reset=True))
    assert_traces(model)
    if name == "Craftax-Classic-Pixels-v1":
        assert_draws(model)


@pytest.mark.parametrize("name", by_family(OCTAX, lambda rom: "emulator"))
def test_every_octax_fits_the_engine(name):
    assert_traces(jv.from_gymnax(chip8(name)))


def test_steps_are_craftaxs_own_and_only_death_terminates():
    env = make_craftax_env_from_name(CRAFTAX[0], auto_reset=False)
    ts = beside(env, env.default_params.replace(max_timesteps=150), 460)
    health = ts.final_obs[..., -10]
    np.testing.assert_array_equal(ts.truncated & ~ts.terminated, ts.truncated & (health > 0))
    assert ts.terminated.any() and (ts.truncated & ~ts.terminated).any()


def test_steps_are_octaxs_own_and_its_limit_is_a_truncation():
    env = chip8("brix", max_num_steps_per_episodes=4)
    ts = beside(env, env.default_params, 9)
    assert ts.truncated.sum() == 8 and not ts.terminated.any()
    assert_draws(jv.from_gymnax(env))
