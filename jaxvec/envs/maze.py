"""Find the goal in a maze that is new in every episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from jaxvec.core import Env, ResetResult
from jaxvec.envs.maze_generator import MAX_SIZE, generate_walls
from jaxvec.envs.tabular import draw_digits, flag_at, walk
from jaxvec.support.arguments import check_count
from jaxvec.support.pytrees import static


class MazeState(NamedTuple):
    walls: jax.Array
    agent: jax.Array  # Cells are numbered row by row.
    goal: jax.Array


class Maze(Env):
    """Go up (0), right (1), down (2) or left (3). The goal pays 1 and ends the episode."""

    size: int = static(9)

    action_space = Discrete(4)

    def __post_init__(self) -> None:
        check_count("size", self.size, 3, MAX_SIZE)

    @property
    def observation_space(self) -> Any:
        shape = [self.size, self.size]
        return Dict(agent=MultiDiscrete(shape), goal=MultiDiscrete(shape), walls=MultiBinary(shape))

    def observe(self, state: MazeState) -> dict[str, jax.Array]:
        agent, goal = (jnp.stack(divmod(cell, self.size), axis=-1) for cell in state[1:])
        return {"agent": agent, "goal": goal, "walls": state.walls.astype(jnp.int8)}

    def reset(self, key: jax.Array) -> ResetResult:
        walls_key, start_key, goal_key = jax.random.split(key, 3)
        side = (self.size + 1) // 2
        (start,), (onward,) = draw_digits(start_key, side**2), draw_digits(goal_key, side**2 - 1)
        rooms = start, (start + 1 + onward) % side**2
        agent, goal = (2 * (room // side * self.size + room % side) for room in rooms)
        state = MazeState(generate_walls(walls_key, self.size), agent, goal)
        return state, self.observe(state), {}

    def step(self, key: jax.Array, state: MazeState, action: jax.Array) -> Any:
        up, right, down, left = (action == way for way in range(4))
        ahead = walk(state.agent, state.walls.shape, up=up, right=right, down=down, left=left)
        state = state._replace(agent=jnp.where(flag_at(state.walls, ahead), state.agent, ahead))
        arrived = state.agent == state.goal
        return state, self.observe(state), arrived.astype(float), arrived, False, {}

    def render(self, state: MazeState) -> np.ndarray:
        from jaxvec.pictures import grids

        return grids.maze(np.asarray(state.walls), int(state.agent), int(state.goal))
