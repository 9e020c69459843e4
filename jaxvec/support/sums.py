"""Sums that do not stall, in any precision."""

import jax
import jax.numpy as jnp

from jaxvec.support.arguments import INT32_MAX
from jaxvec.support.pytrees import PyTree, Struct


class Sum(Struct):
    """A value and its rounding error. In float32 the pair holds about 14 digits."""

    # One array, or a pytree of them.
    value: PyTree
    error: PyTree

    @classmethod
    def of(cls, value: PyTree) -> "Sum":
        value = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(float)), value)
        return cls(value, jax.tree.map(jnp.zeros_like, value))

    def plus(self, term: PyTree) -> "Sum":
        sums = jax.tree.map(_add, self.value, self.error, term)
        return jax.tree.transpose(jax.tree.structure(term), None, sums)


def _add(old: jax.Array, old_error: jax.Array, term: jax.Array) -> Sum:
    # Knuth's two-sum finds exactly what rounding took from `rough`.
    rough = old + term
    kept = rough - old
    error = (old - (rough - kept)) + (term - kept) + old_error
    # An infinite sum has no error, and must not turn into NaN.
    error = jnp.where(jnp.isfinite(rough), error, 0)
    value = rough + error
    return Sum(value, error - (value - rough))


def count_up(steps: jax.Array) -> jax.Array:
    """Add one to an int32 count, which stops at its largest value instead of wrapping."""
    return jnp.minimum(steps, INT32_MAX - 1) + 1
