import chex
import jax
import numpy as np
import pytest
import xminigrid
from gymnasium.spaces import Box, Discrete

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

NATIVE, PARAMS = xminigrid.make("MiniGrid-DoorKey-5x5")


class DoorKey(jv.Env):
    """Its state has empty arrays, which XLA's partitioner cannot take as inputs."""

    observation_space = Box(0, 255, NATIVE.observation_shape(PARAMS), np.uint8)
    action_space = Discrete(NATIVE.num_actions(PARAMS))

    def reset(self, key):
        state = NATIVE.reset(PARAMS, key)
        return state, state.observation, {}

    def step(self, key, state, action):
        state = NATIVE.step(PARAMS, state, action)
        return state, state.observation, state.reward, state.last(), False, {}


def test_it_can_be_sharded():
    def run(env):
        return env.step(env.reset(0)[0], env.sample_action(0))[1]

    env = jv.vectorize(DoorKey(), 4)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("lanes",))
    chex.assert_trees_all_equal(run(jv.shard(env, mesh)), run(env))
