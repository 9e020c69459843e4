"""brax and MuJoCo Playground."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from brax.envs.wrappers import training
from mujoco_playground import registry, wrapper
from parity import LANES, assert_close, play

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")


@pytest.fixture(scope="module")
def cartpole():
    return registry.load("CartpoleBalance", config_overrides={"impl": "jax", "episode_length": 3})


def test_transitions_are_braxs_and_a_fall_is_not_a_truncation():
    native = envs.create("inverted_pendulum", 25, batch_size=7, backend="spring")
    states, actions, ts = play(jv.from_brax(native), 100)
    theirs = jax.jit(jax.vmap(native.unwrapped.step))(states, actions)
    assert_close((ts.final_obs, ts.reward), (theirs.obs, theirs.reward), 1e-4)
    np.testing.assert_array_equal(ts.terminated, theirs.done)
    np.testing.assert_array_equal(ts.truncated, states.info["steps"] == 24)
    assert (ts.terminated & ~ts.truncated).any() and (ts.truncated & ~ts.terminated).any()
    # brax's own autoreset would go back to one start a lane.
    assert len(np.unique(ts.obs[ts.done], axis=0)) == ts.done.sum() > LANES
    assert isinstance(native.env, training.VmapWrapper)


def test_a_bare_brax_env_may_have_a_dict_observation():
    model = jv.from_brax(envs.get_environment("fast", obs_mode="dict_pixels_state"))
    assert model.observation_space["pixels/view_0"].shape == (4, 4, 3)
    jv.check_env(model, steps=5)


def test_transitions_are_playgrounds_under_its_configs_limit(cartpole):
    states, actions, ts = play(jv.from_playground(cartpole), 6)
    theirs = jax.jit(jax.vmap(cartpole.step))(states, actions)
    assert_close((ts.final_obs, ts.reward, ts.info), (theirs.obs, theirs.reward, theirs.metrics))
    assert ts.truncated[::LANES].tolist() == [False, False, True] * 2
    assert not ts.terminated.any()


def test_a_step_leaves_the_old_states_dicts_alone(cartpole):
    model = jv.from_playground(wrapper.wrap_for_brax_training(cartpole, episode_length=9))
    assert model.episode_length == 9

    def step_once(key):
        state = model.reset(key)[0]
        before = jax.tree.leaves(state)
        model.step(key, state, jnp.zeros(1))
        assert all(a is b for a, b in zip(before, jax.tree.leaves(state), strict=True))

    jax.eval_shape(step_once, jax.random.key(0))


def test_warp_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match='"impl": "jax"'):
        jv.from_playground(registry.load("CartpoleBalance"))


def test_what_cannot_be_one_episode_is_refused():
    fast = envs.get_environment("fast")
    fast.sys = None
    with pytest.raises(TypeError, match="batch of models"):
        jv.from_brax(training.wrap(fast, randomization_fn=lambda system: (system, None)))
    with pytest.raises(ValueError, match="two EpisodeWrappers"):
        jv.from_brax(training.wrap(envs.create("fast")))
    with pytest.raises(TypeError, match=r"use jv\.from_brax"):
        jv.from_playground(fast)
