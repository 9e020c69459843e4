"""Making envs and wrappers, and the errors for misuse."""

import dataclasses
import pickle
import subprocess
import sys

import chex
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Text
from gymnasium.vector import AutoresetMode
from kit import Counter, Echo, Mirror, build, lane, play
from scipy import stats

import jaxvec as jv


def test_an_env_is_a_frozen_pytree():
    class Grid(Counter):
        size: int = jv.static(9)

    env = Grid(length=5)
    assert jax.tree.leaves(env) == [5]
    assert (env.replace(size=4).size, env.size) == (4, 9)
    with pytest.raises(dataclasses.FrozenInstanceError):
        env.length = 1
    with pytest.raises(ValueError, match="Did you mean 'length'"):
        env.replace(lenght=2)
    with pytest.raises(ValueError, match="can differ between lanes"):
        jv.vectorize(env, 2).reset(0, fields={"size": [1, 2]})


def test_overriding_a_field_needs_its_annotation():
    with pytest.raises(TypeError, match="annotation"):

        class Long(Counter):
            length = 10


def test_traced_fields_take_their_spaces_from_the_defaults():
    def final_speed(max_speed):
        env = jv.make("Pendulum-v1", 1, max_speed=max_speed)
        assert env.single_observation_space.high[2] == 8
        return abs(env.step(env.reset(0)[0], np.ones((1, 1)))[1].obs[0, 2])

    np.testing.assert_allclose(jax.vmap(final_speed)(jnp.array([0.001, 0.002])), [0.001, 0.002])

    class NoDefault(jv.Env):
        reach: float
        action_space = Discrete(2)
        observation_space = property(lambda self: Box(0, float(self.reach), ()))

    with pytest.raises(TypeError, match="no default"):
        jax.jit(lambda reach: jv.vectorize(NoDefault(reach), 1))(1.0)


def test_model_and_env_state_reach_through_wrappers():
    env = jv.Monitor(jv.TimeLimit(jv.vectorize(Counter(9), 2), 5))
    assert env.model == Counter(9)
    assert env.env_state(play(env, 3)[0]).tolist() == [3, 3]
    assert repr(env) == "Monitor(TimeLimit(Counter(num_envs=2, autoreset='same_step')))"
    assert env.unwrapped is env.env.env
    with pytest.raises(TypeError, match="needs a pure env"):
        _ = jv.Monitor(build("host")).model
    with pytest.raises(TypeError, match="needs a host env"):
        env.get_attr("length")


def test_render_draws_each_lane_with_its_fields():
    class Drawn(Counter):
        def render(self, state):
            return np.full((1, 2, 3), state + self.length, np.uint8)

    env = jv.Monitor(jv.vectorize(Drawn(), 3))
    state, _ = play(env, 1, fields={"length": [10, 20, 30]})
    assert env.render(state).shape == (3, 1, 2, 3)
    assert env.render(state, [2, 0])[:, 0, 0, 0].tolist() == [31, 11]


def test_gymnasiums_names_for_the_modes_are_taken(backend):
    assert build(backend, autoreset=AutoresetMode.NEXT_STEP).autoreset == "next_step"


