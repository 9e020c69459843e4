"""Envs and a policy as a user would write them, with no thought for speed."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import jaxvec as jv


class UsersCartPole(jv.Env):
    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(2)

    def reset(self, key):
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state, {}

    def step(self, key, state, action):
        _, speed, angle, spin = state
        push = (jnp.where(action == 1, 10.0, -10.0) + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
        inertia = 0.5 * (4 / 3 - 0.1 * jnp.cos(angle) ** 2 / 1.1)
        spin_rate = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / inertia
        speed_rate = push - 0.05 * spin_rate * jnp.cos(angle) / 1.1
        state = state + 0.02 * jnp.array([speed, speed_rate, spin, spin_rate])
        fell = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > 0.2095)
        return state, state, 1.0, fell, False, {}


class Shuffle(jv.Env):
    """A costly reset and a trivial step."""

    observation_space = Box(0, 255, ())
    action_space = Discrete(2)

    def reset(self, key):
        deck = jax.random.permutation(key, 256)
        return (deck, 0), deck[0], {}

    def step(self, key, state, action):
        deck, t = state
        return (deck, t + 1), deck[t + 1], 1.0, t + 1 >= 200, False, {}


class Screen(jv.Env):
    """An 84x84 picture that changes at every step, and episodes of random length."""

    observation_space = Box(0, 255, (84, 84), np.uint8)
    action_space = Discrete(2)

    def reset(self, key):
        return jax.random.randint(key, (), 50, 150), jnp.zeros((84, 84), jnp.uint8), {}

    def step(self, key, state, action):
        return state - 1, jnp.full((84, 84), state, jnp.uint8), 0.0, state <= 1, False, {}


def ppo_stack(env, history=0):
    return jv.NormalizeReward(jv.NormalizeObservation(jv.ClipAction(jv.Monitor(env, history))))


def make_policy(env):
    """Return a 64x64 MLP. It sees every eighth pixel of an image."""
    space, discrete = env.single_action_space, not env.single_action_space.shape

    def features(obs):
        return (obs[:, ::8, ::8] if obs.ndim > 2 else obs).reshape(len(obs), -1).astype(jnp.float32)

    inputs = features(np.zeros(env.observation_space.shape)).shape[1]
    shapes = [(inputs, 64), (64, 64), (64, space.n if discrete else space.shape[0])]
    layers = [jax.random.normal(jax.random.key(0), shape) / shape[0] ** 0.5 for shape in shapes]

    def policy(obs):
        x = features(obs)
        for weights in layers:
            x = jnp.tanh(x @ weights)
        return x.argmax(1) if discrete else x

    return policy
