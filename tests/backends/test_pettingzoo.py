"""`from_pettingzoo`, beside PettingZoo's own loop."""

from functools import partial

import gymnasium
import host_envs
import host_games
import jax
import numpy as np
import pytest
from kit import scan
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo.classic import tictactoe_v3

import jaxvec as jv


@pytest.mark.parametrize(
    ("module", "settings", "workers"),
    [
        (simple_spread_v4, {}, 2),
        (simple_tag_v4, {"continuous_actions": True}, 0),
        (simple_speaker_listener_v4, {}, 0),
    ],
)
def test_steps_are_mpes_own(module, settings, workers):
    make = partial(module.parallel_env, max_cycles=4, **settings)
    with jv.from_pettingzoo(make, 2, workers=workers) as env:
        actions = jax.device_get(jax.vmap(env.sample_action)(np.arange(10)))
        _, steps = jax.device_get(scan(env, env.reset([7, 8])[0], actions))
    assert steps.truncated.sum() == 4 and not steps.terminated.any()
    for lane, seed in enumerate([7, 8]):
        theirs = make()
        theirs.reset(seed)
        assert env.agents == tuple(theirs.possible_agents)
        for t in range(10):
            action, ts = jax.tree.map(lambda x, at=(t, lane): x[at], (actions, steps))
            obs, rewards, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_equal((ts.final_obs, ts.info["world_state"]), (obs, theirs.state()))
            np.testing.assert_equal(ts.reward, {k: np.float32(x) for k, x in rewards.items()})
            assert (ts.info["agent_terminated"], ts.info["agent_truncated"]) == (
                terminated,
                truncated,
            )
            if not theirs.agents:
                obs, _ = theirs.reset()
            np.testing.assert_equal((ts.obs, ts.obs_info["world_state"]), (obs, theirs.state()))


def test_an_env_that_draws_noise_as_it_observes_keeps_its_own_sequence():
    def make():
        env = simple_spread_v4.parallel_env()
        inner, observe = env.unwrapped, env.unwrapped.observe
        inner.observe = lambda agent: observe(agent) + inner.np_random.random(dtype=np.float32)
        return env

    theirs, moves = make(), dict.fromkeys(["agent_0", "agent_1", "agent_2"], np.zeros((3, 1), int))
    theirs.reset(5)
    expected = [theirs.step(dict.fromkeys(moves, 0))[0]["agent_1"] for _ in range(3)]
    with jv.from_pettingzoo(make, workers=0) as env:
        _, ts = scan(env, env.reset([5])[0], moves)
    np.testing.assert_array_equal(ts.obs["agent_1"][:, 0], expected)


def test_only_the_check_of_order_is_taken_off():
    bare, changed = games = [simple_spread_v4.parallel_env() for _ in range(2)]
    changed.aec_env.label = "a user's own"
    factories = [lambda game=game: game for game in games]
    with jv.from_pettingzoo(factories, workers=0, extras=False) as env:
        env.reset(0)
    assert type(bare.aec_env).__name__ == "AssertOutOfBoundsWrapper"
    assert changed.aec_env.label == "a user's own"


def test_attributes_pictures_and_the_check_reach_through_its_wrappers():
    with jv.from_pettingzoo("mpe/simple_spread-v4", 2, workers=1, render_mode="rgb_array") as env:
        jv.check_env(env, steps=3)
        env.set_attr("max_cycles", [1, 9])
        state, ts = env.step(env.reset(0)[0], env.sample_action(0))
        assert ts.truncated.tolist() == [True, False] and env.get_attr("steps") == (0, 1)
        assert env.call("state")[1].shape == (54,)
        assert env.render(state).shape == (2, 700, 700, 3)


def test_the_spare_env_leaves_the_others_able_to_draw_text():
    with jv.from_pettingzoo(simple_speaker_listener_v4, workers=1, render_mode="rgb_array") as env:
        assert env.render(env.reset(0)[0]).std() > 1


