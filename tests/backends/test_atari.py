"""`from_atari`, beside ALE's own vector env."""

import jax
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from kit import scan

import jaxvec as jv

PLAIN = {"noop_max": 0, "use_fire_reset": False, "reward_clipping": False}
ACTIONS = np.random.default_rng(0).integers(0, 6, (800, 2), np.int32)


def play_ale(game, actions, **settings):
    env = AtariVectorEnv(game, 2, repeat_action_probability=0.25, **PLAIN | settings)
    first, _ = env.reset(seed=np.array([7, 3]))
    return first, [env.step(action) for action in actions]


@pytest.mark.parametrize(("mode", "theirs"), [("same_step", "SameStep"), ("next_step", "NextStep")])
def test_steps_are_ales_own(mode, theirs):
    limit, actions = {"max_num_frames_per_episode": 300}, ACTIONS[:170]
    first, steps = play_ale("pong", actions, autoreset_mode=theirs, **limit)
    with jv.from_atari("ALE/Pong-v5", 2, autoreset=mode, **limit) as env:
        state, ts = env.reset([7, 3])
        assert (ts.obs.shape, ts.obs.dtype, env.max_episode_steps) == ((2, 4, 84, 84), "u1", 75)
        np.testing.assert_array_equal(ts.obs, first)
        _, seen = jax.device_get(scan(env, state, actions))
    for index, ours in enumerate([seen.obs, seen.reward, seen.terminated, seen.truncated]):
        np.testing.assert_array_equal(ours, [step[index] for step in steps])
    assert seen.truncated.sum() == 4 and seen.reward.any()
    finals = [step[4].get("final_obs", step[0]) for step in steps]
    np.testing.assert_array_equal(seen.final_obs[seen.done], np.array(finals)[seen.done])


def test_an_export_gives_frames_that_are_the_callers_own():
    limit, actions = {"max_num_frames_per_episode": 40}, ACTIONS[:25]
    _, steps = play_ale("pong", actions, autoreset_mode="SameStep", **limit)
    with jv.to_gym(jv.from_atari("Pong", 2, **limit)) as env:
        env.reset(seed=[7, 3])
        seen = [env.step(action) for action in actions]
    np.testing.assert_array_equal([x[0] for x in seen], [x[0] for x in steps])
    np.testing.assert_array_equal(np.stack(seen[9][4]["final_obs"]), steps[9][4]["final_obs"])


def test_the_dqn_protocol_still_scores_whole_games():
    # With five frames a stack, the starts are too large to come with each step.
    start = {"noop_max": 30, "use_fire_reset": True, "stack_num": 5}
    _, steps = play_ale("space_invaders", ACTIONS, autoreset_mode="SameStep", **start)
    frames, scores, over = (np.array([step[i] for step in steps]) for i in range(3))
    games = jv.from_atari("space_invaders", 2, episodic_life=True, reward_clipping=True, **start)
    with jv.Monitor(games) as env:
        _, seen = jax.device_get(scan(env, env.reset([7, 3])[0], ACTIONS))
    np.testing.assert_array_equal(seen.obs, frames)
    np.testing.assert_array_equal(seen.reward, np.sign(scores))
    np.testing.assert_array_equal(seen.info["_episode"], over)
    lost = seen.terminated & ~over
    np.testing.assert_array_equal(seen.final_obs[lost], frames[lost])
    lane = over.any(0).argmax()
    end = over[:, lane].argmax() + 1
    assert seen.terminated[:end, lane].sum() == 3
    assert seen.info["episode"]["r"][end - 1, lane] == scores[:end, lane].sum() > 20


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_a_games_last_step_counts_in_its_score(mode):
    _, steps = play_ale("pong", ACTIONS[:100])
    end = 1 + min(i for i, step in enumerate(steps) if step[1][0])
    limit = {"max_num_frames_per_episode": 4 * end}
    with jv.Monitor(jv.from_atari("Pong", 2, reward_clipping=True, autoreset=mode, **limit)) as env:
        _, seen = jax.device_get(scan(env, env.reset([7, 3])[0], ACTIONS[:end]))
    assert seen.done[-1, 0] and seen.info["episode"]["r"][-1, 0] == steps[end - 1][1][0] != 0


def test_a_step_may_be_sent_and_dropped():
    with jv.from_atari("MsPacman", 2, stack_num=1) as env:
        expected = env.step(env.reset(0)[0], [1, 2])[1].obs
        env.send(env.reset(1)[0], [0, 0])
        np.testing.assert_array_equal(env.recv(env.send(env.reset(0)[0], [1, 2]))[1].obs, expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: jv.from_atari("Pnog"), "Did you mean 'Pong'"),
        (lambda: jv.from_atari("PongNoFrameskip-v4"), "not a game of ALE"),
        (lambda: jv.from_atari("Pong", autoreset="disabled"), "use jv.from_gym"),
        (lambda: jv.from_atari("Pong", episodic_life=True, autoreset="next_step"), "same_step"),
        (lambda: jv.from_atari("Pong", frame_skip=2), "Did you mean 'frameskip'"),
        (lambda: jv.from_atari("Pong", stack_num=0), "stack_num must be from 1"),
        (lambda: jv.TimeLimit(jv.from_atari("Pong"), 5), "control of single lanes"),
        (lambda: jv.from_atari("Pong").reset([2**31]), "below 2\\^31"),
        (lambda: jv.from_atari("Pong").render(None), "cannot be drawn"),
    ],
)
def test_what_it_cannot_do_is_refused(use, message):
    with pytest.raises((TypeError, ValueError, jv.HostEnvError), match=message):
        use()
