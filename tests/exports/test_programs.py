"""What programs that were written for Gymnasium and old gym take for granted."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import gym
import gymnasium
import host_envs
import jax
import minigrid
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box, Discrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from kit import build

import jaxvec as jv
from jaxvec.exports import neighbours

DOOR = partial(minigrid.envs.FetchEnv, size=5, max_steps=3)
MODES = {"same_step": AutoresetMode.SAME_STEP, "next_step": AutoresetMode.NEXT_STEP}


def assert_same_run(ours, theirs, steps, seed=0):
    """Rewards have JAX's precision, and all else is exact."""
    assert ours.observation_space == theirs.observation_space
    assert data_equivalence(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0], exact=True)
    theirs.action_space.seed(0)
    for step in range(steps):
        action = theirs.action_space.sample()
        got, wanted = ours.step(action), theirs.step(action)
        assert data_equivalence(got[:1] + got[2:4], wanted[:1] + wanted[2:4], exact=True)
        np.testing.assert_allclose(got[1], wanted[1], 1e-6)
        finals = [list(x[4].get("final_obs", ())) for x in (got, wanted)]
        np.testing.assert_equal(*finals)
        if step == 3:
            shown = [
                x.reset(options={"reset_mask": np.array([True, False])}) for x in (ours, theirs)
            ]
            assert data_equivalence(shown[0][0], shown[1][0], exact=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_bare_host_env_gives_gymnasiums_very_numbers(mode):
    hopper = partial(gymnasium.make, "Hopper-v5", max_episode_steps=3)
    with jv.to_gym(jv.from_gym(hopper, 2, workers=0, autoreset=mode)) as env:
        assert_same_run(env, SyncVectorEnv([hopper] * 2, autoreset_mode=MODES[mode]), 9, 2**40)


def test_a_wrapped_host_env_keeps_its_float64_space():
    tenth = partial(host_envs.Scripted, Box(-0.4, 0.4, (1,), np.float64), [np.array([0.4])])
    env = jv.from_gym(tenth, workers=0)
    export = jv.to_gym(jv.Monitor(env))
    assert export.single_observation_space == Box(-0.4, 0.4, (1,), np.float64)
    assert export.reset()[0].tolist() == export.step([0])[0].tolist() == [[0.4]]
    assert jv.to_gym(jv.NormalizeObservation(env)).single_observation_space.dtype == np.float32


@pytest.mark.parametrize(
    ("mode", "workers", "wrap"), [("same_step", 1, jv.Monitor), ("next_step", 0, lambda x: x)]
)
def test_a_mission_passes_through(mode, workers, wrap):
    with wrap(jv.from_gym(DOOR, 2, workers=workers, autoreset=mode)) as env:
        assert_same_run(jv.to_gym(env), SyncVectorEnv([DOOR] * 2, autoreset_mode=MODES[mode]), 9)
        with pytest.raises(TypeError, match=r"'mission'.*FilterObservation"):
            jax.jit(env.reset)(0)
        with pytest.raises(TypeError, match=r"'mission'.*FilterObservation"):
            jv.to_gym(jv.FlattenObservation(env))


def test_text_actions_pass_through():
    with jv.to_baselines(jv.from_gym(partial(host_envs.Mirror, Text(5)), 2, workers=2)) as env:
        env.reset()
        obs, _, _, infos = env.step(("go", "stay"))
        assert (obs, infos) == (("go", "stay"), [{}, {}])
        with pytest.raises(ValueError, match="tuple of 2"):
            env.step("go")


def test_a_dict_keeps_its_order(backend):
    mirror = build(backend, "Mirror", 2)
    env = jv.to_gym(mirror)
    shown = env.reset(seed=0)[0], env.step(env.action_space.sample())[0]
    for part in (*shown, env.observation_space, env.action_space, mirror.observation_space):
        assert list(part.keys()) == ["z", "a", "m", "x"]


def test_the_idioms_of_gymnasiums_sync_env():
    def seeded():
        env = gymnasium.make("FrozenLake-v1", render_mode="rgb_array")
        env.action_space.seed(1)
        return env

    ours, theirs = jv.to_gym(jv.from_gym(seeded, 9, workers=0)), SyncVectorEnv([seeded] * 9)
    assert ours.action_space.sample().tolist() == theirs.action_space.sample().tolist()
    assert ours.envs[0].spec.id == "FrozenLake-v1" and not hasattr(jv.to_gym(build("pure")), "envs")
    ours.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        ours.reset()


def test_tuple_actions_may_come_by_lane():
    pair = partial(host_envs.Mirror, Tuple([Discrete(3)] * 2))
    three, two = (jv.to_baselines(jv.from_gym(pair, count, workers=0)) for count in (3, 2))
    three.reset()
    assert np.array(three.step([(0, 1), (2, 2), (1, 0)])[0]).tolist() == [[0, 2, 1], [1, 2, 0]]
    with pytest.raises(ValueError, match="by lane or by part"):
        two.step([(0, 1), (2, 2)])


def test_a_wrapper_attribute_is_a_field():
    env = gymnasium.make("jaxvec/CartPole-v1")
    env.reset(seed=0)
    weak = env.step(1)[0]
    env.set_wrapper_attr("force_mag", 100)
    env.reset(seed=0)
    assert env.step(1)[0][1] > weak[1] + 1.5
    assert env.get_wrapper_attr("force_mag") == env.unwrapped.force_mag == 100
    assert gymnasium.make("jaxvec/CartPole-v1").unwrapped.force_mag == 10


def test_gymnasiums_statistics_count_right_or_are_refused(monkeypatch):
    def lengths(mode):
        env = vector.RecordEpisodeStatistics(jv.to_gym(build("pure", autoreset=mode)))
        env.reset()
        for _ in range(8):
            env.step([0])
        return list(env.length_queue)

    assert lengths("next_step") == [3, 3]
    if neighbours._COUNTS_SAME_STEP:
        assert lengths("same_step") == [3, 3]
    monkeypatch.setattr(neighbours, "_COUNTS_SAME_STEP", False)
    with pytest.raises(TypeError, match='autoreset="next_step"'):
        lengths("same_step")


def test_next_step_mode_suits_gymnasiums_observation_wrappers():
    env = jv.to_gym(jv.make("CartPole-v1", 2, autoreset="next_step"))
    env = vector.NormalizeObservation(vector.FlattenObservation(env))
    env.reset(seed=0)
    assert env.step([0, 1])[0].shape == (2, 4)


@pytest.mark.parametrize(
    ("id", "options", "start"),
    [
        ("CartPole-v1", {"low": 0.03, "high": 0.03}, [0.03] * 4),
        ("MountainCar-v0", {"low": -0.4}, [-0.4, 0]),
        ("Acrobot-v1", {"low": 0, "high": np.array(0)}, [1, 0, 1, 0, 0, 0]),
        ("Pendulum-v1", {"x_init": 0, "y_init": 0}, [1, 0, 0]),
    ],
)
def test_reset_options_hold_for_one_reset(id, options, start):
    env = gymnasium.make(f"jaxvec/{id}")
    np.testing.assert_allclose(env.reset(seed=0, options=options)[0], start, atol=1e-6)
    assert not np.allclose(env.reset()[0], start)
    for bad in ({"low": 1, "high": 0}, {"lo": 0}):
        with pytest.raises(ValueError, match="lo"):
            env.reset(options=bad)


def test_the_specs_are_gymnasiums():
    for id in set(jv.registry.catalog.BUILT_IN) - {"Maze-v0"}:
        ours, theirs = gymnasium.make(f"jaxvec/{id}"), gymnasium.make(id)
        assert ours.spec.reward_threshold == theirs.spec.reward_threshold
        assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]


