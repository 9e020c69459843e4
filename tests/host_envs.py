"""Gymnasium envs for tests. Workers import this module, so it must not import JAX."""

import os
import subprocess
import sys
import threading
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Counter(gymnasium.Env):
    """The observation is the steps taken, each step pays 1, and step `length` terminates."""

    observation_space = Box(0, 1e6, (), np.float32)
    action_space = Discrete(2)

    def __init__(self, length=3):
        self.length, self.calls = length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls.append(("reset", seed, options))
        self.t = 0
        return np.float32(0), {"t": 0}

    def step(self, action):
        self.calls.append(("step", action))
        self.t += 1
        return np.float32(self.t), 1, self.t >= self.length, False, {"t": self.t}


def pay(space, amount):
    """Return a reward of this space, in which no two numbers are alike."""
    if isinstance(space, Dict):
        return {key: pay(part, amount - i) for i, (key, part) in enumerate(space.items())}
    return amount * np.arange(1, space.low.size + 1, dtype=np.float32).reshape(space.shape)


def reward_space(parts):
    """No parts are one number, an int is a vector, and a tuple is a dict of those."""
    if isinstance(parts, tuple):
        return Dict([(key, reward_space(own)) for key, own in zip("za", parts, strict=True)])
    return Box(-np.inf, np.inf, () if parts is None else (parts,))


class Echo(gymnasium.Env):
    """A counter whose observation and reward also show the action."""

    observation_space = Box(-8, 8, (2,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, length=3, parts=None):
        self.length, self.reward_space = length, reward_space(parts)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.array([0.25, 0.25], np.float32), {"t": 0}

    def step(self, action):
        self.t += 1
        obs = np.array([self.t + 0.25, action[0]], np.float32)
        reward = pay(self.reward_space, self.t + float(action[0]))
        return obs, reward, self.t >= self.length, False, {"t": self.t}


NESTED = Dict(
    [
        ("z", Box(0, 255, (2, 3), np.uint8)),
        ("a", Tuple((Discrete(3, start=-1), MultiBinary(2)))),
        ("m", MultiDiscrete([2, 3], start=[1, 0])),
        ("x", Box(-1, 1, (2,), np.float32)),
    ]
)


class Mirror(gymnasium.Env):
    """Shows its action as its observation."""

    def __init__(self, space=NESTED):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0.0, False, False, {}


class Scripted(gymnasium.Env):
    """Returns the given observations, rewards and infos in turn."""

    action_space = Discrete(2)

    def __init__(self, space, observations, rewards=(0,), infos=({},)):
        self.observation_space, self.script = space, (observations, rewards, infos)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.script[0][0], {}

    def step(self, action):
        self.t += 1
        obs, reward, info = (part[self.t % len(part)] for part in self.script)
        return obs, reward, False, False, info


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("cannot travel")
        self.lock = threading.Lock()


class Faulty(Counter):
    """Action 1 sets off the fault."""

    def __init__(self, fault=None):
        super().__init__(length=10**9)
        self.fault, self.lock = fault, threading.Lock()
        if fault == "constructor":
            raise RuntimeError("no licence")

    def step(self, action):
        if action == 1:
            if self.fault == "raise":
                raise ZeroDivisionError("bad physics")
            if self.fault == "unpicklable":
                raise Unpicklable
            if self.fault == "die":
                os._exit(7)
            if self.fault in ("hang", "slow"):
                time.sleep(600 if self.fault == "hang" else 1.5)
        return super().step(action)

    def pid(self):
        return os.getpid()

    def cores(self):
        return os.sched_getaffinity(0)

    def has_jax(self):
        return "jax" in sys.modules

    def variable(self, name):
        return os.environ.get(name)


class Saver(Faulty):
    """Takes its time to write a file as it closes."""

    def __init__(self, directory, seconds, fault=None):
        super().__init__(fault)
        self.directory, self.seconds = directory, seconds

    def close(self):
        time.sleep(self.seconds)
        if self.fault == "close":
            raise OSError("disk full")
        (self.directory / f"{os.getpid()}-{id(self)}").touch()


class Launcher(Faulty):
    """Starts simulators without the worker's variables, outside its session, and both."""

    def __init__(self, fault):
        super().__init__(fault)
        self.simulators = [
            subprocess.Popen(["/bin/sleep", "120"], env={}, process_group=0).pid,
            subprocess.Popen(["/bin/sleep", "120"], start_new_session=True).pid,
            subprocess.Popen(["/bin/sleep", "120"], env={}, start_new_session=True).pid,
        ]
