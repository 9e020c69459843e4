"""One batch's count, mean and variance, without the lanes that would spoil them."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler import run_if, sum_lanes, varying
from jaxvec.core.placement import Placement
from jaxvec.support.pytrees import PyTree, select

_MANY_LANES, _FEW_COLUMNS = 32, 4

# The number of lanes, and each array's mean and variance over them.
Summary = tuple[jax.Array, list[jax.Array], list[jax.Array]]


def summarize(
    gaps: list[jax.Array], mask: jax.Array, counted: jax.Array, placement: Placement
) -> Summary:
    """Summarize the countable lanes' gaps from a mean of `counted` earlier values."""
    own = partial(_of_own_lanes, len(mask), counted >= len(mask) / 16)
    return placement.over_lanes(own, _merged, (gaps, mask))


def countable(batch: PyTree, lanes: int | None = None) -> jax.Array:
    """Say which lanes hold no NaN, and no number so large that a sum of squares could overflow."""
    flags = [
        (abs(x.astype(float)) < limit(lanes or len(x))).reshape(len(x), -1)
        for x in jax.tree.leaves(batch)
    ]
    # A few columns are joined sooner than they are reduced.
    columns = (x.T if x.shape[1] <= _FEW_COLUMNS else [x.all(1)] for x in flags)
    return reduce(jnp.logical_and, chain(*columns), jnp.ones(len(flags[0]), bool))


def limit(lanes: int) -> float:
    return math.sqrt(float(np.finfo(jnp.result_type(float)).max) / 8 / lanes)


def _of_own_lanes(lanes: int, has_past: jax.Array, rows: Any) -> Summary:
    """Summarize one device's share of all the `lanes`."""
    (gaps, mask), axes = rows, varying.axes_of((rows, has_past))

    def carefully() -> Summary:
        added, average = _averager(mask & countable(gaps, lanes))
        means = list(map(average, gaps))
        spreads = [average((x - mean[None]) ** 2) for x, mean in zip(gaps, means, strict=True)]
        return varying.alike((added, means, spreads), axes)

    def hopefully() -> Summary:
        """Searching the lanes would take a CPU as long as the sums, which show if it is needed."""
        added, average = _averager(mask)
        means, squares = list(map(average, gaps)), [average(x * x) for x in gaps]
        # The digits that this difference loses matter only while the batch outweighs the past.
        spreads = [jnp.maximum(x - mean**2, 0) for x, mean in zip(squares, means, strict=True)]
        is_sound = has_past & reduce(
            jnp.logical_and, ((added * x < limit(lanes) ** 2 / 2).all() for x in squares)
        )

        summary = varying.alike((added, means, spreads), axes)
        return run_if(~is_sound, lambda _: carefully(), summary)

    def in_one_pass() -> Summary:
        """An accelerator would launch each of the other ways' sums apart."""
        counts, zeros = mask & countable(gaps, lanes), list(map(jnp.zeros_like, gaps))
        summary = _merged((counts.astype(float), select(counts, gaps, zeros), zeros))
        return varying.alike(summary, axes)

    on_cpu = carefully if len(mask) < _MANY_LANES else hopefully
    return lax.platform_dependent(cpu=on_cpu, default=in_one_pass)


def _averager(mask: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    count = sum_lanes(mask.astype(float))
    return count, lambda x: sum_lanes(select(mask, x, jnp.zeros_like(x))) / jnp.maximum(count, 1)


def _merged(parts: Summary) -> Summary:
    """Merge summaries along their first axis."""

    def merge(mean: jax.Array, spread: jax.Array) -> Any:
        counts = lax.broadcast_in_dim(parts[0], mean.shape, (0,))
        return lax.reduce((counts, mean, spread), (np.zeros((), mean.dtype),) * 3, _pair, (0,))

    counts, means, spreads = zip(*map(merge, *parts[1:]), strict=True)
    count = next((x[(0,) * x.ndim] for x in counts if x.size), None)
    return parts[0].sum() if count is None else count, list(means), list(spreads)


def _pair(first: Any, second: Any) -> Any:
    (count, mean, spread), (added, other_mean, other_spread) = first, second
    total, shift = count + added, other_mean - mean
    old_share, new_share = (n / jnp.maximum(total, 1) for n in (count, added))
    spread = old_share * spread + new_share * (other_spread + old_share * shift**2)
    return total, mean + new_share * shift, spread
