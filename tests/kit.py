"""Pure twins of the envs in `host_envs`, and short ways to make and run either kind."""

import time
from functools import partial

import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete

import jaxvec as jv


class Counter(jv.Env):
    length: int = 3
    observation_space = host_envs.Counter.observation_space
    action_space = host_envs.Counter.action_space

    def reset(self, key):
        return jnp.int32(0), jnp.float32(0), {"t": 0.0}

    def step(self, key, state, action):
        t = state + 1
        return t, t.astype(jnp.float32), 1.0, t >= self.length, False, {"t": t.astype(float)}


class Echo(jv.Env):
    length: int = 3
    parts: object = jv.static(None)
    observation_space = host_envs.Echo.observation_space
    action_space = host_envs.Echo.action_space

    @property
    def reward_space(self):
        return host_envs.reward_space(self.parts)

    def reset(self, key):
        return 0, jnp.array([0.25, 0.25]), {"t": 0.0}

    def step(self, key, state, action):
        t = (state + 1).astype(float)
        obs = jnp.array([t + 0.25, action[0]])
        reward = host_envs.pay(self.reward_space, t + action[0])
        return state + 1, obs, reward, state + 1 >= self.length, False, {"t": t}


class Dice(jv.Env):
    """Draws at every reset and step. The observation is the draw."""

    length: int = 1
    observation_space = Box(0, 1, ())
    action_space = Discrete(2)

    def reset(self, key):
        return 0, jax.random.uniform(key), {}

    def step(self, key, state, action):
        return state + 1, jax.random.uniform(key), 0.0, state + 1 >= self.length, False, {}


class Shuffle(jv.Env):
    """A costly reset that depends on a field."""

    scale: float = 1.0
    length: int = 7
    observation_space = Box(-np.inf, np.inf, ())
    action_space = Box(-1, 1, ())

    def reset(self, key):
        deck = self.scale * jax.random.permutation(key, 256)
        return (deck, 0), deck[0], {"top": deck[1]}

    def step(self, key, state, action):
        deck, t = state
        return (deck, t + 1), deck[t + 1], deck[t] * action, t + 1 >= self.length, False, {}


class Mirror(jv.Env):
    observation_space = action_space = host_envs.NESTED

    def reset(self, key):
        return None, host_envs.Mirror().reset()[0], {}

    def step(self, key, state, action):
        return None, action, 0.0, False, False, {}


def build(backend, name="Counter", num_envs=1, autoreset="same_step", **fields):
    if backend == "pure":
        return jv.vectorize(globals()[name](**fields), num_envs, autoreset=autoreset)
    factory = partial(getattr(host_envs, name), **fields)
    workers = 2 if backend == "pool" else 0
    return jv.from_gym(factory, num_envs, workers=workers, info_keys="t", autoreset=autoreset)


def envpool_cartpoles(num_envs, **settings):
    import envpool  # It is slow to import, and few tests need it.

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, **settings)


def scan(env, state, actions):
    return jax.jit(lambda state, actions: jax.lax.scan(env.step, state, actions))(state, actions)


def play(env, steps, seed=0, **reset_arguments):
    """Reset, take `steps` steps of action zero, and return the state and the stacked steps."""
    state, _ = env.reset(seed, **reset_arguments)
    space = env.single_action_space
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    return scan(env, state, np.zeros((steps, env.num_envs, *space.shape), dtype))


def lane(values, index=0):
    return np.asarray(values)[:, index].tolist()


def gone(pids, seconds=8):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(alive, pids))
