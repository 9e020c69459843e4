"""Sums that do not stall, in any precision."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxvec.support.arguments import INT32_MAX
from jaxvec.support.pytrees import Struct


class Sum(Struct):
    """A value and its rounding error. In float32 the pair holds about 14 digits."""

    value: jax.Array
    error: jax.Array

    @classmethod
    def of(cls, value: ArrayLike) -> "Sum":
        value = jnp.asarray(value, jnp.result_type(float))
        return cls(value, jnp.zeros_like(value))

    def plus(self, term: jax.Array) -> "Sum":
        # Knuth's two-sum finds exactly what rounding took from `rough`.
        rough = self.value + term
        kept = rough - self.value
        error = (self.value - (rough - kept)) + (term - kept) + self.error
        # An infinite sum has no error, and must not turn into NaN.
        error = jnp.where(jnp.isfinite(rough), error, 0)
        value = rough + error
        return Sum(value, error - (value - rough))


def count_up(steps: jax.Array) -> jax.Array:
    """Add one to an int32 count, which stops at its largest value instead of wrapping."""
    return jnp.minimum(steps, INT32_MAX - 1) + 1
