"""Compiles a light step for an accelerator, where its time is that of its launches.

A step is light if it has a few numbers a lane, and no loop left once short ones are unrolled. XLA
makes one launch of elementwise work on arrays of one shape, so `columns` gives every array that
shape. `stages` then keeps XLA from repeating the work in each of its users, and merges reductions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax

from jaxvec.compiler.internal.light import columns, stages, straight
from jaxvec.compiler.internal.tiles.program import Program, from_jaxpr

_MOST_EQUATIONS = 4000


def rewritten(jaxpr: Any) -> Callable[..., Sequence[jax.Array]] | None:
    """Return a function that does the same in few launches, or None if this is no light step."""
    if jaxpr.effects or not _is_light(light := from_jaxpr(jaxpr)):
        return None
    for run in (straight.run, columns.run):
        light = from_jaxpr(jax.make_jaxpr(partial(run, light))(*jaxpr.in_avals))
    return partial(stages.run, light)


def _is_light(program: Program) -> bool:
    eqns = list(islice(straight.equations(program), _MOST_EQUATIONS + 1))
    shapes = [x.aval.shape for eqn in eqns for x in (*eqn.invars, *eqn.outvars)]
    return (
        len(eqns) <= _MOST_EQUATIONS
        and all(map(straight.is_simple, eqns))
        and all(map(columns.is_thin, shapes))
        and any(map(columns.length, shapes))
    )