def test_the_flags_of_an_agent_that_left_earlier_do_not_count():
    class Harping(host_games.Relay):
        def step(self, actions):
            obs, rewards, ended, cut, infos = super().step(actions)
            return obs, rewards, ended, cut | {"c": self.t >= host_games.C_IS_TRUNCATED}, infos

    with jv.from_pettingzoo(Harping, workers=0) as env:
        _, ts = scan(env, env.reset(0)[0], jax.vmap(env.sample_action)(np.arange(6)))
    assert ts.terminated[-1] and not ts.truncated.any()
    assert ts.info["agent_truncated"]["c"].sum() == 1


def test_seeds_and_options_arrive_and_no_lanes_env_is_reset_unasked():
    with jv.from_pettingzoo(host_games.Relay, 2, workers=0) as env:
        env.reset([4, 5], options={"hard": True})
        assert env.get_attr("calls") == ([(4, {"hard": True})], [(5, {"hard": True})])


@pytest.mark.parametrize("where", ["obs", "info"])
def test_masks_are_found_wherever_the_env_keeps_them(where):
    def policy(key, carry, ts):
        return None, env.sample_action(key, ts.obs_info["action_mask"]), None

    with jv.from_pettingzoo(host_games.Picky, 2, workers=0, where=where) as games:
        jv.check_env(games, steps=6)
        env = jv.AgentsAsLanes(games)
        assert jv.evaluate(env, policy, 0, 8, carry=None).returns.tolist() == [4] * 8


def test_infos_are_by_agent():
    with jv.from_pettingzoo(host_games.Relay, workers=0, info_keys="lap") as games:
        env = jv.Monitor(jv.ActionRepeat(games, 3), info_keys="lap")
        _, ts = jax.device_get(env.step(env.reset(0)[0], env.sample_action(0)))
        np.testing.assert_equal(ts.info["episode"]["lap"], {"a": [2], "b": [np.nan], "c": [np.nan]})
        np.testing.assert_equal(ts.info["_lap"], {"a": [True], "b": [False], "c": [False]})

        team = jv.to_gym(jv.TransformReward(games, lambda r: r["a"]))
        team.reset()
        info = team.step(team.action_space.sample())[-1]
        assert (info["a"]["lap"], info["lap"]["a"], "b" in info["lap"]) == ([1], [1], False)


def test_a_misspelt_info_is_found():
    with jv.from_pettingzoo(host_games.Relay, workers=0, info_keys="laps", length=1) as env:
        state, _ = env.reset(0)
        with pytest.raises(ValueError, match="Did you mean 'lap'"):
            env.step(state, env.sample_action(0))


def test_a_fault_names_its_lane_and_a_stale_state_is_caught():
    with jv.from_pettingzoo(host_games.Picky, 2, where="obs", workers=2) as env:
        state, _ = env.reset(0)
        with pytest.raises(jv.HostEnvError, match="lane 1 failed in a step"):
            env.step(state, {0: [0, 2], 1: [1, 1]})
        with pytest.raises(jv.StaleStateError):
            env.step(state, {0: [0, 0], 1: [1, 1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jv.from_pettingzoo(tictactoe_v3.env, workers=0), "turn-based.*parallel_env"),
        (lambda: jv.from_pettingzoo(tictactoe_v3, workers=0), "turn-based.*parallel_env"),
        (lambda: jv.from_gym(tictactoe_v3.env, workers=0), "turn-based"),
        (lambda: jv.from_pettingzoo(host_games.Relay()), "takes a factory"),
        (lambda: jv.from_pettingzoo(host_envs.Counter, workers=0), "use jv.from_gym"),
        (lambda: jv.from_gym(host_games.Relay, workers=0), "use jv.from_pettingzoo"),
        (lambda: jv.vectorize(host_games.Relay(), 1), "use jv.from_pettingzoo"),
        (lambda: jv.from_pgx(gymnasium.make("CartPole-v1")), "use jv.from_gym"),
        (lambda: jv.from_gymnax(object()), "has no `reset_env`"),
    ],
)
def test_the_wrong_door_names_the_right_one(call, message):
    with pytest.raises((TypeError, jv.HostEnvError), match=message):
        call()
