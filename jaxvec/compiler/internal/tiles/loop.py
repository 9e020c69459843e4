"""Follows a plan over a batch. Its arrays are held as tables, with a flat row for each lane."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.arrays import Arrays, count, row, shared, stored, widen
from jaxvec.compiler.internal.tiles.frame import Frame, Values
from jaxvec.compiler.internal.tiles.interpreter import constants_of, run_all
from jaxvec.compiler.internal.tiles.plan import Plan, Stage
from jaxvec.compiler.internal.tiles.program import Flags, Program, Var, among, needed_for, variables

TILE = 128


def over_tiles(plan: Plan, lanes: int, *args: Any) -> Arrays:
    """Return what `vmap` would."""
    common, tables = _split_inputs(plan.program, plan.varying, args)
    outputs = [var for stage in plan.stages for var in stage.results]
    outputs = [var for var in outputs if var in variables(plan.program.outputs)]
    tiles = -(-lanes // TILE)
    size = min(lanes, -(-lanes // (8 * tiles)) * 8)

    def do_tile(number: Any, results: Arrays) -> Arrays:
        # The last tile may overlap the one before it.
        first = lax.min(lax.mul(number, np.int32(size)), np.int32(lanes - size))
        tile = _Tile(first, size, common, tables, dict(zip(outputs, results, strict=True)))
        for stage in plan.stages:
            (tile.in_turn if stage.in_turn else tile.across)(stage)
        return list(tile.results.values())

    results = count(tiles if outputs else 0, do_tile, [_blank(var, lanes) for var in outputs])
    tables |= zip(outputs, results, strict=True)
    fixed = [x for x in plan.program.outputs if not among([x], plan.varying)[0]]
    frame = Frame(eqns := needed_for(fixed, plan.program.eqns), fixed, {}, common)
    run_all(eqns, frame)

    def output(atom: Any) -> Any:
        if among([atom], plan.varying)[0]:
            return lax.reshape(tables[atom], (lanes, *atom.aval.shape))
        return jnp.moveaxis(widen(frame.read(atom), lanes), -1, 0)

    return list(map(output, plan.program.outputs))


def over_listed(
    program: Program, inputs: Flags, lanes: Any, number: Any, args: Arrays, old: Arrays
) -> list[Any]:
    """Write the results of the first `number` of `lanes` over `old`, taking them in turn."""
    common, tables = _split_inputs(program, program.varying(inputs), args)

    def do_lane(turn: Any, results: Arrays) -> Arrays:
        lane = row(lanes, turn)
        rows = _run_lane(program.eqns, program.outputs, common, tables, lambda _: lane)
        return [_put(x, lane, y) for x, y in zip(results, rows, strict=True)]

    results = count(number, do_lane, list(map(_as_table, old)))
    return [lax.reshape(x, like.shape) for x, like in zip(results, old, strict=True)]


def _split_inputs(program: Program, varying: set[Var], args: Arrays) -> tuple[Values, Values]:
    given = dict(zip(program.inputs, args, strict=True))
    common = {var: shared(x) for var, x in given.items() if var not in varying}
    tables = {var: _as_table(x) for var, x in given.items() if var in varying}
    return constants_of(program) | common, tables


def _run_lane(
    eqns: Any, outputs: Any, common: Values, tables: Values, row_in: Callable[[Var], Any]
) -> Arrays:
    frame = Frame(eqns, outputs, {}, common)
    for var, table in tables.items():
        frame.give_flat(var, _take(table, row_in(var), 1))
    run_all(eqns, frame)
    return [lax.broadcast_in_dim(frame.flat(x), (1, x.aval.size), (0, 1)) for x in outputs]


class _Tile:
    """Holds each value in a table, or with its lanes last, or both, as the stages need it."""

    def __init__(
        self, first: Any, size: int, common: Values, inputs: Values, results: Values
    ) -> None:
        self.first, self.size, self.common, self.results = first, size, common, results
        self.tables, self.columns = dict(inputs), {}  # type: Values, Values
        # The row at which this tile starts in each table.
        self.starts = dict.fromkeys([*inputs, *results], first)

    def across(self, stage: Stage) -> None:
        inputs = {var: self._as_columns(var) for var in self._inputs(stage)}
        run_all(stage.eqns, frame := Frame(stage.eqns, stage.results, inputs, self.common))
        for var in stage.results:
            self.columns[var] = stored(widen(frame.read(var), self.size))
            if var in self.results:
                flat = stored(lax.reshape(self.columns[var], (var.aval.size, self.size)))
                self.results[var] = self.tables[var] = _put(self.results[var], self.first, flat.T)

    def in_turn(self, stage: Stage) -> None:
        tables = {var: self._as_table(var) for var in self._inputs(stage)}

        def do_lane(lane: Any, results: Arrays) -> Arrays:
            def row_in(var: Var) -> Any:
                return lax.add(self.starts[var], lane) if var in self.starts else lane

            rows = _run_lane(stage.eqns, stage.results, self.common, tables, row_in)
            return list(map(_put, results, map(row_in, stage.results), rows))

        targets = {var: _blank(var, self.size) for var in stage.results if var not in self.results}
        blanks = [(targets | self.results)[var] for var in stage.results]
        self.tables |= zip(stage.results, count(self.size, do_lane, blanks), strict=True)
        self.results |= {var: self.tables[var] for var in stage.results if var in self.results}

    def _inputs(self, stage: Stage) -> list[Var]:
        used = dict.fromkeys(var for eqn in stage.eqns for var in variables(eqn.invars))
        return [var for var in used if var in self.tables or var in self.columns]

    def _as_table(self, var: Var) -> Any:
        if var not in self.tables:
            flat = lax.reshape(self.columns[var], (var.aval.size, self.size))
            self.tables[var] = lax.reshape(_transposed(flat), (self.size, var.aval.size))
        return self.tables[var]

    def _as_columns(self, var: Var) -> Any:
        if var not in self.columns:
            own = _take(self.tables[var], self.starts.get(var, np.int32(0)), self.size)
            self.columns[var] = lax.reshape(_transposed(own), (*var.aval.shape, self.size))
        return self.columns[var]


def _transposed(table: Any) -> Any:
    """Without a reshape, XLA would only note another layout, and leave the work to each reader."""
    return stored(lax.expand_dims(table.T, [1])) if min(table.shape) > 1 else table


def _as_table(x: Any) -> Any:
    return lax.reshape(x, (len(x), x.size // len(x)))


def _blank(var: Var, lanes: int) -> Any:
    return jnp.zeros((lanes, var.aval.size), var.aval.dtype)


def _take(table: Any, first: Any, lanes: int) -> Any:
    return lax.dynamic_slice_in_dim(table, first, lanes, allow_negative_indices=False)


def _put(table: Any, first: Any, rows: Any) -> Any:
    return lax.dynamic_update_slice_in_dim(table, rows, first, 0, allow_negative_indices=False)
