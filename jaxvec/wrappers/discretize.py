"""Turns Boxes into Discrete or MultiDiscrete spaces, by arithmetic and with no table."""

import math
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from jaxvec import spaces
from jaxvec.arguments import INT32_MAX, check_choice, check_count
from jaxvec.core import VecEnv
from jaxvec.wrappers.boxes import bounds, map_boxes, per_dimension
from jaxvec.wrappers.transform import TransformAction, TransformObservation

Points = Literal["centers", "left", "ends"]


class Grid:
    """The bins of one Box, flattened. In a joint index the last dimension runs fastest."""

    def __init__(self, box: Box, bins: Any, low: Any, high: Any, multi: bool) -> None:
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
            gaps = (grid.bins - (points == "ends")).astype(box.dtype)

            def decode(choice: jax.Array) -> jax.Array:
                choice = spaces.clamp_discrete(grid.space, choice).astype(np.int32)
                cells = choice if multi else choice // grid.strides % grid.bins
                share = (cells.astype(box.dtype) + (0.5 if points == "centers" else 0)) / gaps
                value = grid.low * (1 - share) + grid.high * share
                return jnp.clip(value, grid.low, grid.high).reshape(box.shape)

            return grid.space, decode

        super().__init__(env, *map_boxes(self, env, "action", discretize))


class DiscretizeObservation(TransformObservation):
    """Turns each Box of observations into its cell of a grid. Outliers go to the edge bin."""

    def __init__(
        self, env: VecEnv, bins: Any, low: Any = None, high: Any = None, multi: bool = False
    ) -> None:
        def discretize(box: Box) -> tuple[Space, Any]:
            grid = Grid(box, bins, low, high, multi)
            count, width = grid.bins.astype(grid.low.dtype), grid.high - grid.low

            def encode(obs: jax.Array) -> jax.Array:
                scaled = (obs.ravel().astype(width.dtype) - grid.low) * count
                # XLA divides by a constant through its reciprocal, which can miss an exact edge.
                cells = jnp.floor(scaled / width + 0.5)
                cells = jnp.where(cells * width > scaled, cells - 1, cells)
                cells = jnp.minimum(jnp.clip(cells, 0, count).astype(np.int32), grid.bins - 1)
                return cells if multi else jnp.sum(cells * grid.strides)

            return grid.space, encode

        super().__init__(env, *map_boxes(self, env, "observation", discretize))
