"""Holds the values of a program that is being run, and decides which are written to memory.

That sets where XLA's fused loops begin and end. Left alone, it computes a value anew for each of
its uses. And LLVM vectorizes only a long innermost loop with simple indices, so a loop should run
over the lanes, or else over one lane's array laid flat.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from jaxvec.compiler.internal.tiles import arrays, reductions, scatters, shapes
from jaxvec.compiler.internal.tiles.arrays import Arrays, Rule, is_narrow, stored, width
from jaxvec.compiler.internal.tiles.program import CONTROL, Equation, Var, value_of, variables

Values = dict[Var, Any]

# A value is stored if its other uses would repeat more operations than this.
_REPEATS = 3
# A result this many times as large as an operand reads each entry of it again and again.
_EXPANSION = 4
_MOVES = {"broadcast_in_dim", "dynamic_slice", "rev", "slice", "split", "transpose", "unstack"}
_FUSED = {*shapes.ELEMENTWISE, *shapes.JOINS, "iota", "pad", "tile"}
_READS_PART = ("dynamic_slice", "gather", "slice")


class Frame:
    def __init__(
        self, eqns: Sequence[Equation], outputs: Iterable[Any], inputs: Values, constants: Values
    ) -> None:
        self._values = constants | inputs
        self._uses = Counter(variables([*outputs, *(x for eqn in eqns for x in eqn.invars)]))
        self._makers = {var: eqn for eqn in eqns for var in eqn.outvars}
        # For each value that is not a constant, the operations since anything was stored.
        self._work = dict.fromkeys(inputs, 0)
        # Values of one lane as single rows, or as single entries where those are all the same.
        self._flats: Values = {}

    def give_flat(self, var: Var, flat: Any) -> None:
        """Take an input of one lane that has been cut from a larger array, but not yet copied."""
        self._values[var] = lax.reshape(flat, (*var.aval.shape, 1))
        self._flats[var], self._work[var] = flat, int(is_narrow(self._values[var].shape))

    def read(self, atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            return value_of(atom)[..., None]
        return self._values[atom]

    def read_whole(self, atom: Any) -> Any:
        """Read a value that is about to be written to memory."""
        if not isinstance(atom, core.Literal) and self._is_flat(atom) and self._work.get(atom):
            self._store(atom)
        return self.read(atom)

    def flat(self, atom: Any) -> Any:
        x = self.read(atom)
        if x.size == 1 or isinstance(x, np.ndarray):
            return x.reshape(1, x.size)
        return self._flats[atom] if atom in self._flats else arrays.view(x, (1, x.size))

    def run(self, eqn: Equation, rule: Rule) -> None:
        if not any(var.aval.size for var in eqn.outvars):
            results: Arrays = [np.zeros((*x.aval.shape, 1), x.aval.dtype) for x in eqn.outvars]
        else:
            self._prepare_operands(eqn)
            results = self._apply(eqn, rule, [*map(self.read, eqn.invars)])
        self._values.update(zip(eqn.outvars, results, strict=True))
        self._note_work(eqn)

    def _apply(self, eqn: Equation, rule: Rule, args: list[Any]) -> Arrays:
        name, out = eqn.primitive.name, eqn.outvars[0]
        shape = (*out.aval.shape, width(*args))
        if name in reductions.TOTALS and (total := self._total_by_sections(eqn)) is not None:
            return [total]
        if name in shapes.ELEMENTWISE and is_narrow(shape):
            if all(x.size in (1, out.aval.size) for x in args):
                rows = [
                    lax.broadcast_in_dim(self.flat(x), (1, out.aval.size), (0, 1))
                    for x in eqn.invars
                ]
                (self._flats[out],) = arrays.rebind(eqn, *rows)
                return [lax.reshape(self._flats[out], shape)]
        elif self._writes_flat(eqn):
            self._flats[out] = scatters.by_flat_select(eqn, self.flat(eqn.invars[0]), *args[1:])
            return [lax.reshape(self._flats[out], shape)]
        elif name == "broadcast_in_dim" and args[0].size == 1 and is_narrow(shape):
            self._flats[out] = self.flat(eqn.invars[0])
        elif _is_view(eqn) and variables(eqn.invars) and eqn.invars[0] in self._flats:
            self._flats[out] = self._flats[eqn.invars[0]]
            return [lax.reshape(args[0], shape)]
        return rule(eqn, *args)

    def _prepare_operands(self, eqn: Equation) -> None:
        name, largest = eqn.primitive.name, max(var.aval.size for var in eqn.outvars)
        keeps_flat = name in shapes.ELEMENTWISE or _is_view(eqn) or self._writes_flat(eqn)
        for var in variables(eqn.invars):
            is_small_part = name in _READS_PART and _EXPANSION * largest <= var.aval.size
            is_input_part = is_small_part and var not in self._makers
            if (
                self._work.get(var)
                and not is_input_part
                and (
                    _EXPANSION * var.aval.size <= largest
                    or (self._is_flat(var) and not keeps_flat)
                    or (name == "gather" and var is eqn.invars[0])
                )
            ):
                self._store(var)

    def _note_work(self, eqn: Equation) -> None:
        name, inputs = eqn.primitive.name, [x for x in variables(eqn.invars) if x in self._work]
        is_gather = name == "dynamic_slice" and width(*map(self.read, eqn.invars[1:])) > 1
        is_free = (name in _MOVES or _is_view(eqn)) and not is_gather
        work = sum(self._work[var] for var in inputs) + (not is_free)
        for var in eqn.outvars if inputs else ():
            self._work[var] = 0 if name in CONTROL or not var.aval.size else work
            repeats = (self._uses[var] - 1) * self._work[var]
            is_fused = is_free or name in _FUSED or self._is_flat(var)
            if repeats > _REPEATS or (self._work[var] and not is_fused):
                self._store(var)

    def _writes_flat(self, eqn: Equation) -> bool:
        if not eqn.primitive.name.startswith("scatter") or width(*map(self.read, eqn.invars)) > 1:
            return False
        return is_narrow((*eqn.outvars[0].aval.shape, 1)) and scatters.suits_flat_select(eqn)

    def _is_flat(self, var: Var) -> bool:
        return var in self._flats and self._flats[var].size > 1

    def _store(self, var: Var) -> None:
        if self._is_flat(var):
            self._flats[var] = stored(self._flats[var])
            self._values[var] = lax.reshape(self._flats[var], self._values[var].shape)
        else:
            self._values[var] = stored(self._values[var])
        self._work[var] = 0

    def _total_by_sections(self, eqn: Equation) -> Any:
        """Compute the operand of a reduction inside its loop, one section at a time."""
        (operand,), axes = eqn.invars, eqn.params["axes"]
        x, combine = self.read(operand), reductions.TOTALS[eqn.primitive.name]
        if width(x) == 1 or not axes or not self._is_computed_in_place(operand):
            return None
        axis = max(axes, key=lambda axis: x.shape[axis])
        section = lambda i: self._section(operand, axis, i)  # noqa: E731
        total = reductions.total_of(combine, x.shape[axis], section)
        return reductions.RULES[eqn.primitive.name](eqn, total)[0]

    def _is_computed_in_place(self, var: Any) -> bool:
        eqn = None if isinstance(var, core.Literal) else self._makers.get(var)
        if eqn is None or eqn.primitive.name not in shapes.ELEMENTWISE:
            return eqn is not None and eqn.primitive.name == "broadcast_in_dim"
        return self._uses[var] == 1 or all(
            _EXPANSION * x.aval.size <= var.aval.size or self._is_broadcast(x) for x in eqn.invars
        )

    def _is_broadcast(self, var: Any) -> bool:
        maker = None if isinstance(var, core.Literal) else self._makers.get(var)
        return maker is not None and maker.primitive.name == "broadcast_in_dim"

    def _section(self, whole: Var, along: int, index: Any) -> Any:
        @cache
        def of_var(var: Var, axis: int) -> Any:
            x = self._values[var]
            if not self._is_computed_in_place(var):
                start = np.int32(index) if isinstance(index, int) else index
                return lax.dynamic_slice_in_dim(x, start, 1, axis, allow_negative_indices=False)
            eqn = self._makers[var]
            if eqn.primitive.name in shapes.ELEMENTWISE:
                return shapes.elementwise(eqn, *(of(operand, axis) for operand in eqn.invars))[0]
            dims, (source,) = list(eqn.params["broadcast_dimensions"]), eqn.invars
            part = of(source, dims.index(axis)) if axis in dims else self.read(source)
            return arrays.place(part, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), dims)

        def of(atom: Any, axis: int) -> Any:
            is_whole = isinstance(atom, core.Literal) or atom.aval.shape[axis : axis + 1] <= (1,)
            return self.read(atom) if is_whole else of_var(atom, axis)

        return of(whole, along)


def _is_view(eqn: Equation) -> bool:
    name = eqn.primitive.name
    if name == "broadcast_in_dim":
        return eqn.invars[0].aval.size == eqn.outvars[0].aval.size
    return name == "squeeze" or (name == "reshape" and eqn.params["dimensions"] is None)
