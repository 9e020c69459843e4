"""Turns Boxes into Discrete or MultiDiscrete spaces, by arithmetic and with no table."""

import math
from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from jaxvec.core import TimeStep, VecEnv
from jaxvec.core.actions import clamp_actions
from jaxvec.core.bounds import rely_on_bounds
from jaxvec.support.arguments import INT32_MAX, check_choice, check_count
from jaxvec.support.layout import map_space
from jaxvec.wrappers.boxes import bounds, map_boxes, per_dimension
from jaxvec.wrappers.transform import TransformAction, TransformObservation

Points = Literal["centers", "left", "ends"]

_OWN_BOUNDS = "Pass `low` and `high`."


class Grid:
    """The bins of one Box, flattened. In a joint index the last dimension runs fastest."""

    def __init__(self, box: Box, bins: Any, low: Any, high: Any, multi: bool) -> None:
        self.box, self.multi = box, multi
        self.low, self.high = (bound.ravel() for bound in bounds(box, low, high))
        counts = [check_count("bins", n) for n in per_dimension("bins", bins, box).ravel().tolist()]
        self.bins = np.array(counts, np.int32)
        self.space: Space = MultiDiscrete(counts)
        if multi:
            return
        if sum(map(math.log2, counts)) > 32 or math.prod(counts) > INT32_MAX:
            raise ValueError(
                f"These bins make more than {INT32_MAX:,} joint values, which an int32 cannot "
                "number. Pass multi=True for one index a dimension."
            )
        self.space = Discrete(math.prod(counts))
        self.strides = np.cumprod([1, *counts[:0:-1]], dtype=np.int32)[::-1].copy()

    def point(self, points: Points, choice: jax.Array) -> jax.Array:
        dtype, choice = self.box.dtype, choice.astype(np.int32)
        gaps = (self.bins - (points == "ends")).astype(dtype)
        cells = choice if self.multi else choice // self.strides % self.bins
        share = (cells.astype(dtype) + (0.5 if points == "centers" else 0)) / gaps
        value = self.low * (1 - share) + self.high * share
        return jnp.clip(value, self.low, self.high).reshape(self.box.shape)

    def cell(self, obs: jax.Array) -> jax.Array:
        count, width = self.bins.astype(self.low.dtype), self.high - self.low
        scaled = (obs.ravel().astype(width.dtype) - self.low) * count
        # XLA divides by a constant through its reciprocal, which can miss an exact edge.
        cells = jnp.floor(scaled / width + 0.5)
        cells = jnp.where(cells * width > scaled, cells - 1, cells)
        cells = jnp.minimum(jnp.clip(cells, 0, count).astype(np.int32), self.bins - 1)
        return cells if self.multi else jnp.sum(cells * self.strides)


class DiscretizeAction(TransformAction):
    """Turns each Box of actions into a choice among points on a grid.

    `points` puts them at the bins' "centers", at their "left" edges, or evenly from one of the
    range's "ends" to the other. With `multi`, each dimension is chosen apart.
    """

    def __init__(
        self,
        env: VecEnv,
        bins: Any,
        points: Points = "centers",
        low: Any = None,
        high: Any = None,
        multi: bool = False,
    ) -> None:
        check_choice("points", points, get_args(Points))

        def discretize(box: Box) -> tuple[Space, Any]:
            grid = Grid(box, bins, low, high, multi)
            if points == "ends" and (grid.bins < 2).any():
                raise ValueError('points="ends" needs at least 2 bins in each dimension.')
            return grid.space, partial(grid.point, points)

        super().__init__(env, *map_boxes(self, env, "action", discretize))
        if low is None or high is None:
            rely_on_bounds(self, "action", _OWN_BOUNDS)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        def clamp(inner: Space, path: str, outer: Space, choice: jax.Array) -> jax.Array:
            return clamp_actions(outer, choice, active, path) if outer != inner else choice

        outer = map_space(lambda leaf, _: leaf, self.single_action_space)
        action = map_space(clamp, self.env.single_action_space, outer, action, path="action")
        return super().advance(state, action, active)


class DiscretizeObservation(TransformObservation):
    """Turns each Box of observations into its cell of a grid. Outliers go to the edge bin."""

    def __init__(
        self, env: VecEnv, bins: Any, low: Any = None, high: Any = None, multi: bool = False
    ) -> None:
        def discretize(box: Box) -> tuple[Space, Any]:
            grid = Grid(box, bins, low, high, multi)
            return grid.space, grid.cell

        super().__init__(env, *map_boxes(self, env, "observation", discretize))
        if low is None or high is None:
            rely_on_bounds(self, "observation", _OWN_BOUNDS)
