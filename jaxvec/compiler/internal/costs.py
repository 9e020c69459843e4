"""The cost model, and the choices that it makes: tiles or `vmap`, and which lanes to reset.

It counts cycles for each lane, on a CPU with 32-byte vectors. An accelerator is taken to do a
hundred of those a nanosecond. The model reads only shapes and dtypes, and times nothing, so that a
run repeats bit for bit.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

from jaxvec.compiler.internal.tiles import gathers, reductions, scatters, shapes, sorts
from jaxvec.compiler.internal.tiles.arrays import LONG_LOOP, is_narrow
from jaxvec.compiler.internal.tiles.interpreter import RULES
from jaxvec.compiler.internal.tiles.program import (
    CONTROL,
    Equation,
    Flags,
    Program,
    among,
    scan_operands,
    varying_results,
    while_operands,
)
from jaxvec.compiler.internal.tiles.windows import windows_of

VECTOR_BYTES = 32
# Hashing two words of random bits, alone and as one of a vector.
HASH_ALONE, HASH_IN_VECTOR = 70, 16
# Moving one entry to a computed place, and a branch, which may be missed.
INDEXED, BRANCH = 3, 8
# Transposing an entry, in an array that stays in the cache and in one that does not.
CACHED_ENTRIES, CACHED, UNCACHED = 2048, 2, 10
# The turns that a loop of unknown length is taken to make, in one lane and in a tile's slowest.
TURNS, MOST_TURNS = 4, 8

# Under `vmap`: a hash, the share of a launch that falls to each operation, and the work for which
# XLA starts another thread.
HASH_MAPPED, LAUNCH, WORK_A_THREAD = 40, 150, 100_000
# The estimates are rough, and tiles are slower to compile. They must promise this share or less.
CLEAR_GAIN = 0.8

# Finding a few masked lanes and copying them, for each lane of the batch. A result with no old
# value must also be zeroed and read back, which outside a kernel takes this for each entry.
LISTING, BLANK_ENTRY = 4, 2.5
# One lane in this many is taken to end at a step.
EPISODE = 64
# Lanes that take longer than this gain less from a large group than they lose by padding it.
HEAVY = 300

# On an accelerator: the wait while the host reads how many lanes ended, and what each lane loses
# when its reset is no longer fused with the step. A group is at most this share of the lanes.
WAIT, UNFUSED, GROUP_SHARE = 3_000_000, 256, 1 / 8

_FREE = {
    *("broadcast_in_dim", "iota", "reshape", "slice", "split", "squeeze", "unstack"),
    *("pvary", "random_unwrap", "random_wrap"),
}


class Cost(NamedTuple):
    # With a tile's lanes last, and with one lane at a time.
    across: float
    in_turn: float

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.across + other.across, self.in_turn + other.in_turn)

    def times(self, number: float) -> "Cost":
        return Cost(number * self.across, number * self.in_turn)


def vectors(atom: Any) -> float:
    return atom.aval.size * atom.aval.dtype.itemsize / VECTOR_BYTES


def of_transposing(atom: Any) -> float:
    is_cached = atom.aval.size <= CACHED_ENTRIES
    return 1 + atom.aval.size * (CACHED if is_cached else UNCACHED)


def of_program(program: Program, inputs: Flags) -> Cost:
    varying, total = program.varying(inputs), Cost(0, 0)
    for eqn in program.eqns:
        total = total.plus(of(eqn, among(eqn.invars, varying)))
    return total


def of_worst_branch(eqn: Equation, inputs: Flags) -> float:
    """Return what a branch in turn adds if its dearest way is always taken, as a guard's is."""
    if eqn.primitive.name != "cond":
        return 0
    ways = [of_program(*body).in_turn for body in _bodies(eqn, inputs)]
    return max(ways) - sum(ways) / len(ways)


