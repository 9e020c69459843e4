"""`check_env` passes what is right, and names, places and mends each fault."""

import inspect
import random
import re

import gymnasium
import jax
import jax.numpy as jnp
import kit
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxvec as jv
from jaxvec.registry.catalog import BUILT_IN
from jaxvec.testing import EnvCheckError


class Sound(jv.Env):
    observation_space = Box(0, 5, (2,))
    action_space = Discrete(2)

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2), {}

    def step(self, key, state, action):
        state = self.move(state, action)
        return state, self.observe(state), self.pay(state), state[0] >= 5, False, {}

    def move(self, state, action):
        return state + 1

    def observe(self, state):
        return state

    def pay(self, state):
        return 1.0


class Outside(Sound):
    def observe(self, state):
        return state.at[1].mul(1.25)


class StartsOutside(Sound):
    def reset(self, key):
        return jnp.zeros(2), -jnp.ones(2), {}


class WrongShape(Sound):
    def observe(self, state):
        return state[:1]


class WrongDtype(Sound):
    def observe(self, state):
        return state.astype(jnp.int32)


class GrowingState(Sound):
    def step(self, key, state, action):
        return {"x": state}, state, 1.0, False, False, {}


class Branches(Sound):
    def move(self, state, action):
        return state + 1 if action == 1 else state


class CallsNumPy(Sound):
    def move(self, state, action):
        return np.clip(np.asarray(state), 0, 1)


class NumPyDraw(Sound):
    def pay(self, state):
        return np.random.rand()


class PythonDraw(Sound):
    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2) + random.random(), {}


class FreshGenerator(Sound):
    def pay(self, state):
        return np.random.default_rng().random()


class KeptGenerator(Sound):
    rng = np.random.default_rng(0)

    def pay(self, state):
        return float(self.rng.random() < 1e-9)


class NaNObservation(Sound):
    def observe(self, state):
        return jnp.sqrt(2 - state)


class NaNReward(Sound):
    def pay(self, state):
        return (state[0] - 3) / (state[0] - 3)


class NaNState(Sound):
    def step(self, key, state, action):
        return jnp.log(state - 1), jnp.zeros(2), 1.0, False, False, {}


class VectorReward(Sound):
    def pay(self, state):
        return state[:1]


class GymsOrder(Sound):
    def reset(self, key):
        return jnp.zeros(2), {}


class NoSpaces(jv.Env):
    pass


@pytest.mark.parametrize("id", BUILT_IN)
def test_every_built_in_env_passes(id):
    assert jv.check_env(jv.make(id), steps=100) is None


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Outside, r"step gave 6.25 as the observation\[1\] in lane 0 on step 5.*0.0 to 5.0. Clip"),
        (StartsOutside, r"reset gave -1.0 as the observation\[0\].*outside its space"),
        (WrongShape, r"step gave the observation the shape \(1,\).*calls for \(2,\)"),
        (WrongDtype, r"step gave the observation the dtype int32.*astype\('float32'\)"),
        (GrowingState, r"step.*must keep its structure.*float32\[2\] to.*x: .*Build the state"),
        (Branches, r"step uses a traced value in Python control flow.*jnp.where.*if action == 1"),
        (CallsNumPy, r"step hands a traced value to NumPy.*jax.numpy.*np.clip"),
        (NumPyDraw, r"step uses NumPy's or Python's randomness.*jax.random.*np.random.rand\(\)"),
        (PythonDraw, r"reset uses NumPy's or Python's randomness.*jax.random.*random.random\(\)"),
        (FreshGenerator, r"step is another program each time.*randomness.*default_rng"),
        (KeptGenerator, r"step .*draws from `rng`.*self.rng.random"),
        (NaNObservation, r"step gave NaN as the observation\[0\] in lane 0 on step 3.*debug_nans"),
        (NaNReward, r"step gave NaN as the reward in lane 0 on step 3"),
        (NaNState, r"step left NaN in state"),
        (VectorReward, r"step.*reward the shape \(1,\).*scalar.*reward space. To reduce it"),
        (GymsOrder, r"reset must return `state, obs, info`"),
        (NoSpaces, r".*observation_space"),
    ],
)
def test_each_fault_is_named_placed_and_mended(broken, message):
    with pytest.raises(EnvCheckError, match=f"(?s)^{broken.__name__}.{message}") as raised:
        jv.check_env(broken())
    line = int(re.search(rf"At {re.escape(__file__)}:(\d+)", str(raised.value))[1])
    sources = map(inspect.getsourcelines, (broken, Sound))
    assert any(first <= line < first + len(lines) for lines, first in sources)


class Doubles(jv.EpisodeWrapper):
    def on_step(self, memory, ts):
        return memory, ts.replace(obs=2 * ts.obs)


class Rounds(jv.EpisodeWrapper):
    def on_reset(self, obs, request):
        return None, obs.astype(jnp.int32)


class Noisy(jv.EpisodeWrapper):
    def on_step(self, memory, ts):
        return memory, ts.replace(reward=ts.reward + np.random.rand())


class Peeks(jv.Wrapper):
    def finish(self, state, done):
        return state if done.any() else self.env.finish(state, done)


class Unlimits(jv.EpisodeWrapper):
    def on_step(self, memory, ts):
        return memory, ts.replace(truncated=ts.reward > 1)


class RestartsAll(jv.Wrapper):
    def restart(self, state, mask, request):
        return self.env.restart(state, jnp.ones_like(mask), request)


class Counts(jv.EpisodeWrapper):
    def on_reset(self, obs, request):
        return jnp.zeros(self.num_envs), obs

    def on_step(self, memory, ts):
        return memory + 1, ts.replace(reward=memory)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Doubles, "advance gave 6.0 as the observation"),
        (Rounds, "start gave the observation the dtype int32"),
        (Noisy, "advance uses NumPy's or Python's randomness"),
        (Peeks, "finish uses a traced value in Python control flow"),
        (Unlimits, "advance clears a flag"),
        (RestartsAll, "restart changes the state of lanes outside `mask`"),
    ],
)
def test_a_wrappers_fault_is_blamed_on_it_through_outer_ones(broken, message):
    env = jv.NormalizeObservation(broken(jv.vectorize(Sound(), 3)))
    with pytest.raises(EnvCheckError, match=f"^{broken.__name__}.{message}"):
        jv.check_env(env, steps=6)


def test_a_sound_stack_passes_and_is_held_to_its_time_limit_only(tmp_path):
    env = jv.TimeLimit(Counts(jv.vectorize(Outside(), 3, autoreset="next_step")), 4)
    jv.check_env(jv.Monitor(env, history=9, log_dir=tmp_path), steps=12)
    assert all(len(path.read_text().splitlines()) <= 2 for path in tmp_path.iterdir())


def test_host_envs_are_checked_too():
    jv.check_env(Counts(kit.build("host", num_envs=2)), steps=8)

    def shifted():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs + 9, None)

    with pytest.raises(EnvCheckError, match="outside its space"):
        jv.check_env(jv.from_gym(shifted, workers=0))


def test_a_class_is_not_an_env():
    with pytest.raises(TypeError, match=r"check_env\(MyEnv\(\)\)"):
        jv.check_env(Sound)


def test_64_bit_mode_is_no_fault(x64):
    assert jax.config.jax_enable_x64
    jv.check_env(jv.envs.FrozenLake(), steps=5)
    jv.check_env(Sound(), steps=5)
