"""Balance a pole on a cart (Barto, Sutton and Anderson, 1983)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from jaxvec.envs.classic import ClassicEnv, symmetric_box
from jaxvec.pictures import classic as pictures
from jaxvec.support.arguments import check_choice
from jaxvec.support.pytrees import static


class CartPoleState(NamedTuple):
    x: jax.Array
    x_dot: jax.Array
    theta: jax.Array
    theta_dot: jax.Array


class CartPole(ClassicEnv):
    """Push left (0) or right (1). The episode ends when the pole leans or the cart leaves."""

    gravity: float = 9.8
    masscart: float = 1.0
    masspole: float = 0.1
    length: float = 0.5  # Half of the pole.
    force_mag: float = 10.0
    tau: float = 0.02
    theta_threshold_radians: float = math.radians(12)
    x_threshold: float = 2.4
    kinematics_integrator: str = static("euler")
    sutton_barto_reward: bool = static(False)

    state_type = CartPoleState
    action_space = Discrete(2)
    render_fps = 50

    def __post_init__(self) -> None:
        choices = ("euler", "semi-implicit euler")
        check_choice("kinematics_integrator", self.kinematics_integrator, choices)

    @property
    def observation_space(self) -> Any:
        x, theta = 2 * self.x_threshold, 2 * self.theta_threshold_radians
        return symmetric_box(x, math.inf, theta, math.inf)

    @property
    def total_mass(self) -> float:
        return self.masscart + self.masspole

    @property
    def polemass_length(self) -> float:
        return self.masspole * self.length

    def draw_start(self, key: jax.Array, low: Any = -0.05, high: Any = 0.05) -> jax.Array:
        return jax.random.uniform(key, (4,), minval=low, maxval=high)

    def step(self, key: jax.Array, state: CartPoleState, action: jax.Array) -> Any:
        x, x_dot, theta, theta_dot = state
        sin, cos = jnp.sin(theta), jnp.cos(theta)
        force = jnp.where(action == 1, self.force_mag, -self.force_mag)

        push = (force + self.polemass_length * theta_dot**2 * sin) / self.total_mass
        inertia = self.length * (4 / 3 - self.masspole / self.total_mass * cos**2)
        theta_acc = (self.gravity * sin - push * cos) / inertia
        x_acc = push - self.polemass_length / self.total_mass * theta_acc * cos

        new_x_dot, new_theta_dot = x_dot + self.tau * x_acc, theta_dot + self.tau * theta_acc
        if self.kinematics_integrator != "euler":
            x_dot, theta_dot = new_x_dot, new_theta_dot
        x, theta = x + self.tau * x_dot, theta + self.tau * theta_dot
        state = CartPoleState(x, new_x_dot, theta, new_theta_dot)

        fell = (abs(x) > self.x_threshold) | (abs(theta) > self.theta_threshold_radians)
        reward = jnp.where(fell, -1.0, 0.0) if self.sutton_barto_reward else 1.0
        return state, self.observe(state), reward, fell, False, {}

    def render(self, state: CartPoleState) -> np.ndarray:
        return pictures.cartpole(self, state)
