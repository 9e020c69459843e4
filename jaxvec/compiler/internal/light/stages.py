"""Runs a program of columns and scalars in stages, which end where lanes meet, as in a sum.

A barrier follows each part. Without it XLA would compute a value again in each of its users, and
copy the old state for them.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxvec.compiler.internal.light.columns import MOST_COLUMNS
from jaxvec.compiler.internal.light.straight import apply
from jaxvec.compiler.internal.tiles.program import (
    Equation,
    Program,
    Var,
    needed_for,
    read,
    variables,
)
from jaxvec.compiler.plain import Arrays

Values = dict[Var, Any]

_MEETINGS = ("arg", "cum", "jaxvec_tuned", "reduce", "scatter", "sort")


def run(light: Program, *args: Any) -> Arrays:
    values = light.constants | dict(zip(light.inputs, args, strict=True))
    varying, stages = light.varying([True] * len(args)), _in_stages(light)
    for index, stage in enumerate(stages):
        # First come the lanes' own columns. After a meeting, the scalars that all lanes share.
        kind, hold = (_is_scalar, _packed) if index else (_is_column, lax.optimization_barrier)
        lead, rest = _split(stage, kind)
        _evaluate(lead, values)
        reads = chain(light.outputs, *(eqn.invars for eqn in chain(rest, *stages[index + 1 :])))
        wanted = varying.intersection(variables(reads))
        held = [x for eqn in lead for x in eqn.outvars if x in wanted and kind(x)]
        values.update(zip(held, hold(read(held, values)), strict=True))
        _evaluate(rest, values)
    return read(light.outputs, values)


def _in_stages(light: Program) -> list[list[Equation]]:
    meetings: dict[Var, int] = defaultdict(int)
    stages: dict[int, list[Equation]] = {0: []}
    for eqn in light.eqns:
        count = max((meetings[x] for x in variables(eqn.invars)), default=0)
        count += eqn.primitive.name.startswith(_MEETINGS) and any(map(_is_column, eqn.invars))
        meetings.update(dict.fromkeys(eqn.outvars, count))
        stages.setdefault(count, []).append(eqn)
    return list(stages.values())


def _split(stage: list[Equation], kind: Callable[[Var], bool]) -> tuple[list[Equation], ...]:
    """Return what the values of this kind need, and the rest."""
    lead = needed_for((x for eqn in stage for x in eqn.outvars if kind(x)), stage)
    taken = set(map(id, lead))
    return lead, [eqn for eqn in stage if id(eqn) not in taken]


def _evaluate(eqns: list[Equation], values: Values) -> None:
    by_length = defaultdict(list)
    for eqn in filter(_is_reduction, eqns):
        by_length[eqn.invars[0].aval.size].append(eqn)
    for reductions in by_length.values():
        results = (x for eqn in reductions for x in eqn.outvars)
        values.update(zip(results, _as_one(reductions, values), strict=True))
    for eqn in eqns:
        if not _is_reduction(eqn):
            values.update(zip(eqn.outvars, apply(eqn, read(eqn.invars, values)), strict=True))


def _as_one(reductions: list[Equation], values: Values) -> Arrays:
    """Return the results of several reductions of equally long columns, from one launch."""

    def combine(lefts: Any, rights: Any) -> list[Arrays]:
        pairs = zip(reductions, lefts, rights, strict=True)
        return [core.jaxpr_as_fun(eqn.params["jaxpr"])(*xs, *ys) for eqn, xs, ys in pairs]

    columns = [read(eqn.invars[: len(eqn.outvars)], values) for eqn in reductions]
    starts = [read(eqn.invars[len(eqn.outvars) :], values) for eqn in reductions]
    return jax.tree.leaves(lax.reduce(columns, starts, combine, (0,)))


def _packed(scalars: Arrays) -> Arrays:
    """Pass the floats through one array, which XLA computes in one launch."""
    floats = {i: x for i, x in enumerate(scalars) if x.dtype == jnp.result_type(float)}
    if len(floats) > 1:
        # XLA merges slices into one launch only if some arithmetic follows each.
        pack = lax.optimization_barrier(-jnp.stack(list(floats.values())))
        floats = {i: -x for i, x in zip(floats, pack, strict=True)}
    return [floats.get(i, x) for i, x in enumerate(scalars)]


def _is_column(atom: Any) -> bool:
    return atom.aval.ndim == 1 and atom.aval.size > MOST_COLUMNS


def _is_scalar(atom: Any) -> bool:
    return atom.aval.ndim == 0


def _is_reduction(eqn: Equation) -> bool:
    return eqn.primitive.name == "reduce" and _is_column(eqn.invars[0])
