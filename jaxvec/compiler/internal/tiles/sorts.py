"""The rules for short sorts, which count for each entry the others that belong before it."""

from typing import Any

import numpy as np
from jax import lax

from jaxvec.compiler.internal.tiles.arrays import Arrays, Rule, alike, choose, count, row
from jaxvec.compiler.internal.tiles.program import Equation
from jaxvec.compiler.internal.tiles.reductions import as_rows, from_rows


def axis_of(eqn: Equation) -> int:
    return eqn.params.get("dimension", eqn.params.get("axis", -1)) % eqn.invars[0].aval.ndim


def _is_less(a: Any, b: Any) -> Any:
    """NaN is the greatest."""
    less = lax.lt(a, b)
    return less | (lax.eq(a, a) & lax.ne(b, b)) if a.dtype.kind == "f" else less


def _sorted_rows(keys: Arrays, columns: Arrays) -> Arrays:
    places = lax.broadcasted_iota(np.int32, keys[0].shape, 0)

    def everywhere(x: Any, i: Any) -> Any:
        return lax.broadcast(row(x, i), (len(x),))

    def compare(i: Any, ranks: Any) -> Any:
        before = lax.gt(places, i)
        for key in reversed(keys):
            other = everywhere(key, i)
            before = _is_less(other, key) | (~_is_less(key, other) & before)
        return lax.add(ranks, before.astype(np.int32))

    def move(i: Any, results: Arrays) -> Arrays:
        here = lax.eq(everywhere(ranks, i), places)
        return [choose(here, everywhere(x, i), y) for x, y in zip(columns, results, strict=True)]

    ranks = count(len(places), compare, lax.full_like(places, 0))
    return count(len(places), move, list(columns))


def _sort(eqn: Equation, *args: Any) -> Arrays:
    columns = [as_rows(x, [axis_of(eqn)]) for x in alike(*args)]
    results = _sorted_rows(columns[: eqn.params["num_keys"]], columns)
    return [from_rows(x, axis_of(eqn)) for x in results]


def _top_k(eqn: Equation, x: Any) -> Arrays:
    key = rows = as_rows(x, [axis_of(eqn)])
    if x.dtype.kind == "f":
        # Unlike `sort`, this orders floats by their bits, so that -0.0 is less than 0.0.
        bits = lax.bitcast_convert_type(rows, f"i{x.dtype.itemsize}")
        key = lax.select(bits < 0, bits ^ bits.dtype.type(np.iinfo(bits.dtype).max), bits)
    places = lax.broadcasted_iota(eqn.outvars[1].aval.dtype, rows.shape, 0)
    results = _sorted_rows([~key], [rows, places])
    return [from_rows(y[: eqn.params["k"]], axis_of(eqn)) for y in results]


RULES: dict[str, Rule] = {"sort": _sort, "top_k": _top_k}