def test_register_and_make():
    jv.register("Counter-v0", Counter, max_episode_steps=2, length=5)
    assert lane(play(jv.make("Counter-v0"), 2)[1].truncated) == [False, True]
    _, ts = play(jv.make("Counter-v0", max_episode_steps=-1, length=3), 3)
    assert (lane(ts.truncated), lane(ts.terminated)) == ([False] * 3, [False, False, True])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jv.make("cartpole-v2"), "Did you mean 'CartPole-v1'"),
        (lambda: jv.make("Hopper-v5"), r"jv.from_gym\('Hopper-v5'\)"),
        (lambda: jv.make("CartPole-v1", gravty=1), "Did you mean 'gravity'"),
        (lambda: jv.make("CartPole-v1", 0), "num_envs must be from 1"),
        (lambda: jv.make("CartPole-v1", 10**12), "num_envs must be from 1 to"),
        (lambda: jv.make("CartPole-v1", 2.0), "must be a Python int"),
        (lambda: jv.make("CartPole-v1", autoreset="on"), "'same_step'"),
        (lambda: jv.make("CartPole-v1", max_episode_steps=0), "-1 for none"),
        (lambda: jv.make("CartPole-v1", 2, gravity=[9, 8]), "one a lane, use env.reset"),
        (lambda: jv.make("CartPole-v1", gravity="9"), "one number"),
        (lambda: jv.vectorize(build("pure"), 2), "already a batch"),
        (lambda: jv.from_gym(Counter), "jv.vectorize"),
        (lambda: jv.ClipReward(build("pure"), (-1, 1)), "low must be a number"),
        (lambda: jv.shard(build("pure"), axis=0), "not a mesh axis"),
        (lambda: build("pure").step([0], build("pure").reset(0)[0]), "`state`.*got list"),
        (lambda: build("pure").reset_where(None, [True], None), "`ts`.*got list"),
        (lambda: jv.evaluate(build("pure"), lambda obs: obs, 0, 1), r"policy\(key, obs\)"),
        (lambda: jv.evaluate(build("pure"), lambda *_: 0, 0, 1, carry=0), "three values"),
        (lambda: jv.vectorize(Counter, 2), r"Write Counter\(\)"),
        (lambda: jv.Monitor(Counter()), "jv.vectorize"),
        (lambda: build("pure").reset(0, options={}), "fields="),
        (lambda: build("host").reset(0, fields={"length": [1]}), "options="),
        (lambda: build("pure", num_envs=2).reset(0, fields={"length": 3}), "leading axis of 2"),
        (lambda: jv.Monitor(build("pure")).step(build("pure").reset(0)[0], [0]), "another env"),
        (lambda: build("pure").step(build("pure").reset(0), [0]), "got tuple"),
        (lambda: build("pure").reset_where(*build("pure").reset(0), [0]), r"bool\[1\]"),
    ],
)
def test_misuse_says_what_to_do(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (0, r"shape \(\)"),
        ([0], r"shape \(1,\)"),
        ([[0], [1]], r"shape \(2, 1\)"),
        ([0.0, 1.0], "nothing is rounded"),
        ([0, 2], "2 in lane 1"),
        (np.array([0, 2**32]), "in lane 1"),
        (jnp.array([-1, 0]), "-1 in lane 0"),
    ],
)
def test_a_bad_action_is_refused_and_the_env_goes_on(backend, action, message):
    env = build(backend, num_envs=2)
    state, _ = env.reset(0)
    with pytest.raises((TypeError, ValueError), match=message):
        env.step(state, action)
    assert env.step(state, [0, 1])[1].obs.tolist() == [1, 1]


def test_compiled_code_clamps_a_discrete_action():
    env = jv.make("MountainCar-v0", 2)
    state, _ = env.reset(0)
    wild = jax.jit(env.step)(state, jnp.array([-5, 70]))
    chex.assert_trees_all_close(wild, env.step(state, [0, 2]))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, jnp.zeros(3), 0.0, False, False, {}), r"observation the shape \(3,\)"),
        ((0, 0.0, jnp.zeros(1), False, False, {}), "reward the shape"),
        ((0.5, 0.0, 0.0, False, False, {}), "From reset to step"),
        (((0, 0), 0.0, 0.0, False, False, {}), "From reset to step"),
        ((0, 0.0, 0.0, False, {}), "must return"),
    ],
)
def test_a_faulty_env_fails_at_reset(result, message):
    class Broken(Counter):
        def step(self, key, state, action):
            return result

    with pytest.raises((TypeError, ValueError), match=message):
        jv.vectorize(Broken(), 2).reset(0)


def test_text_is_no_space():
    class Chatty(Counter):
        observation_space = Text(5)

    with pytest.raises(TypeError, match="cannot be an array"):
        jv.vectorize(Chatty(), 1)


def test_nested_spaces_pass_through_unchanged(backend):
    env = build(backend, "Mirror", 50)
    state, ts = env.reset(0)
    action = jax.jit(env.sample_action)(jax.random.key(0))
    chex.assert_trees_all_equal(env.step(state, action)[1].obs, action, strict=True)
    assert env.observation_space.contains(jax.device_get(ts.obs))


