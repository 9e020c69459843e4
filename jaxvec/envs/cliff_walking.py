"""Walk along a cliff to the far corner (Sutton and Barto, 2018, example 6.6)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax.typing import ArrayLike

from jaxvec.core import ResetResult
from jaxvec.envs.tabular import TabularEnv, walk
from jaxvec.support.pytrees import static

SHAPE = (4, 12)
# The ends of the bottom row. The cliff is all that lies between them.
START, GOAL = 36, 47


class CliffWalking(TabularEnv):
    """Go up (0), right (1), down (2) or left (3). A step costs 1, and a fall 100 and the way."""

    is_slippery: bool = static(False)

    observation_space = Discrete(48)
    action_space = Discrete(4)

    def reset(self, key: jax.Array) -> ResetResult:
        cell = self.state_from(START)
        return cell, cell, {"prob": 1.0}

    def success_chance(self, state: jax.Array, action: jax.Array) -> Any:
        return 1 / 3 if self.is_slippery else 1

    def move(self, state: jax.Array, action: jax.Array, veer: ArrayLike) -> tuple[Any, Any, Any]:
        way = (action + veer) & 3
        cell = walk(state, SHAPE, up=way == 0, right=way == 1, down=way == 2, left=way == 3)
        fell = (cell > START) & (cell < GOAL)
        return jnp.where(fell, START, cell), jnp.where(fell, -100.0, -1.0), cell == GOAL

    def render(self, state: Any) -> np.ndarray:
        from jaxvec.pictures import grids

        return grids.cliff_walking(SHAPE, START, GOAL, int(state))
