"""A running mean and variance that stay exact over long runs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.core.placement import Placement
from jaxvec.support.pytrees import PyTree, Struct, describe, is_traced
from jaxvec.support.sums import Sum
from jaxvec.wrappers.summaries import limit, summarize

NAMES = ("mean", "var", "count")


class Moments(Struct):
    """`mean` and `var` are pytrees of `Sum`. Agents come and go, so each has its own `count`."""

    mean: PyTree
    var: PyTree
    count: Any

    @classmethod
    def from_stats(cls, stats: Mapping[str, Any]) -> "Moments":
        return cls(*(jax.tree.map(Sum.of, stats[name]) for name in NAMES))

    def stats(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in NAMES}
        return jax.tree.map(lambda part: part.value, parts, is_leaf=lambda x: isinstance(x, Sum))

    def centered_on(self, batch: PyTree) -> "Moments":
        """With nothing counted yet, start the mean at the data, so that no digits are lost."""
        if isinstance(self.count, dict):
            return self._for_each_agent(Moments.centered_on, batch)

        def center(x: jax.Array, mean: Sum) -> Sum:
            x, pivot = lax.stop_gradient(x.astype(mean.value.dtype)), mean.value
            # An ordinary number is preferred, so that one wild lane cannot shut the others out.
            for suits in (jnp.isfinite(x), abs(x) < limit(len(x))):
                largest = jnp.where(suits, x, jnp.finfo(x.dtype).min).max(0)
                pivot = jnp.where(suits.any(0) & (self.count.value == 0), largest, pivot)
            return Sum(pivot, mean.error)

        return self.replace(mean=jax.tree.map(center, batch, self.mean))

    def including(
        self, batch: PyTree, mask: Any, pivot: PyTree, counted: Any, placement: Placement
    ) -> "Moments":
        """Merge in the masked lanes that are `countable`, as Chan, Golub and LeVeque (1979) do.

        They are measured from `pivot`, which is this mean or an earlier one, of `counted` values.
        """
        if isinstance(self.count, dict):
            include = partial(Moments.including, placement=placement)
            return self._for_each_agent(include, batch, mask, pivot, counted)
        structure: Any
        arrays, structure = jax.tree.flatten(batch)
        if not arrays:
            return self
        means, variances, pivots = map(structure.flatten_up_to, (self.mean, self.var, pivot))
        gaps = [x.astype(float) - p.value[None] for x, p in zip(arrays, pivots, strict=True)]
        added, *parts = summarize(*lax.stop_gradient((gaps, mask, counted.value)), placement)
        count = self.count.plus(added)
        total = jnp.where(added > 0, count.value, 1)
        old_share, new_share = self.count.value / total, added / total

        def merge(mean: Sum, var: Sum, pivot: Sum, offset: Any, spread: Any) -> tuple[Sum, Sum]:
            if pivot is not mean:
                offset -= lax.stop_gradient(mean.value - pivot.value)
            shift = offset - mean.error
            # Adding the two parts apart keeps a small variance from drowning in the old one.
            var = var.plus(-new_share * var.value).plus(new_share * (spread + old_share * shift**2))
            return mean.plus(new_share * shift), var

        pairs = list(map(merge, means, variances, pivots, *parts))
        mean, var = (structure.unflatten(part) for part in zip(*pairs, strict=True))
        return Moments(mean, var, count)

    def _for_each_agent(self, change: Callable[..., "Moments"], *by_agent: Any) -> "Moments":
        trees = (self.mean, self.var, self.count, *by_agent)
        rows = {agent: [tree[agent] for tree in trees] for agent in self.count}
        new = {agent: change(Moments(*row[:3]), *row[3:]) for agent, row in rows.items()}
        return Moments(*({agent: getattr(x, name) for agent, x in new.items()} for name in NAMES))


def check_stats(stats: Any, fresh: Mapping[str, Any]) -> dict[str, Any]:
    """Return saved statistics as arrays, if they have the form of `fresh`."""
    given = dict(zip(NAMES, parts_of(stats), strict=True))
    if isinstance(fresh["count"], dict) and not isinstance(given["count"], Mapping):
        given["count"] = dict.fromkeys(fresh["count"], given["count"])

    def convert(like: np.ndarray, value: Any) -> Any:
        value = jnp.asarray(value) if is_traced(value) else np.array(value, float)
        if value.shape != like.shape:
            raise ValueError(f"got shape {value.shape} for {like.shape}")
        return value

    try:
        arrays = {name: jax.tree.map(convert, fresh[name], given[name]) for name in fresh}
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"These statistics do not fit this env, which needs {describe(fresh)}: {error}. "
            "Use those saved from the same stack."
        ) from None
    if not is_traced(arrays):
        finite = all(np.isfinite(x).all() for x in jax.tree.leaves(arrays))
        if not finite or any(
            (x < 0).any() for x in jax.tree.leaves([arrays["var"], arrays["count"]])
        ):
            raise ValueError("Statistics must be finite, and var and count must not be negative.")
    return arrays


def parts_of(stats: Any) -> list[PyTree]:
    """Return the mean, the variance and the count."""
    if not isinstance(stats, Mapping) or not set(stats) >= set(NAMES):
        raise TypeError("stats must be a dict of mean, var and count, as X.stats(state) returns.")
    return [_unboxed(stats[name]) for name in NAMES]


def _unboxed(value: Any) -> Any:
    """`np.savez` stores a dict as an array of one object."""
    return value.item() if getattr(value, "dtype", None) == np.dtype(object) else value
