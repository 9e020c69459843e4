"""A running mean and variance that stay exact over long runs."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.compiler import sum_lanes
from jaxvec.pytrees import PyTree, Struct, describe, is_traced, select
from jaxvec.sums import Sum


class Moments(Struct):
    """`mean` and `var` are pytrees of `Sum`."""

    mean: PyTree
    var: PyTree
    count: Sum

    @classmethod
    def from_stats(cls, stats: Mapping[str, Any]) -> "Moments":
        return cls(*(jax.tree.map(Sum.of, stats[name]) for name in ("mean", "var", "count")))

    def stats(self) -> dict[str, Any]:
        parts = {"mean": self.mean, "var": self.var, "count": self.count}
        return jax.tree.map(lambda part: part.value, parts, is_leaf=lambda x: isinstance(x, Sum))

    def including(self, batch: PyTree, mask: jax.Array) -> "Moments":
        """Merge in the masked lanes, by the formula of Chan, Golub and LeVeque (1979)."""
        added = sum_lanes(mask.astype(self.count.value.dtype))
        count = self.count.plus(added)
        total = jnp.where(added > 0, count.value, 1)
        old_share, new_share = self.count.value / total, added / total

        def merge(x: jax.Array, mean: Sum, var: Sum) -> tuple[Sum, Sum]:
            def average(values: jax.Array) -> jax.Array:
                return sum_lanes(select(mask, values, jnp.zeros_like(values))) / jnp.maximum(
                    added, 1
                )

            x = jax.lax.stop_gradient(x.astype(mean.value.dtype)) - mean.value[None]
            offset = average(x)
            spread = average((x - offset[None]) ** 2)
            shift = offset - mean.error
            # Adding the two parts apart keeps a small variance from drowning in the old one.
            var = var.plus(-new_share * var.value).plus(new_share * (spread + old_share * shift**2))
            return mean.plus(new_share * shift), var

        structure: Any
        arrays, structure = jax.tree.flatten(batch)
        pairs = list(map(merge, arrays, *map(structure.flatten_up_to, (self.mean, self.var))))
        mean, var = (structure.unflatten(part) for part in zip(*pairs, strict=True))
        return Moments(mean, var, count)


def check_stats(stats: Any, fresh: Mapping[str, Any]) -> dict[str, Any]:
    """Return saved statistics as arrays, if they have the form of `fresh`."""
    if not isinstance(stats, Mapping) or not set(stats) >= set(fresh):
        raise TypeError("stats must be a dict of mean, var and count, as X.stats(state) returns.")

    def convert(like: np.ndarray, value: Any) -> Any:
        value = jnp.asarray(value) if is_traced(value) else np.array(value, float)
        if value.shape != like.shape:
            raise ValueError(f"got shape {value.shape} for {like.shape}")
        return value

    try:
        arrays = {name: jax.tree.map(convert, fresh[name], _unboxed(stats[name])) for name in fresh}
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


def _unboxed(value: Any) -> Any:
    """`np.savez` stores a dict as an array of one object."""
    return value.item() if getattr(value, "dtype", None) == np.dtype(object) else value
