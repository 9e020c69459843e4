"""Sums over lanes in a form that a CPU vectorizes, and that can stay inside a kernel."""

from functools import reduce

import jax
from jax import lax

from jaxvec.compiler.internal.kernel import LIBRARY_REDUCTION
from jaxvec.compiler.internal.primitive import bind

_FOLDS = 16
# Fewer lanes than this are added sooner one by one.
_MIN_LANES = 4 * _FOLDS


def sum_lanes(x: jax.Array) -> jax.Array:
    """Return `x.sum(0)`."""
    if len(x) < _MIN_LANES or x.size // len(x) * _MIN_LANES >= LIBRARY_REDUCTION:
        return x.sum(0)
    return bind(jax.make_jaxpr(lambda x: [x.sum(0)])(x), [x], lambda x: [_folded(x)])[0]


def _folded(x: jax.Array) -> jax.Array:
    if len(x) < _MIN_LANES:
        return x.sum(0)
    size = len(x) // _FOLDS
    parts = (lax.slice_in_dim(x, i * size, (i + 1) * size) for i in range(_FOLDS))
    total = _folded(reduce(lax.add, parts))
    return total + x[_FOLDS * size :].sum(0) if len(x) % _FOLDS else total
