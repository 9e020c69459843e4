import re

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.environments.smax import map_name_to_scenario
from jaxmarl.wrappers.baselines import LogWrapper
from parity import assert_close, assert_draws, assert_traces, beside_own_loop, play
from variants import by_family

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

# These need a trained policy, or a package that JaxMARL does not install.
LEFT_OUT = ("LearnedPolicyEnemySMAX", "JaxRobotarium")
IDS = [id for id in jaxmarl.registered_envs if not id.startswith(LEFT_OUT)]


def family(id):
    is_brax = re.search(r"_\d+[x|]\d+$", id)
    return "brax" if is_brax else re.sub(r"_\da_", "_", id)


@pytest.mark.parametrize("id", by_family(IDS, family))
def test_every_env_fits_the_engine(id):
    assert_traces(jv.from_jaxmarl(jaxmarl.make(id)))


def beside(env, steps):
    def reset(key):
        return env.reset(key)[::-1]

    def step(key, state, action):
        obs, new, reward, dones, _ = env.step_env(key, state, action)
        return new, obs, dones["__all__"], (obs, reward, dones)

    return beside_own_loop(jv.from_jaxmarl(env), steps, reset, step)


@pytest.mark.parametrize(
    ("id", "settings"),
    [
        ("MPE_simple_spread_v3", {"max_steps": 5}),
        ("MPE_simple_speaker_listener_v4", {"max_steps": 5}),
        ("overcooked", {"max_steps": 5}),
        ("coin_game", {"num_inner_steps": 2, "num_outer_steps": 3}),
    ],
)
def test_steps_are_jaxmarls_own_and_its_limit_is_a_truncation(id, settings):
    ts, obs, (final_obs, reward, dones) = beside(jaxmarl.make(id, **settings), 14)
    over = dones.pop("__all__")
    assert_close((ts.obs, ts.final_obs, ts.reward, ts.truncated), (obs, final_obs, reward, over))
    assert_close(ts.info["agent_truncated"], dones)
    assert over.sum() == 8 and not np.any([ts.terminated, *ts.info["agent_terminated"].values()])


def test_units_that_die_leave_the_game_and_a_lost_battle_is_a_termination():
    env = jaxmarl.make("HeuristicEnemySMAX", scenario=map_name_to_scenario("3m"), max_steps=16)
    ts, obs, (final_obs, reward, dones) = beside(env, 60)
    assert_close((ts.obs_info["world_state"], ts.done), (obs["world_state"], dones["__all__"]))
    everyone_dead = np.all([dones[name] for name in env.agents], 0)
    np.testing.assert_array_equal(ts.terminated, everyone_dead)
    assert ts.terminated.any() and ts.truncated.any()
    for name in env.agents:
        alive = ts.obs_info["alive"][name]
        acted = np.vstack([np.ones_like(alive[:1]), alive[:-1]])
        np.testing.assert_array_equal(alive, ts.first | ~dones[name])
        np.testing.assert_array_equal(ts.info["agent_terminated"][name], acted & dones[name])
        assert_close((ts.obs[name], ts.reward[name]), (obs[name], reward[name] * acted))
        assert_close(ts.final_obs[name], final_obs[name])
        assert not alive.all()


def test_hanabi_is_played_with_its_legal_moves():
    env = jaxmarl.make("hanabi")
    states, actions, ts = play(jv.from_jaxmarl(env), 30)
    for name, legal in jax.vmap(env.get_legal_moves)(states).items():
        assert jnp.take_along_axis(legal, actions[name][:, None], 1).all()
    assert ts.terminated.any() and not ts.truncated.any()


def test_braxs_autoreset_is_taken_off():
    env = jaxmarl.make("hopper_3x1", episode_length=3)
    _, _, ts = play(jv.from_jaxmarl(env), 7)
    assert ts.truncated.sum() == 8 and not ts.terminated.any()
    starts, ends = ts.obs["agent_0"][ts.done], ts.final_obs["agent_0"][ts.done]
    assert len(np.unique(np.vstack([starts, ends]), axis=0)) == 16


def test_it_passes_the_check_as_lanes():
    games = jv.vectorize(jv.from_jaxmarl(jaxmarl.make("MPE_simple_spread_v3")), 2)
    jv.check_env(jv.AgentsAsLanes(games), steps=30)


def test_it_draws_where_the_library_gives_an_array():
    assert_draws(jv.from_jaxmarl(jaxmarl.make("storm_2p")))


def test_a_wrapper_outside_its_autoreset_is_refused():
    with pytest.raises(TypeError, match=r"LogWrapper.*jv\.Monitor"):
        jv.from_jaxmarl(LogWrapper(jaxmarl.make("switch_riddle")))
