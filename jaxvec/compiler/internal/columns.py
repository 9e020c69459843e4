"""Joins a few long columns, as an observation is built, in a form that a CPU vectorizes.

XLA would fuse the code that makes each column into the join, and run it one number at a time.
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxvec.compiler.internal import kernel

MAX_COLUMNS = 8
MIN_ROWS = 64


def _is_thin(parts: Any) -> bool:
    return 1 < len(parts) <= MAX_COLUMNS and all(
        part.dtype == np.float32 and part.size == part.shape[0] >= MIN_ROWS for part in parts
    )


def _interleave(*columns: jax.Array) -> list[jax.Array]:
    shape = len(columns[0]), len(columns)
    places = lax.broadcasted_iota(np.int32, shape, 1)
    table, *rest = (lax.broadcast_in_dim(column, shape, (0, 1)) for column in columns)
    for place, column in enumerate(rest, 1):
        table = lax.select(lax.eq(places, np.int32(place)), column, table)
    return [table]


def _lower_concatenate(ctx: Any, *args: Any, dimension: int) -> Any:
    if dimension == 1 and ctx.avals_out[0].ndim == 2 and _is_thin(ctx.avals_in):
        return kernel.lower_apart(_interleave, ctx, args)
    return [stablehlo.concatenate(list(args), mlir.i64_attr(dimension))]


def _lower_stack(ctx: Any, *args: Any, axis: int) -> Any:
    def stack(*parts: jax.Array) -> list[jax.Array]:
        # Under `vmap`, a stack is made as rows and transposed later, which then cancels this one.
        as_columns = axis == 0 and parts[0].ndim == 1 and _is_thin(parts)
        along = 1 if as_columns else axis
        joined = lax.concatenate([lax.expand_dims(part, (along,)) for part in parts], along)
        return [joined.T if as_columns else joined]

    return mlir.lower_fun(stack)(ctx, *args)


RULES = ((lax.concatenate_p, _lower_concatenate), (lax.stack_p, _lower_stack))
