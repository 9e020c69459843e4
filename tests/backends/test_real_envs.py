"""Real simulators, old gym and ready vector envs, against plain Python loops."""

import ale_py
import chex
import gym
import gymnasium
import host_envs
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from kit import envpool_cartpoles, lane, play, scan

import jaxvec as jv

pytestmark = pytest.mark.slow

gymnasium.register_envs(ale_py)


def draw_actions(env, steps):
    return np.asarray(jax.vmap(env.sample_action)(jax.random.split(jax.random.key(0), steps)))


def plain_loop(env, seed, actions):
    rows, _ = [], env.reset(seed=seed)
    for action in actions:
        final_obs, reward, terminated, truncated, _ = env.step(action)
        obs = env.reset()[0] if terminated or truncated else final_obs
        rows.append((obs, final_obs, reward, terminated, truncated))
    return jax.tree.map(lambda *column: np.array(column), *rows)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "id", ["HalfCheetah-v5", "Hopper-v5", "LunarLander-v3", "ALE/Pong-v5", "MiniGrid"]
)
def test_a_simulator_matches_a_plain_loop(id, workers):
    def factory():
        if id == "MiniGrid":
            env = gymnasium.make("minigrid:MiniGrid-LavaGapS5-v0", max_steps=20)
            return gymnasium.wrappers.FilterObservation(env, ["image", "direction"])
        return gymnasium.make(id, max_episode_steps=45)

    arguments = {} if id == "MiniGrid" else {"max_episode_steps": 45}
    with jv.from_gym(factory if id == "MiniGrid" else id, 3, workers=workers, **arguments) as env:
        actions = draw_actions(env, 100)
        _, ts = scan(env, env.reset([10, 11, 12])[0], actions)
    assert (ts.done.sum(0) >= 2).all()
    for i in range(3):
        ours = jax.tree.map(
            lambda x, i=i: np.asarray(x[:, i]),
            (ts.obs, ts.final_obs, ts.reward, ts.terminated, ts.truncated),
        )
        theirs = plain_loop(factory(), 10 + i, actions[:, i])
        chex.assert_trees_all_equal(
            ours, jax.tree.map(lambda t, o: t.astype(o.dtype), theirs, ours)
        )


def old_counter(length=3, five_values=False):
    class OldCounter(gym.Env):
        observation_space = gym.spaces.Box(0, 1e6, (), np.float32)
        action_space = gym.spaces.Discrete(2)
        seeded = None

        def seed(self, seed=None):
            self.seeded = seed

        def reset(self):
            self.t = 0
            return 0.0

        def step(self, action):
            self.t += 1
            return self.t, 1, self.t >= length, {}

    class Counter026(OldCounter):
        def reset(self, *, seed=None, options=None):
            self.seeded = self.seeded if seed is None else seed
            return super().reset(), {}

        def step(self, action):
            return *super().step(action)[:3], False, {}

    return Counter026() if five_values else OldCounter()


@pytest.mark.parametrize("five_values", [False, True])
def test_a_legacy_counter_is_the_same_as_gymnasiums(five_values, mode):
    with jv.from_gym(old_counter, 2, workers=0, autoreset=mode, five_values=five_values) as env:
        _, ts = play(env, 7, [3, 4])
        assert env.get_attr("seeded") == (3, 4)
        assert env.single_observation_space == host_envs.Counter.observation_space
    expected = play(jv.from_gym(host_envs.Counter, 2, workers=0, autoreset=mode), 7)[1]
    chex.assert_trees_all_equal(ts, expected)


@pytest.mark.parametrize(("length", "flags"), [(9, [False, True]), (3, [True, False])])
def test_old_gyms_time_limit_becomes_truncated(length, flags):
    env = jv.from_gym(lambda: gym.wrappers.TimeLimit(old_counter(length), 3), workers=0)
    _, ts = play(env, 3, [8])
    assert [lane(ts.terminated)[-1], lane(ts.truncated)[-1]] == flags
    assert env.get_attr("seeded") == (8,)


