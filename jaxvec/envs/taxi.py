"""Fetch a passenger from one stand and drop them at another (Dietterich, 2000)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax import lax
from jax.typing import ArrayLike

from jaxvec.core import ResetResult
from jaxvec.envs.tabular import TabularEnv, check_chance, draw_digits, flag_at, walk
from jaxvec.support.pytrees import static

SHAPE = (5, 5)
# Cells are numbered row by row. The stands are red, green, yellow and blue.
STANDS = (0, 4, 20, 23)
WALLED_TO_THE_EAST = (1, 6, 15, 17, 20, 22)
ABOARD = len(STANDS)
SOUTH, NORTH, EAST, WEST, PICK_UP, DROP_OFF = range(6)

_CELLS = np.arange(25)
_OPEN_EAST = ~np.isin(_CELLS, WALLED_TO_THE_EAST) & (_CELLS % 5 < 4)
_OPEN_WEST = np.roll(_OPEN_EAST, 1)


class TaxiState(NamedTuple):
    cell: jax.Array
    passenger: jax.Array  # A stand, or ABOARD.
    destination: jax.Array
    fickle: jax.Array  # Whether the passenger has yet to change their mind.


class Taxi(TabularEnv):
    """Drive south (0), north (1), east (2) or west (3), pick up (4) or drop off (5).

    A step costs 1, a pick-up or drop-off out of place costs 10, and the delivery pays 20.
    """

    is_rainy: bool = static(False)
    fickle_passenger: bool = static(False)
    rainy_probability: float = 0.8  # Of going straight.
    fickle_probability: float = 0.3

    observation_space = Discrete(500)
    action_space = Discrete(6)

    def __post_init__(self) -> None:
        check_chance("rainy_probability", self.rainy_probability)
        check_chance("fickle_probability", self.fickle_probability)

    def observe(self, state: TaxiState) -> jax.Array:
        return (state.cell * 5 + state.passenger) * 4 + state.destination

    def state_from(self, obs: ArrayLike) -> TaxiState:
        number = jnp.asarray(obs, jnp.int32)
        return TaxiState(number // 20, number // 4 % 5, number % 4, jnp.zeros_like(number, bool))

    def action_mask(self, state: TaxiState) -> jax.Array:
        """Return a 1 for each action that would change the state."""
        return jnp.stack(_possible(state), axis=-1).astype(jnp.int8)

    def reset(self, key: jax.Array) -> ResetResult:
        fickle = jnp.bool_(False)
        if self.fickle_passenger:
            key, mood_key = jax.random.split(key)
            fickle = jax.random.uniform(mood_key) < self.fickle_probability
        cell, passenger, onward = draw_digits(key, 25, 4, 3)
        state = TaxiState(cell, passenger, _another_stand(passenger, onward), fickle)
        return state, self.observe(state), {"prob": 1.0, "action_mask": self.action_mask(state)}

    def success_chance(self, state: TaxiState, action: jax.Array) -> Any:
        return jnp.where(action < PICK_UP, self.rainy_probability, 1.0) if self.is_rainy else 1

    def move(self, state: TaxiState, action: jax.Array, veer: ArrayLike) -> tuple[Any, Any, Any]:
        possible = _possible(state)
        allowed = lax.select_n(action, *possible)
        # A taxi that is steered into a wall does not skid.
        drives = allowed & (action < PICK_UP)
        way = jnp.where(
            veer == 0, action, jnp.where(action < EAST, EAST, SOUTH) + jnp.maximum(veer, 0)
        )
        down, up, right, left = (drives & (way == n) & possible[n] for n in range(PICK_UP))
        cell = walk(state.cell, SHAPE, up=up, down=down, left=left, right=right)

        picks, drops = (allowed & (action == n) for n in (PICK_UP, DROP_OFF))
        passenger = jnp.where(picks, ABOARD, jnp.where(drops, _stand_at(cell), state.passenger))
        delivered = drops & (passenger == state.destination)
        reward = jnp.where(delivered, 20.0, jnp.where(allowed | (action < PICK_UP), -1.0, -10.0))
        return state._replace(cell=cell, passenger=passenger), reward, delivered

    def step(self, key: jax.Array, state: TaxiState, action: ArrayLike) -> Any:
        if self.fickle_passenger:
            key, mind_key = jax.random.split(key)
        new, _, reward, delivered, _, info = super().step(key, state, action)
        if self.fickle_passenger:
            changes = state.fickle & (state.passenger == ABOARD) & (new.cell != state.cell)
            elsewhere = _another_stand(new.destination, *draw_digits(mind_key, 3))
            destination = jnp.where(changes, elsewhere, new.destination)
            new = new._replace(destination=destination, fickle=state.fickle & ~changes)
        info["action_mask"] = self.action_mask(new)
        return new, self.observe(new), reward, delivered, False, info

    def render(self, state: TaxiState) -> np.ndarray:
        from jaxvec.pictures import grids

        return grids.taxi(SHAPE, STANDS, WALLED_TO_THE_EAST, *map(int, state[:3]))


def _possible(state: TaxiState) -> list[jax.Array]:
    cell, stand, aboard = state.cell, _stand_at(state.cell), state.passenger == ABOARD
    roads = [cell < 20, cell >= 5, flag_at(_OPEN_EAST, cell), flag_at(_OPEN_WEST, cell)]
    return [*roads, stand == state.passenger, aboard & (stand >= 0)]


def _stand_at(cell: jax.Array) -> jax.Array:
    """Return the number of the stand on this cell, or -1."""
    stand = jnp.full_like(cell, -1)
    for number, place in enumerate(STANDS):
        stand = jnp.where(cell == place, number, stand)
    return stand


def _another_stand(stand: jax.Array, onward: jax.Array) -> jax.Array:
    return (stand + 1 + onward) & 3
