"""What the classic control envs share: a state of a few named numbers."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax.typing import ArrayLike

from jaxvec.core import Env, ResetResult
from jaxvec.support.arguments import check_names, check_real


class ClassicEnv(Env):
    state_type: ClassVar[Any]

    def draw_start(self, key: jax.Array) -> jax.Array:
        """Draw the vector of an episode's first state. Any further arguments are reset options."""
        raise NotImplementedError

    def observe(self, state: Any) -> jax.Array:
        return jnp.stack(state, axis=-1)

    def reset(self, key: jax.Array, options: Mapping[str, Any] | None = None) -> ResetResult:
        state = self.state_from(self.draw_start(key, **options or {}))
        return state, self.observe(state), {}

    def state_from(self, values: ArrayLike) -> Any:
        """Build a state from Gymnasium's `env.unwrapped.state`, or from a batch of them."""
        vector, names = jnp.asarray(values, float), self.state_type._fields
        if vector.shape[-1:] != (len(names),):
            raise ValueError(f"Expected the values {', '.join(names)}; got shape {vector.shape}.")
        return self.state_type(*(vector[..., i] for i in range(len(names))))

    def _read_options(self, options: Any) -> dict[str, float]:
        if not isinstance(options, Mapping):
            raise TypeError(f"options must be a dict, got {options!r}.")
        _, *known = inspect.signature(self.draw_start).parameters.values()
        values = {option.name: option.default for option in known}
        check_names(options, values, f"reset option of {type(self).__name__}")
        for name, value in options.items():
            values[name] = check_real(name, np.asarray(value)[()], -math.inf, math.inf)
        if values.get("low", 0) > values.get("high", 0):
            raise ValueError(f"low must not be above high; got {values}.")
        return values


def box(low: list[float], high: list[float]) -> Box:
    return Box(np.array(low, np.float32), np.array(high, np.float32))


def symmetric_box(*high: float) -> Box:
    return box([-bound for bound in high], list(high))


def wrap_angle(angle: jax.Array) -> jax.Array:
    """Bring an angle into [-pi, pi]."""
    return angle - math.tau * jax.lax.round(
        angle / math.tau, jax.lax.RoundingMethod.TO_NEAREST_EVEN
    )
