"""Swing a two-link arm above a line, with a motor at its elbow (Sutton, 1996)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from jaxvec.envs.classic import ClassicEnv, symmetric_box, wrap_angle
from jaxvec.pictures import classic as pictures
from jaxvec.support.arguments import check_choice
from jaxvec.support.pytrees import is_traced, static


class AcrobotState(NamedTuple):
    theta1: jax.Array  # From hanging straight down.
    theta2: jax.Array  # From the first link.
    dtheta1: jax.Array
    dtheta2: jax.Array


class Acrobot(ClassicEnv):
    """The actions are torques of -1, 0 and 1. Each step costs 1 until the tip is high enough."""

    dt: float = 0.2
    g: float = 9.8
    LINK_LENGTH_1: float = 1.0
    LINK_LENGTH_2: float = 1.0  # As in Gymnasium, the dynamics do not use it.
    LINK_MASS_1: float = 1.0
    LINK_MASS_2: float = 1.0
    LINK_COM_POS_1: float = 0.5
    LINK_COM_POS_2: float = 0.5
    LINK_MOI: float = 1.0
    MAX_VEL_1: float = 4 * math.pi
    MAX_VEL_2: float = 9 * math.pi
    AVAIL_TORQUE: tuple[float, ...] = (-1.0, 0.0, 1.0)
    torque_noise_max: float = 0.0
    book_or_nips: str = static("book")

    state_type = AcrobotState
    render_fps = 15

    def __post_init__(self) -> None:
        check_choice("book_or_nips", self.book_or_nips, ("book", "nips"))

    @property
    def observation_space(self) -> Any:
        return symmetric_box(1, 1, 1, 1, self.MAX_VEL_1, self.MAX_VEL_2)

    @property
    def action_space(self) -> Any:
        return Discrete(len(self.AVAIL_TORQUE))

    def draw_start(self, key: jax.Array, low: Any = -0.1, high: Any = 0.1) -> jax.Array:
        return jax.random.uniform(key, (4,), minval=low, maxval=high)

    def observe(self, state: AcrobotState) -> jax.Array:
        cos1, sin1, cos2, sin2 = _cos_sin(state)
        return jnp.stack([cos1, sin1, cos2, sin2, state.dtheta1, state.dtheta2], axis=-1)

    def step(self, key: jax.Array, state: AcrobotState, action: jax.Array) -> Any:
        torque = jax.lax.select_n(action, *(jnp.asarray(t, float) for t in self.AVAIL_TORQUE))
        if is_traced(self.torque_noise_max) or self.torque_noise_max > 0:
            torque += self.torque_noise_max * jax.random.uniform(key, minval=-1, maxval=1)

        moved = self._runge_kutta(state, torque)
        state = AcrobotState(
            wrap_angle(moved.theta1),
            wrap_angle(moved.theta2),
            jnp.clip(moved.dtheta1, -self.MAX_VEL_1, self.MAX_VEL_1),
            jnp.clip(moved.dtheta2, -self.MAX_VEL_2, self.MAX_VEL_2),
        )
        cos1, sin1, cos2, sin2 = _cos_sin(state)
        reached = -cos1 - (cos1 * cos2 - sin1 * sin2) > 1
        return state, self.observe(state), jnp.where(reached, 0.0, -1.0), reached, False, {}

    def render(self, state: AcrobotState) -> np.ndarray:
        return pictures.acrobot(self, state)

    def _runge_kutta(self, start: AcrobotState, torque: jax.Array) -> AcrobotState:
        def stage(carry: Any, weights: Any) -> Any:
            (point, end), (share, reach) = carry, weights
            rates = self._rates(point, torque)
            end = jax.tree.map(lambda y, rate: y + share * self.dt * rate, end, rates)
            point = jax.tree.map(lambda y, rate: y + reach * self.dt * rate, start, rates)
            return (point, end), None

        shares, reaches = jnp.array([1 / 6, 1 / 3, 1 / 3, 1 / 6]), jnp.array([0.5, 0.5, 1, 0])
        return jax.lax.scan(stage, (start, start), (shares, reaches))[0][1]

    def _rates(self, state: AcrobotState, torque: jax.Array) -> AcrobotState:
        m1, m2, moi = self.LINK_MASS_1, self.LINK_MASS_2, self.LINK_MOI
        l1, lc1, lc2 = self.LINK_LENGTH_1, self.LINK_COM_POS_1, self.LINK_COM_POS_2
        theta1, theta2, speed1, speed2 = state

        # The mass matrix [[whole, shared], [shared, forearm]].
        coupling = m2 * l1 * lc2
        forearm = m2 * lc2**2 + moi
        shared = forearm + coupling * jnp.cos(theta2)
        whole = m1 * lc1**2 + m2 * l1**2 + moi + 2 * shared - forearm

        # The torques at the shoulder and the elbow.
        swing = coupling * jnp.sin(theta2)
        weight2 = m2 * lc2 * self.g * jnp.sin(theta1 + theta2)
        weight1 = (m1 * lc1 + m2 * l1) * self.g * jnp.sin(theta1) + weight2
        shoulder = swing * speed2 * (speed2 + 2 * speed1) - weight1
        elbow = torque - weight2
        if self.book_or_nips == "book":
            elbow -= swing * speed1**2

        determinant = whole * forearm - shared**2
        return AcrobotState(
            speed1,
            speed2,
            (forearm * shoulder - shared * elbow) / determinant,
            (whole * elbow - shared * shoulder) / determinant,
        )


def _cos_sin(state: AcrobotState) -> list[jax.Array]:
    return [fn(angle) for angle in (state.theta1, state.theta2) for fn in (jnp.cos, jnp.sin)]
