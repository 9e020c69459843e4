"""What the author of a pure env writes."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from gymnasium import Space

from jaxvec.core.timestep import Info, ResetResult
from jaxvec.support.pytrees import Struct, fields_of, is_traced


class Env(Struct):
    """One episode of one agent, unbatched. A subclass is a frozen dataclass and a pytree.

    Give it an `observation_space` and an `action_space`, as attributes or properties.
    """

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> Space: ...

        @property
        def action_space(self) -> Space: ...

    def reset(self, key: jax.Array) -> ResetResult:
        """Return `state, obs, info`."""
        raise NotImplementedError(f"{type(self).__name__} needs a reset(self, key) method.")

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Any, Any, Any, Any, Info]:
        """Return `state, obs, reward, terminated, truncated, info`."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a step(self, key, state, action) method."
        )

    def render(self, state: Any) -> np.ndarray:
        """Return a `uint8[H, W, 3]` picture. This runs on the host."""
        raise NotImplementedError(f"{type(self).__name__} has no render(self, state) method.")

    def _untraced(self) -> Self:
        """Return the env whose spaces count: this one, with each traced field at its default."""
        changes = {}
        for field in fields_of(self):
            value = getattr(self, field.name)
            if not is_traced(value):
                continue
            if isinstance(value, Env):
                changes[field.name] = value._untraced()
            elif field.default is not dataclasses.MISSING:
                changes[field.name] = field.default
            elif field.default_factory is not dataclasses.MISSING:
                changes[field.name] = field.default_factory()
        return self.replace(**changes) if changes else self

    def _in_play(self) -> "Env":
        """Return the env that plays an episode, if that has other fields than this one."""
        return self
