"""gymnax's `EnvParams` and spaces, for a jaxvec env."""

from typing import Any

import jax.numpy as jnp
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from jaxvec.backends.pure import PureEnv
from jaxvec.core import VecEnv, spaces
from jaxvec.support.arguments import check_count
from jaxvec.support.extras import needs
from jaxvec.support.layout import integer_bounds
from jaxvec.support.pytrees import PyTree, Struct, check_dynamic_fields, is_traced, static

NO_LIMIT = 2**31 - 1


class EnvParams(Struct):
    """Reads as a pure env's fields do. It holds only those that were replaced."""

    changed: dict[str, PyTree]
    max_steps_in_episode: int = static()
    env: VecEnv = static()

    def replace(self, **changes: Any) -> "EnvParams":
        steps = changes.pop("max_steps_in_episode", self.max_steps_in_episode)
        if is_traced(steps):
            raise TypeError("max_steps_in_episode cannot be traced: give it a Python int.")
        if changes and not isinstance(self.env.unwrapped, PureEnv):
            raise TypeError(f"A host env has no params. Pass {list(changes)} to jv.from_gym.")
        if changes:
            check_dynamic_fields(self.env.model, changes, "params")
        steps = check_count("max_steps_in_episode", steps)
        return EnvParams(self.changed | changes, steps, self.env)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not isinstance(self.env.unwrapped, PureEnv):
            raise AttributeError(name)
        return self.changed[name] if name in self.changed else getattr(self.env.model, name)

    def __deepcopy__(self, _: Any) -> "EnvParams":
        return self


def as_gymnax_space(space: Any) -> Any:
    """gymnax has no other space of integers than a Discrete from 0, so the rest become Boxes."""
    with needs("gymnax"):
        from gymnax.environments import spaces as theirs

    if isinstance(space, Dict):
        return theirs.Dict({key: as_gymnax_space(part) for key, part in space.items()})
    if isinstance(space, Tuple):
        return theirs.Tuple(list(map(as_gymnax_space, space)))
    if isinstance(space, Discrete) and space.start == 0:
        return theirs.Discrete(int(space.n))
    dtype = spaces.dtype_of(space)
    is_real = isinstance(space, Box) and space.dtype.kind in "fb"
    low, high = (space.low, space.high) if is_real else integer_bounds(space, dtype)
    return theirs.Box(low, high, space.shape, jnp.dtype(dtype))
