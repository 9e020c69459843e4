"""Runs a program with its short loops unrolled, and an accelerator's side of each choice."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax.numpy as jnp
from jax.extend import core

from jaxvec.compiler import varying
from jaxvec.compiler.internal.tiles import program
from jaxvec.compiler.internal.tiles.program import Equation, Program
from jaxvec.compiler.plain import Arrays

_MOST_TURNS = 8
_DROPPED = ("optimization_barrier", "pvary")


def equations(light: Program) -> Iterator[Equation]:
    """Yield what `run` would apply."""
    for eqn in light.eqns:
        if (body := _body(eqn)) is None:
            yield eqn
        else:
            for _ in range(eqn.params.get("length", 1)):
                yield from equations(body)


def is_simple(eqn: Equation) -> bool:
    """Say whether this is no branch, loop or call that is left."""
    name = eqn.primitive.name
    has_code = name in program.CONTROL or any(core.jaxprs_in_params(eqn.params))
    return not has_code or name.startswith(("jaxvec_tuned", "reduce", "scatter"))


def apply(eqn: Equation, args: Iterable[Any], **changes: Any) -> Arrays:
    # Inside `shard_map`, types must agree on what varies. By now nothing else depends on that.
    results = eqn.primitive.bind(*varying.alike(list(args)), **eqn.params | changes)
    return results if eqn.primitive.multiple_results else [results]


def run(light: Program, *args: Any) -> Arrays:
    values = light.constants | dict(zip(light.inputs, args, strict=True))
    for eqn in light.eqns:
        name, operands = eqn.primitive.name, program.read(eqn.invars, values)
        if (body := _body(eqn)) is None:
            results = operands if name in _DROPPED else apply(eqn, operands)
        elif name == "scan":
            results = _unrolled(eqn, body, operands)
        else:
            results = run(body, *operands[name == "cond" :])
        values.update(zip(eqn.outvars, results, strict=True))
    return program.read(light.outputs, values)


def _body(eqn: Equation) -> Program | None:
    name, params = eqn.primitive.name, eqn.params
    if name == "jaxvec_tuned" and not params["on_accelerator"]:
        return program.from_jaxpr(params["jaxpr"])
    if params.get("branches_platforms") == (("cpu",), None):
        return params["branches"][1]
    return params["jaxpr"] if name == "scan" and 0 < params["length"] <= _MOST_TURNS else None


def _unrolled(scan: Equation, body: Program, operands: Arrays) -> Arrays:
    constants, carries, rows = program.scan_operands(scan, operands)
    turns, made = range(scan.params["length"]), {}
    for turn in reversed(turns) if scan.params["reverse"] else turns:
        results = run(body, *constants, *carries, *(x[turn] for x in rows))
        carries, made[turn] = results[: len(carries)], results[len(carries) :]
    return [*carries, *map(jnp.stack, zip(*(made[turn] for turn in turns), strict=True))]
