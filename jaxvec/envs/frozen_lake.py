"""Cross a slippery lake without falling through the ice."""

import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map
from gymnasium.spaces import Discrete
from jax.typing import ArrayLike

from jaxvec.core import ResetResult
from jaxvec.envs.tabular import TabularEnv, check_chance, flag_at, walk
from jaxvec.support.pytrees import is_traced, static

START, FROZEN, HOLE, GOAL = b"SFHG"


class FrozenLake(TabularEnv):
    """Go left (0), down (1), right (2) or up (3). A hole or the goal ends the episode.

    `desc` is a map of your own. `map_name` is then its shape, which per-lane maps must share.
    """

    desc: Any = None
    map_name: Any = static("4x4")
    is_slippery: bool = static(True)
    success_rate: float = 1 / 3
    reward_schedule: tuple[float, float, float] = (1.0, 0.0, 0.0)  # Goal, hole, ice.

    action_space = Discrete(4)

    def __post_init__(self) -> None:
        desc = generate_random_map() if self.desc is None and self.map_name is None else self.desc
        if _is_written_map(desc):
            desc = self.encode(desc)
            if desc.ndim != 2:
                raise ValueError(
                    f"desc must be one map, as a list of rows; got the shape {desc.shape}. "
                    'For a map a lane, use reset(seed, fields={"desc": FrozenLake.encode(maps)}).'
                )
            vars(self).update(desc=desc, map_name="{}x{}".format(*desc.shape))
        if not re.fullmatch(r"[1-9]\d*x[1-9]\d*", str(self.map_name)):
            raise ValueError(f"map_name must be '4x4' or '8x8', got {self.map_name!r}.")
        check_chance("success_rate", self.success_rate)
        if isinstance(self.reward_schedule, list | tuple) and len(self.reward_schedule) != 3:
            raise ValueError(
                "reward_schedule must hold three rewards, for the goal, a hole and ice; "
                f"got {self.reward_schedule}."
            )

    @staticmethod
    def encode(maps: Any) -> np.ndarray:
        """Turn a map, or a list of maps, into the letters' codes: `uint8[..., rows, columns]`."""
        try:
            tiles = np.asarray(maps)
            tiles = np.asarray(maps, "c").view(np.uint8) if tiles.dtype.kind in "SU" else tiles
        except ValueError:
            tiles = np.zeros(0)
        if tiles.ndim < 2 or not np.isin(tiles, (START, FROZEN, HOLE, GOAL)).all():
            raise ValueError(
                "A map is a list of equally long rows of the letters S, F, H and G, such as "
                f'["SF", "HG"]; got {maps!r}.'
            )
        if not (tiles == START).any((-2, -1)).all():
            raise ValueError(f"A map needs an S to start from; got {maps!r}.")
        return tiles.astype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.map_name.split("x")))

    @property
    def tiles(self) -> Any:
        """The map, as the letters' codes."""
        if self.desc is None:
            if self.map_name not in MAPS:
                raise ValueError(
                    f"There is no built-in {self.map_name} map, only 4x4 and 8x8: give a desc."
                )
            return self.encode(MAPS[self.map_name])
        if self.desc.shape != self.shape:
            raise ValueError(
                f"This map has the shape {self.desc.shape}, but the env's observation space is for "
                f"{self.shape}. Make the env with the maps' shape as its map_name, such as '5x7'."
            )
        return self.desc

    @property
    def observation_space(self) -> Any:
        return Discrete(math.prod(self.shape))

    def reset(self, key: jax.Array) -> ResetResult:
        starts = self.tiles.ravel() == START
        if not is_traced(starts) and starts.sum() == 1:
            cell = self.state_from(starts.argmax())
        else:
            passed = jnp.cumsum(starts, dtype=jnp.uint32)
            chosen = jax.random.bits(key, (), jnp.uint32) % passed[-1]
            cell = self.state_from(jnp.argmax(passed > chosen))
        return cell, cell, {"prob": 1.0}

    def success_chance(self, state: jax.Array, action: jax.Array) -> Any:
        return jnp.where(self._ends(state), 1.0, self.success_rate) if self.is_slippery else 1

    def move(self, state: jax.Array, action: jax.Array, veer: ArrayLike) -> tuple[Any, Any, Any]:
        way, over = (action + veer) & 3, self._ends(state)
        cell = walk(state, self.shape, left=way == 0, down=way == 1, right=way == 2, up=way == 3)
        cell = jnp.where(over, state, cell)
        at_goal, in_hole = (flag_at(self.tiles == tile, cell) for tile in (GOAL, HOLE))
        goal, hole, ice = (jnp.asarray(reward, float) for reward in self.reward_schedule)
        reward = jnp.where(at_goal, goal, jnp.where(in_hole, hole, ice))
        return cell, jnp.where(over, 0, reward), at_goal | in_hole

    def render(self, state: Any) -> np.ndarray:
        from jaxvec.pictures import grids

        return grids.frozen_lake(np.asarray(self.tiles), int(state))

    def _ends(self, cell: jax.Array) -> jax.Array:
        return flag_at((self.tiles == HOLE) | (self.tiles == GOAL), cell)


def _is_written_map(desc: Any) -> bool:
    """JAX also rebuilds an env around tracers, batches and placeholders, which are left alone."""
    if isinstance(desc, np.ndarray | jax.Array) and not is_traced(desc):
        return desc.dtype.kind in "SU" or desc.ndim == 2
    return isinstance(desc, str | list | tuple)
