"""What the grid worlds share: numbered states, and moves that may veer to either side."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxvec.core import Env
from jaxvec.support.arguments import check_real
from jaxvec.support.pytrees import is_traced

# Past this many flags, one gather is quicker than testing each word of them.
_MAX_PACKED = 512


class Transitions(NamedTuple):
    """The columns of Gymnasium's `P[obs][action]`, for the three ways that a move can go."""

    prob: jax.Array
    obs: jax.Array
    reward: jax.Array
    terminated: jax.Array


class TabularEnv(Env):
    render_fps = 4

    def success_chance(self, state: Any, action: jax.Array) -> Any:
        """Return the chance that the action goes straight. A Python 1 spares the random draw."""
        raise NotImplementedError

    def move(self, state: Any, action: jax.Array, veer: ArrayLike) -> tuple[Any, Any, Any]:
        """Return `state, reward, terminated`, after an action that veers by -1, 0 or 1."""
        raise NotImplementedError

    def observe(self, state: Any) -> jax.Array:
        return state

    def state_from(self, obs: ArrayLike) -> Any:
        """Build the state that has this number, or a batch of them."""
        return jnp.asarray(obs, jnp.int32)

    def transitions(self, obs: ArrayLike, action: ArrayLike) -> Transitions:
        """Return all that `step` can do from this state. Outcomes may repeat, or have no chance."""
        state, action = self.state_from(obs), jnp.asarray(action, jnp.int32)
        chance = self.success_chance(state, action)
        veers = jnp.array([-1, 0, 1], jnp.int32)
        states, reward, terminated = jax.vmap(self.move, (None, None, 0))(state, action, veers)
        return Transitions(_chance_of(veers, chance), self.observe(states), reward, terminated)

    def step(self, key: jax.Array, state: Any, action: ArrayLike) -> Any:
        action = jnp.asarray(action, jnp.int32)
        chance, veer = self.success_chance(state, action), jnp.int32(0)
        if not (isinstance(chance, int) and chance == 1):
            draw = jax.random.uniform(key)
            veer = jnp.where(draw < chance, veer, jnp.where(2 * draw - 1 < chance, -1, 1))
        state, reward, terminated = self.move(state, action, veer)
        info = {"prob": _chance_of(veer, chance)}
        return state, self.observe(state), reward, terminated, False, info


def _chance_of(veer: jax.Array, chance: Any) -> jax.Array:
    chance = jnp.asarray(chance, float)
    return jnp.where(veer == 0, chance, (1 - chance) / 2)


def check_chance(name: str, value: Any) -> None:
    """Check a field that is a plain number; it may as well be traced, or a batch."""
    if isinstance(value, int | float | str | np.number):
        check_real(name, value, 0, 1)


def walk(
    cell: jax.Array, shape: tuple[int, ...], *, up: Any, down: Any, left: Any, right: Any
) -> Any:
    """Return the next cell of a grid in the flagged direction, or the same one at an edge."""
    rows, columns = shape
    column = lax.rem(cell, jnp.int32(columns))
    cell = jnp.where(up & (cell >= columns), cell - columns, cell)
    cell = jnp.where(down & (cell < (rows - 1) * columns), cell + columns, cell)
    cell = jnp.where(left & (column > 0), cell - 1, cell)
    return jnp.where(right & (column < columns - 1), cell + 1, cell)


def flag_at(flags: Any, index: jax.Array) -> jax.Array:
    """Return `flags.ravel()[index]`. A small table is read without a gather, which is slow."""
    flags = flags.ravel()
    if flags.size > _MAX_PACKED:
        return jnp.asarray(flags)[index]
    if is_traced(flags):
        return (flags & (jnp.arange(flags.size, dtype=index.dtype) == index)).any()
    words = np.packbits(np.pad(flags, (0, -flags.size % 32)), bitorder="little").view("<u4")
    word = jnp.uint32(words[0])
    for position, later in enumerate(words[1:], 1):
        word = jnp.where(index >= 32 * position, later, word)
    return ((word >> (index & 31).astype(jnp.uint32)) & 1).astype(bool)


def draw_digits(key: jax.Array, *bases: int) -> list[jax.Array]:
    """Draw a whole number below each base, from one hash. `randint` takes four for each number.

    No outcome's chance is off by more than 2^-32.
    """
    bits, digits = jax.random.bits(key, (), jnp.uint32), []
    for base in map(np.uint32, bases):
        bits, digit = lax.div(bits, base), lax.rem(bits, base)
        digits.append(digit.astype(jnp.int32))
    return digits
