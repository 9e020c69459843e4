"""Keeps types steady inside a user's `shard_map`.

There each value's type lists the mesh axes that it varies over. A loop's carry must keep its type,
but a counter starts as a constant and comes to vary, so such values are marked from the start.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxvec.compiler.switch import IS_TUNED
from jaxvec.support.pytrees import PyTree

Axes = frozenset[str]

if IS_TUNED:
    from jaxvec.compiler.internal.traces import varying_axes
else:

    def varying_axes(value: Any) -> Axes:
        """A value varies over an axis if mixing that axis in leaves its type as it is."""

        def varies(axis: str) -> bool:
            return jax.typeof(jnp.where(lax.axis_index(axis) < 0, value, value)) == jax.typeof(
                value
            )

        return frozenset(filter(varies, manual_axes()))


def axes_of(tree: PyTree) -> Axes:
    tracers = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    return frozenset().union(*map(varying_axes, tracers))


def manual_axes() -> Axes:
    return frozenset(jax.sharding.get_abstract_mesh().manual_axes)


def alike(tree: PyTree, axes: Axes = frozenset()) -> PyTree:
    """Mark every leaf as varying over `axes`, and over whatever another leaf varies over."""
    axes |= axes_of(tree)

    def mark(leaf: jax.Array) -> jax.Array:
        missing = tuple(axes - axes_of(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree) if axes else tree