def test_large_seeds_and_a_first_reset_with_a_full_mask():
    env = jv.to_gym(jv.make("CartPole-v1", 2))
    first = env.reset(seed=2**32, options={"reset_mask": np.ones(2, bool)})[0]
    assert (env.reset(seed=2**32 - 1)[0][1] == first[0]).all()
    assert (env.reset(seed=0)[0] != first).all()


@pytest.mark.slow
def test_a_fork_after_jax_has_run_is_refused():
    code = """
import gymnasium, jaxvec, signal
signal.alarm(60)
gymnasium.make("jaxvec/CartPole-v1").reset()
gymnasium.make_vec("jaxvec/CartPole-v1", 2, "async", vector_kwargs={"context": "fork"}).reset()
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "RuntimeError: JAX had run before this process was forked" in errors


def test_old_gyms_idioms():
    env = jv.to_baselines(jv.make("Pendulum-v1", 5), batched_spaces=True)
    assert gym.wrappers.NormalizeObservation(env).obs_rms.mean.shape == (3,)
    env = jv.to_baselines(build("host", num_envs=2))
    env.reset_async(seed=3)
    env.reset_wait(seed=3)
    env.reset_async()
    env.reset_wait(seed=7, options={"level": 1})
    (first,) = env[:1]
    assert [first.calls[i][1:] for i in (0, -1)] == [(3, None), (7, {"level": 1})]
    assert len(first.calls) == 3
    env.close(timeout=1)
    assert env.closed


def test_a_ready_vector_envs_last_infos_arrive():
    ready = SyncVectorEnv([host_envs.Counter], autoreset_mode=AutoresetMode.SAME_STEP)
    env = jv.to_baselines(jv.from_gym(vector.RecordEpisodeStatistics(ready)))
    env.reset()
    (last,) = [env.step([0])[3] for _ in range(3)][-1]
    assert (last["t"], last["episode"]["l"]) == (3, 3)

    settings = {"max_num_frames_per_episode": 8, "noop_max": 0, "use_fire_reset": False}
    games = AtariVectorEnv("breakout", 1, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
    env = jv.to_baselines(jv.from_gym(games, info_keys="lives"))
    env.reset(seed=0)
    _, _, done, (last,) = [env.step([0]) for _ in range(2)][-1]
    assert done.all() and last["lives"] == 5


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_to_baselines_can_be_copied(clone):
    env = jv.to_baselines(jv.make("CartPole-v1", 2))
    env.reset(seed=0)
    env.step_async([0, 1])
    env.step_wait()
    twin = clone(env)
    assert (twin.step([1, 1])[0] == env.step([1, 1])[0]).all()


def test_step_async_keeps_the_callers_settings():
    with jax.enable_x64(True):
        env = jv.to_baselines(jv.make("Pendulum-v1", 2))
        env.reset(seed=0)
        env.step_async(np.zeros((2, 1)))
        assert env.step_wait()[1].dtype == np.float64