def test_sampled_actions_cover_their_space():
    action = jv.vectorize(Mirror(), 3000).sample_action(0)
    assert np.unique(action["z"]).tolist() == list(range(256))
    assert np.unique(action["a"][0]).tolist() == [-1, 0, 1]
    assert np.unique(action["a"][1]).tolist() == [0, 1]
    assert [np.unique(column).tolist() for column in action["m"].T] == [[1, 2], [0, 1, 2]]


def test_sampled_boxes_follow_gymnasium():
    low, high = np.float32([-2, 1, -np.inf, -np.inf]), np.float32([5, np.inf, 3, np.inf])
    space = Box(low, high, seed=0)
    ours = jv.TransformAction(jv.vectorize(Echo(), 2000), lambda a: a[:1], space).sample_action(0)
    theirs = [space.sample() for _ in range(2000)]
    assert stats.ks_2samp(np.asarray(ours), theirs).pvalue.min() > 1e-3


def test_a_wrapper_with_all_four_hooks_has_any_state(backend):
    class Ends(jv.Wrapper):
        def start(self, request):
            inner, obs, info = self.env.start(request)
            return {"inner": inner, "ends": 0}, obs, info

        def advance(self, state, action, active):
            inner, ts = self.env.advance(state["inner"], action, active)
            return state | {"inner": inner}, ts.replace(reward=jnp.full(1, state["ends"], float))

        def finish(self, state, done):
            inner = self.env.finish(state["inner"], done)
            return {"inner": inner, "ends": state["ends"] + done.sum()}

        def restart(self, state, mask, request):
            inner, obs, info = self.env.restart(state["inner"], mask, request)
            return state | {"inner": inner}, obs, info

    state, ts = play(jv.TimeLimit(Ends(jv.Monitor(build(backend, length=9))), 2), 5)
    assert lane(ts.reward) == [0, 0, 1, 1, 2]
    assert jv.Monitor.stats(state)["count"] == 2


def test_a_forgotten_hook_is_named(backend):
    class Stateful(jv.Wrapper):
        def start(self, request):
            inner, obs, info = self.env.start(request)
            return (inner, 0), obs, info

    class Shifted(jv.Wrapper):
        def start(self, request):
            inner, obs, info = self.env.start(request)
            return inner, obs + 1, info

    with pytest.raises(TypeError, match="advance and finish and restart"):
        jv.Monitor(Stateful(build(backend))).reset(0)
    with pytest.raises(TypeError, match="also override restart"):
        Shifted(build(backend)).reset(0)
    with pytest.raises(TypeError, match="Override advance instead"):
        type("GymHabit", (jv.Wrapper,), {"step": lambda self, state, action: None})


def test_a_pure_stack_and_its_state_pickle():
    env = jv.Monitor(jv.make("CartPole-v1", 2))
    state, _ = play(env, 3)
    copy, copied_state = pickle.loads(pickle.dumps((env, state)))
    chex.assert_trees_all_equal(copy.step(copied_state, [0, 1]), env.step(state, [0, 1]))


def test_importing_is_lazy_and_changes_no_setting():
    code = """
import sys, jaxvec
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in jaxvec.__all__:
    getattr(jaxvec, name)
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_floats_take_jaxs_precision():
    space = Box(-1, 1, (2,), np.float64)
    env = jv.from_gym(lambda: host_envs.Mirror(space), workers=0)
    assert env.single_observation_space.dtype == env.action_space.dtype == np.float32


def test_the_advice_for_another_size_keeps_the_wrappers():
    with pytest.raises(TypeError, match="num_envs=8, and add the same wrappers"):
        jv.vectorize(jv.make("CartPole-v1"), 8)


def test_the_four_hooks_alone_make_a_backend():
    class Clock(jv.VecEnv):
        def start(self, request):
            return jnp.zeros(2), jnp.zeros(2), {}

        def advance(self, state, action, active):
            state = jnp.where(active, state + 1, state)
            return state, jv.TimeStep(state, state, state > 1, state > 9, {})

        def restart(self, state, mask, request):
            return jnp.where(mask, 0, state), jnp.zeros(2), {}

    env = jv.Monitor(Clock(2, "same_step", Box(0, 9, ()), Discrete(2)))
    assert lane(play(env, 3)[1].obs) == [1, 0, 1]
    with pytest.raises(TypeError, match="needs a pure env"):
        _ = env.model
