"""Keeps types steady inside a user's `shard_map`.

There each value's type lists the mesh axes that it varies over. A loop's carry must keep its type,
but a counter starts as a constant and comes to vary, so such values are marked from the start.
"""

import jax
from jax import lax

from jaxvec.pytrees import PyTree

Axes = frozenset[str]


def axes_of(tree: PyTree) -> Axes:
    kinds = (jax.typeof(x) for x in jax.tree.leaves(tree) if isinstance(x, jax.core.Tracer))
    return frozenset().union(*(kind.manual_axis_type.varying for kind in kinds))


def manual_axes() -> Axes:
    return frozenset(jax.sharding.get_abstract_mesh().manual_axes)


def alike(tree: PyTree, axes: Axes = frozenset()) -> PyTree:
    """Mark every leaf as varying over `axes`, and over whatever another leaf varies over."""
    axes |= axes_of(tree)

    def mark(leaf: jax.Array) -> jax.Array:
        missing = tuple(axes - axes_of(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree) if axes else tree
