"""Swing a pendulum up, and hold it there, with a weak motor."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.envs.classic import ClassicEnv, symmetric_box, wrap_angle
from jaxvec.pictures import classic as pictures


class PendulumState(NamedTuple):
    theta: jax.Array  # From upright.
    theta_dot: jax.Array


class Pendulum(ClassicEnv):
    """The action is a torque. Angle, speed and torque all cost; the episode never terminates."""

    g: float = 10.0
    m: float = 1.0
    l: float = 1.0  # noqa: E741 (Gymnasium's name)
    dt: float = 0.05
    max_speed: float = 8.0
    max_torque: float = 2.0

    state_type = PendulumState

    @property
    def observation_space(self) -> Any:
        return symmetric_box(1, 1, self.max_speed)

    @property
    def action_space(self) -> Any:
        return symmetric_box(self.max_torque)

    def draw_start(self, key: jax.Array, x_init: Any = math.pi, y_init: Any = 1.0) -> jax.Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([x_init, y_init])

    def observe(self, state: PendulumState) -> jax.Array:
        return jnp.stack([jnp.cos(state.theta), jnp.sin(state.theta), state.theta_dot], axis=-1)

    def step(self, key: jax.Array, state: PendulumState, action: jax.Array) -> Any:
        theta, theta_dot = state
        torque = jnp.clip(jnp.asarray(action, theta.dtype)[0], -self.max_torque, self.max_torque)
        cost = wrap_angle(theta) ** 2 + 0.1 * theta_dot**2 + 0.001 * torque**2

        acceleration = 1.5 * self.g / self.l * jnp.sin(theta) + 3 / (self.m * self.l**2) * torque
        theta_dot = jnp.clip(theta_dot + self.dt * acceleration, -self.max_speed, self.max_speed)
        state = PendulumState(theta + self.dt * theta_dot, theta_dot)
        return state, self.observe(state), -cost, False, False, {}

    def render(self, state: PendulumState) -> np.ndarray:
        return pictures.pendulum(self, state)
