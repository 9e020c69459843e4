"""Runs one lane's program on arrays with the lanes last. Here are the branches and loops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler.internal.flags import any_of
from jaxvec.compiler.internal.tiles import gathers, reductions, scatters, shapes, sorts
from jaxvec.compiler.internal.tiles.arrays import (
    Arrays,
    Rule,
    choose,
    count,
    row,
    set_row,
    shared,
    widen,
    width,
)
from jaxvec.compiler.internal.tiles.frame import Frame, Values
from jaxvec.compiler.internal.tiles.program import (
    Equation,
    Program,
    scan_operands,
    varying_results,
    while_operands,
)

# A branch of more operations than this is skipped if no lane of the tile takes it.
_WORTH_SKIPPING = 30


def run_all(eqns: Sequence[Equation], frame: Frame) -> None:
    for eqn in eqns:
        frame.run(eqn, RULES[eqn.primitive.name])


def constants_of(program: Program) -> Values:
    return {var: shared(x) for var, x in program.constants.items()}


def _run(program: Program, *args: Any) -> Arrays:
    inputs = dict(zip(program.inputs, args, strict=True))
    run_all(
        program.eqns, frame := Frame(program.eqns, program.outputs, inputs, constants_of(program))
    )
    return [frame.read_whole(atom) for atom in program.outputs]


def _run_to(widths: list[int], program: Program, *args: Any) -> Arrays:
    return [widen(x, lanes) for x, lanes in zip(_run(program, *args), widths, strict=True)]


def _widths(eqn: Equation, args: Arrays) -> list[int]:
    varies = varying_results(eqn, tuple(width(x) > 1 for x in args))
    return [width(*args) if flag else 1 for flag in varies]


def _cond(eqn: Equation, index: Any, *args: Any) -> Arrays:
    branches, widths = eqn.params["branches"], _widths(eqn, [index, *args])
    if width(index) == 1:
        return lax.switch(row(index, 0), [partial(_run_to, widths, x, *args) for x in branches])

    def take(number: int, taken: Any, results: Arrays) -> Arrays:
        return list(map(partial(choose, taken), _run(branches[number], *args), results))

    sizes = [sum(1 for _ in branch.walk()) for branch in branches]
    first, *others = np.argsort(sizes, kind="stable").tolist()
    results = _run_to(widths, branches[first], *args)
    for number in others:
        taken = lax.eq(index, index.dtype.type(number))
        if sizes[number] > _WORTH_SKIPPING:
            results = lax.cond(any_of(taken), partial(take, number, taken), list, results)
        else:
            results = take(number, taken, results)
    return results


def _while(eqn: Equation, *args: Any) -> Arrays:
    (tested, constants, carries), widths = while_operands(eqn, args), _widths(eqn, args)

    def with_test(carries: Arrays) -> Any:
        return _run(eqn.params["cond_jaxpr"], *tested, *carries)[0], carries

    def turn(loop: Any) -> Any:
        going, old = loop
        new = _run_to(widths, eqn.params["body_jaxpr"], *constants, *old)
        return with_test(list(map(partial(choose, going), new, old)) if going.size > 1 else new)

    first = with_test(list(map(widen, carries, widths)))
    return lax.while_loop(lambda loop: any_of(loop[0]), turn, first)[1]


def _scan(eqn: Equation, *args: Any) -> Arrays:
    (constants, carries, rows), widths = scan_operands(eqn, args), _widths(eqn, args)
    body, length, kept = eqn.params["jaxpr"], eqn.params["length"], len(carries)

    def turn(i: Any, old: Arrays) -> Arrays:
        i = np.int32(length - 1) - i if eqn.params["reverse"] else i
        new = _run_to(widths, body, *constants, *old[:kept], *(row(x, i) for x in rows))
        return [
            *new[:kept],
            *(set_row(x, i, y) for x, y in zip(old[kept:], new[kept:], strict=True)),
        ]

    stacked = zip(eqn.outvars[kept:], widths[kept:], strict=True)
    blanks = [jnp.zeros((*var.aval.shape, lanes), var.aval.dtype) for var, lanes in stacked]
    return count(length, turn, [*map(widen, carries, widths), *blanks])


RULES: dict[str, Rule] = {
    **gathers.RULES,
    **reductions.RULES,
    **scatters.RULES,
    **shapes.RULES,
    **sorts.RULES,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