@pytest.mark.parametrize("id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_real_old_gym_envs_match_a_plain_loop(id):
    with jv.from_gym(lambda: gym.make(id), workers=1) as env:
        actions = draw_actions(env, 210)
        _, ts = scan(env, env.reset([5])[0], actions)
    theirs, rows = gym.make(id), []
    theirs.reset(seed=5)
    for action in actions[:, 0]:
        obs, _, done, _ = theirs.step(action if action.ndim else int(action))
        rows.append([*np.ravel(obs), done])
        if done:
            theirs.reset()
    ours = np.column_stack([x.reshape(210, -1) for x in jax.tree.leaves((ts.final_obs, ts.done))])
    np.testing.assert_array_equal(ours, rows)
    assert ts.done.any()


@pytest.mark.parametrize("ours", ["same_step", "next_step"])
@pytest.mark.parametrize("id", ["CartPole-v1", "Blackjack-v1", "Taxi-v4"])
def test_a_ready_vector_env_matches_single_envs(id, ours):
    settings = {"autoreset_mode": AutoresetMode[ours.upper()]}
    vector = gymnasium.make_vec(id, 3, "sync", vector_kwargs=settings)
    results, keys = [], {"action_mask": gymnasium.spaces.MultiBinary(6)}
    for source in (vector, id):
        with jv.Monitor(jv.from_gym(source, 3, workers=0, info_keys=keys, autoreset=ours)) as env:
            _, ts = scan(env, env.reset(1)[0], draw_actions(env, 210))
        infos = jv.select(ts.valid, ts.info, jax.tree.map(np.zeros_like, ts.info))
        results.append((ts.replace(info=infos, reset_info=None), ts.obs_info))
    chex.assert_trees_all_equal(*results)


@pytest.mark.parametrize("kind", ["numpy", "envpool"])
def test_batched_simulators_keep_their_own_autoreset(kind):
    def make():
        if kind == "numpy":
            return gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
        return envpool_cartpoles(4, seed=3)

    env, theirs = jv.Monitor(jv.from_gym(make())), make()
    actions = draw_actions(env, 80)
    state, ts = scan(env, env.reset([3, 4, 5, 6] if kind == "numpy" else None)[0], actions)
    theirs.reset(seed=3 if kind == "numpy" else None)
    np.testing.assert_array_equal(ts.obs, [theirs.step(action)[0].copy() for action in actions])
    assert env.autoreset == "next_step"
    np.testing.assert_array_equal(ts.valid[1:], ~ts.done[:-1])
    stats = jv.Monitor.stats(state)
    assert stats["count"] == int(ts.done.sum()) > 4 and stats["mean_return"] == stats["mean_length"]
    result = jv.evaluate(env, lambda key, obs: env.sample_action(key), 0, 6)
    assert not result.cut.any() and (result.returns == result.lengths.astype(float)).all()


def test_what_a_ready_vector_env_cannot_do_is_refused():
    class Ender(jv.Wrapper):
        def advance(self, state, action, active):
            state, ts = self.env.advance(state, action, active)
            return state, ts.replace(truncated=active)

    vector = gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point")
    env = jv.from_gym(vector)
    for misuse in (
        lambda: jv.from_gym(vector, autoreset="same_step"),
        lambda: jv.TimeLimit(env, 5),
        lambda: jv.ActionRepeat(jv.Monitor(env), 2),
        lambda: env.reset_where(*env.reset(0), [True, False]),
    ):
        with pytest.raises((TypeError, ValueError), match="an id or a factory"):
            misuse()
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
    for source in (vector, gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs=same_step)):
        with pytest.raises(jax.errors.JaxRuntimeError, match="an id or a factory"):
            jax.block_until_ready(play(Ender(jv.from_gym(source)), 2))
    with pytest.raises(ValueError, match="seeded only when it is made"):
        jv.from_gym(envpool_cartpoles(2)).reset(0)


def test_ales_vector_env_takes_any_seed():
    from ale_py.vector_env import AtariVectorEnv

    with jv.from_gym(AtariVectorEnv("pong", 2)) as env:
        assert all(env.reset(seed)[1].first.all() for seed in range(6))


def test_a_wrapped_envpool_needs_no_seed():
    env = jv.Monitor(jv.from_gym(envpool_cartpoles(2)))
    jv.check_env(jv.FrameStack(env, 2), steps=5)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_id_that_only_old_gym_knows(workers):
    gym.register(
        "OldPole-v0", entry_point="gym.envs.classic_control:CartPoleEnv", max_episode_steps=3
    )
    with jv.from_gym("OldPole-v0", workers=workers) as env:
        assert play(env, 3)[1].truncated.ravel().tolist() == [False, False, True]
        assert env.max_episode_steps == 3
