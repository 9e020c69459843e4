"""Says which programs the rules can run."""

import math
from typing import Any

import numpy as np

from jaxvec.compiler.internal.tiles import gathers, reductions, scatters, shapes, sorts
from jaxvec.compiler.internal.tiles.interpreter import RULES
from jaxvec.compiler.internal.tiles.program import Equation, Program
from jaxvec.compiler.internal.tiles.windows import Mode, windows_of

_DTYPES = {"bool", "float16", "float32", "float64", "key<fry>"}
_DTYPES |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
# A place in a whole tile must fit an int32.
_MOST_ENTRIES = 2**22
# These take time and memory that grow faster than their operands do.
_LONGEST_SORT, _MOST_PRODUCTS = 128, 2**14
_TAKES_EMPTY = ("concatenate", "scan", *scatters.RULES)


def admits(program: Program) -> bool:
    atoms = [*program.inputs, *program.outputs]
    return all(map(_is_plain_array, atoms)) and all(map(_is_admitted, program.walk()))


def _is_plain_array(atom: Any) -> bool:
    shape, dtype = getattr(atom.aval, "shape", ()), str(getattr(atom.aval, "dtype", None))
    if dtype not in _DTYPES or not all(isinstance(n, int | np.integer) for n in shape):
        return False
    return math.prod(shape) <= _MOST_ENTRIES and (0 not in shape or not dtype.startswith("key"))


def _is_admitted(eqn: Equation) -> bool:
    name, params = eqn.primitive.name, eqn.params
    if name not in RULES or not all(map(_is_plain_array, [*eqn.invars, *eqn.outvars])):
        return False
    first, out = (eqn.invars or eqn.outvars)[0].aval, eqn.outvars[0].aval
    if not any(var.aval.size for var in eqn.outvars):
        return True
    if not all(x.aval.size for x in eqn.invars) and name not in _TAKES_EMPTY:
        return False
    if name in gathers.RULES or name in scatters.RULES:
        return _is_admitted_indexing(eqn)
    if name in sorts.RULES:
        is_determined = params.get("is_stable", True) or params["num_keys"] == len(eqn.invars)
        return is_determined and first.shape[sorts.axis_of(eqn)] <= _LONGEST_SORT
    if name == "dot_general":
        return out.dtype != bool and reductions.products_in(eqn) <= _MOST_PRODUCTS
    if name in shapes.ELEMENTWISE:
        return name != "bitcast_convert_type" or first.shape == out.shape
    return True


def _is_admitted_indexing(eqn: Equation) -> bool:
    name, operand, mode = eqn.primitive.name, eqn.invars[0].aval, eqn.params.get("mode", Mode.CLIP)
    if mode not in (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS):
        return False
    if name in gathers.RULES:
        can_fill = mode != Mode.FILL_OR_DROP or not str(operand.dtype).startswith("key")
        return can_fill and bool(windows_of(eqn).indexed)
    if name == "scatter":
        return eqn.params["update_jaxpr"] is None
    return operand.dtype != bool or name in ("dynamic_update_slice", "scatter-max", "scatter-min")
