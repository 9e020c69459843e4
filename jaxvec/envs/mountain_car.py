"""Rock an underpowered car out of a valley (Moore, 1990), with two kinds of throttle."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from jaxvec.envs.classic import ClassicEnv, box
from jaxvec.pictures import classic as pictures


class MountainCarState(NamedTuple):
    position: jax.Array
    velocity: jax.Array


class _Valley(ClassicEnv):
    min_position: float = -1.2
    max_position: float = 0.6
    max_speed: float = 0.07
    goal_position: float = 0.5
    goal_velocity: float = 0.0
    gravity: float = 0.0025

    state_type = MountainCarState

    @property
    def observation_space(self) -> Any:
        return box([self.min_position, -self.max_speed], [self.max_position, self.max_speed])

    def draw_start(self, key: jax.Array, low: Any = -0.6, high: Any = -0.4) -> jax.Array:
        return jnp.array([jax.random.uniform(key, minval=low, maxval=high), 0])

    def render(self, state: MountainCarState) -> np.ndarray:
        return pictures.mountain_car(self, state)

    def _drive(self, state: MountainCarState, push: jax.Array) -> tuple[MountainCarState, Any]:
        """Return the next state, and whether it is at the goal."""
        velocity = state.velocity + push - self.gravity * jnp.cos(3 * state.position)
        velocity = jnp.clip(velocity, -self.max_speed, self.max_speed)
        position = jnp.clip(state.position + velocity, self.min_position, self.max_position)
        velocity = jnp.where((position <= self.min_position) & (velocity < 0), 0, velocity)
        arrived = (position >= self.goal_position) & (velocity >= self.goal_velocity)
        return MountainCarState(position, velocity), arrived


class MountainCar(_Valley):
    """Push left (0), coast (1) or push right (2). Each step costs 1."""

    force: float = 0.001

    action_space = Discrete(3)

    def step(self, key: jax.Array, state: MountainCarState, action: jax.Array) -> Any:
        state, arrived = self._drive(state, (jnp.asarray(action, float) - 1) * self.force)
        return state, self.observe(state), -1.0, arrived, False, {}


class MountainCarContinuous(_Valley):
    """The action is a throttle, whose square costs a tenth. The goal pays 100."""

    goal_position: float = 0.45
    power: float = 0.0015
    min_action: float = -1.0
    max_action: float = 1.0

    @property
    def action_space(self) -> Any:
        return box([self.min_action], [self.max_action])

    def step(self, key: jax.Array, state: MountainCarState, action: jax.Array) -> Any:
        throttle = jnp.asarray(action, float)[0]
        push = jnp.clip(throttle, self.min_action, self.max_action) * self.power
        state, arrived = self._drive(state, push)
        reward = jnp.where(arrived, 100.0, 0.0) - 0.1 * throttle**2
        return state, self.observe(state), reward, arrived, False, {}