def favours_tiles(cycles: float, program: Program, inputs: Flags, lanes: int, cores: float) -> bool:
    """Say whether tiles that take `cycles` are clearly quicker than `vmap`."""
    # Around a step that is no kernel, the engine takes a dozen launches of its own.
    engine = 2 + 12 * LAUNCH / lanes
    # Tiles fill a table for each output, and copy into it. That tells once the table is large.
    tables = 4 * sum(vectors(x) for x in program.outputs if x.aval.size > CACHED_ENTRIES // 4)
    return cycles + tables < CLEAR_GAIN * (engine + _under_vmap(program, inputs, lanes, cores))


def of_every_lane(program: Program, inputs: Flags) -> float:
    """Return the cycles to compute a lane and select it. What has no rule counts as endless."""
    if not all(eqn.primitive.name in RULES.keys() | _FREE for eqn in program.walk()):
        return math.inf
    # A short row that was joined is written an entry at a time, with a branch for each.
    varying = program.varying(inputs)
    joins = [x for x in program.eqns if x.primitive.name in shapes.JOINS]
    sizes = [x.outvars[0].aval.size for x in joins if any(among(x.invars, varying))]
    joined = INDEXED * sum(size for size in sizes if size < LONG_LOOP)
    return of_program(program, inputs).across + sum(map(vectors, program.outputs)) + joined


def favours_select(cycles: float, blank_entries: int) -> bool:
    """Say whether computing every lane is quicker than finding the masked ones."""
    return cycles <= LISTING + BLANK_ENTRY * blank_entries


def group_size(cycles: float, lanes: int) -> int:
    """Return how many masked lanes to compute at once: about as many as end at a step."""
    vector = VECTOR_BYTES // 4
    least, most = (vector // 2, vector) if cycles > HEAVY else (vector, EPISODE)
    return min(lanes, max(least, min(most, 1 << (lanes // (2 * EPISODE)).bit_length())))


def accelerator_group(program: Program, inputs: Flags, lanes: int) -> int | None:
    """Return how many masked lanes an accelerator computes at once, or None for a select."""
    cycles = of_program(program, inputs).across
    waits_anyway = any(eqn.primitive.name == "while" for eqn in program.walk())
    if (cycles - UNFUSED) * lanes < WAIT and not waits_anyway:
        return None
    # A second group costs another wait, so the first has room for twice as many as usually end.
    size = max(2 * lanes / EPISODE, WAIT / max(cycles, 1))
    return max(1, int(min(size, GROUP_SHARE * lanes)))


def is_dear_to_copy(array: Any) -> bool:
    """Say whether a copy of this batch takes longer than listing its lanes."""
    return array.size * array.dtype.itemsize / VECTOR_BYTES > LISTING * len(array)


def _under_vmap(program: Program, inputs: Flags, lanes: int, cores: float) -> float:
    """Estimate the time of `vmap`, whose operations XLA launches apart and spreads over cores."""
    varying, total = program.varying(inputs), 0.0
    for eqn in program.eqns:
        name, flags = eqn.primitive.name, among(eqn.invars, varying)
        if name in CONTROL and any(flags):
            turns = eqn.params.get("length", MOST_TURNS if name == "while" else 1)
            total += turns * sum(_under_vmap(*body, lanes, cores) for body in _bodies(eqn, flags))
            cycles = 2 * turns * sum(map(vectors, eqn.outvars)) * (name != "scan")
        elif name in shapes.HASHES:
            cycles = any(flags) * HASH_MAPPED * eqn.outvars[0].aval.size
        else:
            cycles = _of_mapped(eqn, flags)
        # XLA takes most operations to be bound by memory, and gives those fewer threads.
        threads = min(max(1, cycles * lanes / WORK_A_THREAD), math.ceil(math.sqrt(cores)))
        total += cycles / threads + bool(cycles) * LAUNCH / lanes
    return total


def _of_mapped(eqn: Equation, inputs: Flags) -> float:
    name, cost = eqn.primitive.name, of(eqn, inputs)
    if name in scatters.RULES and any(_indices(eqn, inputs)):
        # XLA copies small operands freely, and mostly updates large ones in place.
        return 2 * cost.in_turn + 2 * min(vectors(eqn.outvars[0]), CACHED_ENTRIES / VECTOR_BYTES)
    if name in scatters.RULES:
        return any(inputs) * math.prod(windows_of(eqn).values) / 2
    if name == "dot_general":
        return cost.across / 2
    if name not in shapes.ELEMENTWISE and name not in shapes.JOINS:
        return cost.in_turn
    out = eqn.outvars[0].aval
    # A short innermost loop is not vectorized, and a join in it branches at every entry.
    if any(inputs) and out.ndim > 1 and is_narrow((*out.shape, 1)):
        return out.size * (INDEXED if name in shapes.JOINS else 1 / 2)
    return cost.across if out.size == 1 else cost.in_turn


def of(eqn: Equation, inputs: Flags) -> Cost:
    name = eqn.primitive.name
    if not any(inputs) or name in _FREE:
        return Cost(0, 0)
    if name in CONTROL:
        return _of_control(eqn, inputs)
    if name in gathers.RULES or name in scatters.RULES:
        return _of_indexing(eqn, inputs)
    if name in shapes.HASHES:
        hashes = eqn.outvars[0].aval.size
        return Cost(hashes * HASH_IN_VECTOR, HASH_ALONE + (hashes - 1) * HASH_IN_VECTOR)
    largest = max((*eqn.invars, *eqn.outvars), key=vectors)
    once, entries = _of_pass(largest), largest.aval.size
    if name in sorts.RULES:
        return once.times(4 * eqn.invars[0].aval.shape[sorts.axis_of(eqn)])
    if name == "dot_general":
        return Cost(1 / 4, 1).times(reductions.products_in(eqn))
    if name in reductions.TOTALS:
        return Cost(3 * once.across, 0.7 * entries)
    if name in reductions.RULES:
        return Cost(6 * once.across, INDEXED * entries)
    return once if name in shapes.ELEMENTWISE else Cost(once.across, entries)


def _of_pass(atom: Any) -> Cost:
    """Fused with others, an operation does not load and store for itself."""
    is_long = atom.aval.size >= LONG_LOOP
    return Cost(vectors(atom) / 2, vectors(atom) if is_long else atom.aval.size / 2)


def _indices(eqn: Equation, operands: Flags) -> Flags:
    ends = {"dynamic_update_slice": (2, None), "dynamic_slice": (1, None)}
    return operands[slice(*ends.get(eqn.primitive.name, (1, 2)))]


def _of_indexing(eqn: Equation, inputs: Flags) -> Cost:
    windows, name = windows_of(eqn), eqn.primitive.name
    is_read = name in gathers.RULES
    values = eqn.outvars[0] if is_read else eqn.invars[1 if name == "dynamic_update_slice" else 2]
    is_strided = windows.sizes[-1:] != windows.operand[-1:]
    once = _of_pass(values).across
    in_turn = INDEXED * math.prod(windows.listing) + values.aval.size * (1.5 if is_strided else 0.5)
    if not any(_indices(eqn, inputs)):
        return Cost(2 * once, in_turn)
    if is_read and windows.possible_starts <= gathers.FEW_STARTS:
        return Cost(2 * once * windows.possible_starts, in_turn)
    if not is_read and scatters.suits_select(windows):
        return Cost(eqn.invars[0].aval.size / 4, in_turn)
    return Cost((INDEXED if is_read else 2 * INDEXED) * values.aval.size, in_turn)


def _of_control(eqn: Equation, inputs: Flags) -> Cost:
    name, copies = eqn.primitive.name, sum(map(vectors, eqn.outvars))
    bodies = [of_program(*body) for body in _bodies(eqn, inputs)]
    across, in_turn = reduce(Cost.plus, bodies)
    if name == "scan":
        return Cost(across, in_turn).times(eqn.params["length"])
    if name == "while":
        return Cost(MOST_TURNS * (across + copies), TURNS * (in_turn + 1) + BRANCH)
    ways = len(bodies)
    selected = across + copies * (ways - 1) if inputs[0] else across / ways
    return Cost(selected, BRANCH + copies + in_turn / ways)


def _bodies(eqn: Equation, inputs: Flags) -> list[tuple[Program, Flags]]:
    """Return the programs in a branch or a loop, each with its inputs that differ among lanes."""
    if eqn.primitive.name == "cond":
        return [(branch, inputs[1:]) for branch in eqn.params["branches"]]
    results = varying_results(eqn, inputs)
    if eqn.primitive.name == "scan":
        constants, carries, rows = scan_operands(eqn, inputs)
        return [(eqn.params["jaxpr"], (*constants, *results[: len(carries)], *rows))]
    tested, constants, _ = while_operands(eqn, inputs)
    test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    return [(test, (*tested, *results)), (body, (*constants, *results))]
