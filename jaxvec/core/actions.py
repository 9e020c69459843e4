"""What compiled code does with a discrete action that is out of range."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.compiler import checked
from jaxvec.core import spaces
from jaxvec.support.layout import integer_bounds, map_space
from jaxvec.support.pytrees import PyTree


def clamp_actions(space: Space, action: PyTree, active: jax.Array, path: str = "action") -> PyTree:
    """Take the nearest valid action in each lane. `checkify` reports those of the active lanes."""

    def clamp(leaf: Any, path: str, value: jax.Array) -> jax.Array:
        if isinstance(leaf, Box):
            return value
        value = checked(partial(_check_range, leaf, path), value, active)
        return _nearest(leaf, value)

    return map_space(clamp, space, action, path=path)


def _nearest(leaf: Space, value: jax.Array) -> jax.Array:
    return jnp.clip(value, *(spaces.like(bound, value) for bound in integer_bounds(leaf)))


def _check_range(leaf: Space, path: str, value: jax.Array, active: jax.Array) -> tuple[Any, ...]:
    wrong = active & (value != _nearest(leaf, value)).reshape(len(value), -1).any(1)
    lane = wrong.argmax()
    where, space = (str(x).replace("{", "{{").replace("}", "}}") for x in (path, leaf))
    message = f"{where} is {{}} in lane {{}}, which is outside {space}."
    return ~wrong.any(), message, jnp.asarray(value)[lane], lane
