"""An env that only waits. It imports no JAX, so that many workers start quickly."""

import time

import gymnasium
import numpy as np


class Idle(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds=0):
        self.seconds, self.obs = seconds, np.zeros(4, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return self.obs, 0.0, False, False, {}
