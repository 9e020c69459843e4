"""Simplifies a program before it is planned. XLA cannot, later, see past what has been stored."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from jaxvec.compiler.internal.tiles.program import (
    Equation,
    Program,
    Var,
    inline,
    needed_for,
    substitute,
    value_of,
    variables,
    with_programs,
)

# Whole numbers are worked out beforehand, up to this many entries.
_MOST_KNOWN = 256
_ARITHMETIC = {
    "add": np.add,
    "and": np.bitwise_and,
    "eq": np.equal,
    "lt": np.less,
    "ne": np.not_equal,
    "not": np.invert,
    "or": np.bitwise_or,
    "sub": np.subtract,
}


def simplified(program: Program) -> Program:
    rewriter = _Rewriter(program)
    for eqn in program.eqns:
        rewriter.add(eqn)
    outputs = substitute(program.outputs, rewriter.renamed)
    return Program(program.inputs, rewriter.constants, needed_for(outputs, rewriter.eqns), outputs)


def with_narrow_outputs(program: Program) -> Program:
    """Leave out a last widening of whole numbers, as of flags to floats."""
    converts = (eqn for eqn in program.eqns if eqn.primitive.name == "convert_element_type")
    sources = {
        new: old
        for (old,), (new,) in ((eqn.invars, eqn.outvars) for eqn in converts)
        if getattr(old.aval.dtype, "kind", None) in ("b", "i", "u")
        and old.aval.dtype.itemsize < new.aval.dtype.itemsize
    }
    outputs = substitute(program.outputs, sources)
    return Program(program.inputs, program.constants, needed_for(outputs, program.eqns), outputs)


def _signature(eqn: Equation) -> Hashable:
    """Return what is equal for two equations that compute the same."""
    args = (
        (x.aval, value_of(x).tobytes()) if isinstance(x, core.Literal) else x for x in eqn.invars
    )
    return eqn.primitive, *args, *sorted(eqn.params.items(), key=lambda item: item[0])


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.constants = dict(program.constants)
        self.eqns: list[Equation] = []
        self.renamed: dict[Var, Any] = {}
        self._makers: dict[Var, Equation] = {}
        self._constant_like: dict[Hashable, Var] = {}
        self._seen: dict[Hashable, Any] = {}
        used = [*program.outputs, *(x for eqn in program.eqns for x in eqn.invars)]
        self._uses = Counter(variables(used))

    def add(self, eqn: Equation) -> None:
        eqn = eqn.replace(invars=substitute(eqn.invars, self.renamed))
        eqn = self._masked_product(eqn) or self._direct_conversion(eqn) or eqn
        if eqn.primitive.name == "cond" and (index := self._known(eqn.invars[0])) is not None:
            opened: list[Equation] = []
            results = inline(eqn.params["branches"][index], eqn.invars[1:], opened, self.constants)
            for inner in opened:
                self.add(inner)
            self.renamed.update(zip(eqn.outvars, substitute(results, self.renamed), strict=True))
        elif (value := self._folded(eqn)) is not None:
            (var,) = eqn.outvars
            value = np.broadcast_to(value, var.aval.shape).astype(var.aval.dtype)
            self.renamed[var] = self._constant_like.setdefault((var.aval, value.tobytes()), var)
            self.constants[var] = value
        elif (same := self._same_value(eqn)) is not None:
            self.renamed[eqn.outvars[0]] = same
        elif (earlier := self._seen.setdefault(_signature(eqn), tuple(eqn.outvars))) != tuple(
            eqn.outvars
        ):
            self.renamed.update(zip(eqn.outvars, earlier, strict=True))
            self._uses.update(earlier)
        else:
            eqn = self._fewer_copies(eqn) or self._conditional_write(eqn) or eqn
            self.eqns.append(eqn := with_programs(eqn, simplified))
            self._makers |= dict.fromkeys(eqn.outvars, eqn)

    def _known(self, atom: Any) -> Any:
        value: Any
        if isinstance(atom, core.Literal):
            value = value_of(atom)
        elif maker := self._made_by(atom, "broadcast_in_dim"):
            return None if maker.invars[0].aval.shape else self._known(maker.invars[0])
        else:
            value = self.constants.get(atom)
        return value if isinstance(value, np.ndarray) and value.dtype.kind in "biu" else None

    def _made_by(self, atom: Any, name: str) -> Equation | None:
        maker = None if isinstance(atom, core.Literal) else self._makers.get(atom)
        return maker if maker and maker.primitive.name.startswith(name) else None

    def _filled(self, like: Equation, aval: Any, value: int) -> Var:
        scalar = core.Literal(aval.dtype.type(value), aval.update(shape=(), sharding=None))
        params = {"shape": aval.shape, "broadcast_dimensions": ()}
        filling = {"primitive": lax.broadcast_in_dim_p, "params": params, "invars": [scalar]}
        self.eqns.append(like.replace(**filling, outvars=[var := core.Var(aval)]))
        return var

    def _folded(self, eqn: Equation) -> Any:
        name, out = eqn.primitive.name, eqn.outvars[0].aval
        if out.size > _MOST_KNOWN or getattr(out.dtype, "kind", None) not in ("b", "i", "u"):
            return None
        args = [self._known(x) for x in eqn.invars]
        deciding = {"and": False, "or": True}.get(name) if out.dtype == bool else None
        if deciding is not None and any(x is not None and (x == deciding).all() for x in args):
            return deciding
        if any(x is None for x in args):
            return None
        args = [np.broadcast_to(x, y.aval.shape) for x, y in zip(args, eqn.invars, strict=True)]
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](*args)
        if name == "broadcast_in_dim" and out.size < 8 * args[0].size:
            dims = eqn.params["broadcast_dimensions"]
            return np.expand_dims(args[0], [axis for axis in range(out.ndim) if axis not in dims])
        if name == "concatenate":
            return np.concatenate(args, eqn.params["dimension"])
        return args[0] if name == "convert_element_type" else None

    def _same_value(self, eqn: Equation) -> Any:
        """Return an earlier value that is plainly equal to the equation's result."""
        if eqn.primitive.name == "select_n":
            which, *cases = eqn.invars
            if all(case is cases[0] for case in cases):
                return cases[0]
            if (
                (index := self._known(which)) is not None
                and index.size
                and index.min() == index.max()
            ):
                return cases[int(index.min())] if 0 <= index.min() < len(cases) else None
        if eqn.primitive.name == "squeeze" and (maker := self._made_by(eqn.invars[0], "broadcast")):
            return (
                maker.invars[0] if maker.invars[0].aval.shape == eqn.outvars[0].aval.shape else None
            )
        return None

    def _masked_product(self, eqn: Equation) -> Equation | None:
        """XLA takes `x * flag` as a select, so that an infinite `x` gives zero there."""
        out = eqn.outvars[0].aval
        if eqn.primitive.name != "mul" or out.dtype.kind != "f":
            return None
        for x, factor in (eqn.invars, eqn.invars[::-1]):
            maker = self._made_by(factor, "convert_element_type")
            flag = maker.invars[0] if maker else None
            if (
                flag is not None
                and flag.aval.dtype == bool
                and (x.aval.shape, x.aval.dtype) == (out.shape, out.dtype)
                and flag.aval.shape == out.shape
            ):
                zeros = self._filled(eqn, out, 0)
                return eqn.replace(primitive=lax.select_n_p, params={}, invars=[flag, zeros, x])
        return None

    def _direct_conversion(self, eqn: Equation) -> Equation | None:
        """Every dtype holds a flag exactly, so a flag need not pass through another."""
        if eqn.primitive.name != "convert_element_type":
            return None
        maker = self._made_by(eqn.invars[0], "convert_element_type")
        is_flag = maker and maker.invars[0].aval.dtype == bool
        return eqn.replace(invars=maker.invars) if maker and is_flag else None

    def _fewer_copies(self, eqn: Equation) -> Equation | None:
        """Turn a slice of repeated copies into a broadcast."""
        if eqn.primitive.name != "slice" or not (
            maker := self._made_by(eqn.invars[0], "broadcast")
        ):
            return None
        shape, source = eqn.outvars[0].aval.shape, maker.invars[0].aval.shape
        if tuple(shape[axis] for axis in maker.params["broadcast_dimensions"]) != source:
            return None
        return maker.replace(outvars=eqn.outvars, params=maker.params | {"shape": shape})

    def _conditional_write(self, eqn: Equation) -> Equation | None:
        """Turn `select(flag, x.at[i].set(y), x)` into a write that is dropped unless `flag`."""
        if eqn.primitive.name != "select_n" or len(eqn.invars) != 3:
            return None
        flag, *cases = eqn.invars
        flag = maker.invars[0] if (maker := self._made_by(flag, "broadcast")) else flag
        for taken, case in enumerate(cases):
            write = self._made_by(case, "scatter")
            if not write or write.invars[0] is not cases[1 - taken] or self._uses[case] > 1:
                continue
            operand, indices, values = write.invars
            can_drop = write.params["mode"] != lax.GatherScatterMode.CLIP
            can_drop &= indices.aval.dtype.kind == "i" and indices.aval.size > 0
            if can_drop and not flag.aval.shape and self._known(indices) is None:
                outside, chosen = self._filled(eqn, indices.aval, -1), core.Var(indices.aval)
                ways = [outside, indices] if taken else [indices, outside]
                self.eqns.append(eqn.replace(invars=[flag, *ways], outvars=[chosen]))
                return write.replace(invars=[operand, chosen, values], outvars=eqn.outvars)
        return None
