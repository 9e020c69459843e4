"""Splits a step into stages that run across a tile's lanes, and stages that take them in turn."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from scipy.sparse import csgraph, csr_array

from jaxvec.compiler.internal import costs
from jaxvec.compiler.internal.tiles.arrays import LONG_LOOP
from jaxvec.compiler.internal.tiles.program import (
    Equation,
    Flags,
    Program,
    Var,
    among,
    inline,
    needed_for,
    variables,
)
from jaxvec.compiler.internal.tiles.simplify import simplified

# The solver takes whole numbers, so all the costs together are scaled to this.
_WHOLE = 2**28


class Stage(NamedTuple):
    in_turn: bool
    # These include the operations on shared values that it needs.
    eqns: list[Equation]
    # The values that later stages or the caller need.
    results: list[Var]


class Plan(NamedTuple):
    program: Program
    varying: set[Var]
    stages: list[Stage]
    cycles: float


def for_batch(program: Program, inputs: Flags, lanes: int) -> Plan:
    if lanes < LONG_LOOP:
        groups = [(True, _own(program, program.varying(inputs)))]
        cycles = costs.of_program(program, inputs).in_turn
    else:
        program = _with_selects(program, inputs)
        eqns = _own(program, program.varying(inputs))
        in_turn, cycles = _cheapest_split(program, eqns, program.varying(inputs))
        groups = _schedule(eqns, in_turn)
    made = {var for _, eqns in groups for eqn in eqns for var in eqn.outvars}
    varying = program.varying(inputs) | made
    singly = (eqn for is_in_turn, eqns in groups if is_in_turn for eqn in eqns)
    cycles += sum(costs.of_worst_branch(eqn, among(eqn.invars, varying)) for eqn in singly)
    return Plan(program, varying, _stages(program, varying, groups), cycles)


def _own(program: Program, varying: set[Var]) -> list[Equation]:
    """Return what the stages must run: all that follows from a lane's own inputs."""
    reached, eqns = set(varying), []
    for eqn in program.eqns:
        if any(among(eqn.invars, reached)):
            eqns.append(eqn)
            reached.update(eqn.outvars)
    return eqns


def _stages(program: Program, varying: set[Var], groups: Sequence[Any]) -> list[Stage]:
    needed, stages = set(variables(program.outputs)), []
    for in_turn, own in reversed(groups):
        results, ids = (
            [var for eqn in own for var in eqn.outvars if var in needed],
            set(map(id, own)),
        )
        usable = [x for x in program.eqns if id(x) in ids or varying.isdisjoint(x.outvars)]
        stages.append(Stage(in_turn, eqns := needed_for(results, usable), results))
        needed.update(var for eqn in eqns for var in variables(eqn.invars))
    return [stage for stage in reversed(stages) if stage.results]


def _with_selects(program: Program, inputs: Flags) -> Program:
    """Open the branches that are cheaper as selects, so that their parts can be planned apart."""
    varying, constants, eqns = program.varying(inputs), dict(program.constants), []
    has_opened = False
    for eqn in program.eqns:
        flags = among(eqn.invars, varying)
        if eqn.primitive.name != "cond" or not flags[0] or not _is_better_as_select(eqn, flags):
            eqns.append(eqn)
            continue
        index, *args = eqn.invars
        ways = [inline(branch, args, eqns, constants) for branch in eqn.params["branches"]]
        for var, *cases in zip(eqn.outvars, *ways, strict=True):
            select = {"primitive": lax.select_n_p, "params": {}, "invars": [index, *cases]}
            eqns.append(eqn.replace(**select, outvars=[var]))
        has_opened = True
    if not has_opened:
        return program
    return _with_selects(
        simplified(Program(program.inputs, constants, eqns, program.outputs)), inputs
    )


def _is_better_as_select(eqn: Equation, inputs: Flags) -> bool:
    branches = eqn.params["branches"]
    cycles = (len(branches) - 1) * sum(map(costs.vectors, eqn.outvars))
    for branch in branches:
        varying = branch.varying(inputs[1:])
        cycles += sum(min(costs.of(x, among(x.invars, varying))) for x in branch.eqns)
    return cycles <= costs.of(eqn, inputs).in_turn


def _cheapest_split(
    program: Program, eqns: list[Equation], varying: set[Var]
) -> tuple[list[bool], float]:
    """Say which operations run in turn, and what the step then costs.

    An array that is needed in both ways must be transposed, so this is a graph's minimum cut. The
    inputs and outputs have their lanes first, as the operations in turn do.
    """
    turn, across = len(eqns), len(eqns) + 1
    edges: dict[tuple[int, int], float] = {(turn, across): 1}
    touching: dict[Var, set[int]] = defaultdict(set)
    for var in variables([*program.inputs, *program.outputs]):
        if var.aval.size > 1:
            touching[var].add(turn)
    for node, eqn in enumerate(eqns):
        edges[turn, node], edges[node, across] = costs.of(eqn, among(eqn.invars, varying))
        for var in variables([*eqn.invars, *eqn.outvars]):
            touching[var].add(node)
    nodes, links = across + 1, []
    for var, users in touching.items():
        if var in varying and len(users) > 1:
            edges[nodes, nodes + 1] = costs.of_transposing(var)
            links += [pair for user in sorted(users) for pair in ((user, nodes), (nodes + 1, user))]
            nodes += 2
    scale = _WHOLE / sum(edges.values())
    weights = np.array([scale * x for x in edges.values()] + [2 * _WHOLE] * len(links), np.int32)
    graph = csr_array((weights, tuple(np.array([*edges, *links], np.int32).T)), (nodes, nodes))
    flow = csgraph.maximum_flow(graph, turn, across)
    reached = set(csgraph.breadth_first_order(graph - flow.flow > 0, turn)[0].tolist())
    return [node in reached for node in range(len(eqns))], flow.flow_value / scale


def _schedule(eqns: list[Equation], in_turn: list[bool]) -> list[tuple[bool, list[Equation]]]:
    """Stages alternate. Those in turn are the odd ones, and they leave work as late as they can."""
    made: dict[Var, int] = {}
    stages = []
    for eqn, flag in zip(eqns, in_turn, strict=True):
        ready = max((made.get(var, 0) for var in variables(eqn.invars)), default=0)
        stages.append(ready + (ready % 2 != flag))
        made |= dict.fromkeys(eqn.outvars, stages[-1])
    last = max(stages, default=0)
    needed: dict[Var, int] = {}
    for i, eqn in reversed(list(enumerate(eqns))):
        if in_turn[i]:
            due = min(needed.get(var, last + 1) for var in eqn.outvars)
            stages[i] = due - (due % 2 == 0)
        for var in variables(eqn.invars):
            needed[var] = min(stages[i], needed.get(var, stages[i]))
    return [
        (bool(number % 2), [eqn for eqn, own in zip(eqns, stages, strict=True) if own == number])
        for number in sorted(set(stages))
    ]
