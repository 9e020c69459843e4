"""Runs a program with each array of a few numbers a lane held as that many columns."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from jaxvec.compiler import varying
from jaxvec.compiler.internal.light.straight import apply
from jaxvec.compiler.internal.tiles import program
from jaxvec.compiler.internal.tiles.arrays import rebind
from jaxvec.compiler.internal.tiles.program import Equation, Program
from jaxvec.compiler.internal.tiles.reductions import TOTALS
from jaxvec.compiler.internal.tiles.shapes import ELEMENTWISE
from jaxvec.compiler.plain import Arrays

MOST_COLUMNS = 8

# A table is a NumPy array of JAX arrays. It has the shape of the array that it stands for, but with
# a length of one on the long axis, along which its entries run.
Table = np.ndarray


def is_thin(shape: tuple[int, ...]) -> bool:
    return math.prod(_table_shape(shape)) <= MOST_COLUMNS


def length(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a table's entries."""
    return tuple(n for n in shape if n > MOST_COLUMNS)


def run(light: Program, *args: Any) -> Arrays:
    values = light.constants | dict(zip(light.inputs, args, strict=True))
    tables: dict[Any, Table] = {}

    def whole(atom: Any) -> Any:
        if program.variables([atom]) and atom not in values:
            values[atom] = _joined(tables[atom], atom.aval.shape)
        return program.read([atom], values)[0]

    def table(atom: Any) -> Table:
        return tables[atom] if program.variables([atom]) and atom in tables else _split(whole(atom))

    for eqn in light.eqns:
        if not (rule := _rule_for(eqn)):
            values.update(zip(eqn.outvars, apply(eqn, map(whole, eqn.invars)), strict=True))
            continue
        results = rule(eqn, *map(table, eqn.invars))
        for var, result in zip(eqn.outvars, results, strict=True):
            tables[var] = result.reshape(_table_shape(var.aval.shape))
    return list(map(whole, light.outputs))


def _long_axis(shape: tuple[int, ...]) -> int | None:
    return next((axis for axis, n in enumerate(shape) if n > MOST_COLUMNS), None)


def _table_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis == _long_axis(shape) else n for axis, n in enumerate(shape))


def _each(fn: Callable[..., Any], *tables: Table) -> Table:
    result = np.empty(np.broadcast_shapes(*(x.shape for x in tables)), object)
    spread = [np.broadcast_to(x, result.shape) for x in tables]
    for index in np.ndindex(result.shape):
        result[index] = fn(*(x[index] for x in spread))
    return result


def _split(x: Any) -> Table:
    shape = jnp.shape(x)
    table, long = np.empty(_table_shape(shape), object), _long_axis(shape)
    for index in np.ndindex(table.shape):
        table[index] = x[tuple(slice(None) if a == long else i for a, i in enumerate(index))]
    return table


def _joined(table: Table, shape: tuple[int, ...]) -> Any:
    if table.size == 1:
        return lax.reshape(table.item(), shape)
    if (long := _long_axis(shape)) is None:
        # Unlike a stack, a choice is fused with the arithmetic that follows it.
        places = lax.iota(np.int32, table.size).reshape(shape)
        return lax.select_n(places, *(jnp.broadcast_to(x, shape) for x in table.flat))
    rows = jnp.stack(list(table.flat), -1).reshape(shape[long], math.prod(shape[:long]), -1)
    return jnp.swapaxes(rows, 0, 1).reshape(shape)


def _rule_for(eqn: Equation) -> Callable[..., list[Table]] | None:
    name, shapes = eqn.primitive.name, [x.aval.shape for x in (*eqn.invars, *eqn.outvars)]
    lengths = {n for shape in shapes for n in length(shape)}
    if len(lengths) > 1 or any(0 in shape for shape in shapes):
        return None
    if name in ELEMENTWISE:
        is_regrouped = name == "bitcast_convert_type" and shapes[0] != shapes[1]
        return None if is_regrouped else _elementwise
    if name in TOTALS:
        return _total
    if name == "reduce" and tuple(eqn.params["dimensions"]) == (_long_axis(shapes[0]),):
        return _reduce
    if name == "random_bits" and _is_counted(eqn):
        return _random_bits
    if name == "broadcast_in_dim":
        return _broadcast
    # A change of layout must not cut, join or repeat the long axis.
    is_kept = len(set(map(length, shapes))) == 1
    if name == "reshape" and eqn.params["dimensions"] is None:
        old, new = (math.prod(x[: _long_axis(x)]) for x in shapes)
        return _LAYOUTS["squeeze"] if old == new and is_kept else None
    return _LAYOUTS.get(name) if is_kept else None


def _elementwise(eqn: Equation, *tables: Table) -> list[Table]:
    spread = partial(jnp.broadcast_to, shape=length(eqn.outvars[0].aval.shape))
    return [_each(lambda *xs: rebind(eqn, *varying.alike(list(map(spread, xs))))[0], *tables)]


def _total(eqn: Equation, table: Table) -> list[Table]:
    axes = eqn.params["axes"]
    rows = np.moveaxis(table, axes, range(len(axes)))
    rows = rows.reshape(-1, 1, *rows.shape[len(axes) :])
    table = reduce(partial(_each, TOTALS[eqn.primitive.name]), rows)
    if _long_axis(eqn.invars[0].aval.shape) in axes:
        table = _each(lambda x: rebind(eqn, x, axes=(0,))[0], table)
    return [table]


def _reduce(eqn: Equation, *tables: Table) -> list[Table]:
    results = _each(lambda *xs: apply(eqn, xs, dimensions=(0,)), *tables)
    return [_each(itemgetter(i), results) for i in range(len(eqn.outvars))]


def _broadcast(eqn: Equation, table: Table) -> list[Table]:
    shape, kept = eqn.params["shape"], eqn.params["broadcast_dimensions"]
    table = np.expand_dims(table, [axis for axis in range(len(shape)) if axis not in kept])
    table = _each(partial(jnp.broadcast_to, shape=length(shape)), table)
    return [np.broadcast_to(table, _table_shape(shape))]


def _is_counted(eqn: Equation) -> bool:
    """Say whether each word of a lane's draw is the hash of its place."""
    key = eqn.invars[0].aval
    is_ordinary = str(key.dtype) == "key<fry>" and eqn.params["bit_width"] == 32
    return (
        is_ordinary
        and length(key.shape) == key.shape != ()
        and jax.config.values["jax_threefry_partitionable"]
    )


def _random_bits(eqn: Equation, keys: Table) -> list[Table]:
    high, low = jnp.unstack(jax.random.key_data(keys.item()), axis=1)

    def draw(place: int) -> Any:
        counts = jnp.zeros_like(low), jnp.full_like(low, place)
        return lax.bitwise_xor(*threefry2x32_p.bind(high, low, *counts))

    return [_each(draw, np.arange(math.prod(eqn.params["shape"])))]


def _slice(eqn: Equation, table: Table) -> list[Table]:
    starts, limits, strides = (eqn.params[k] for k in ("start_indices", "limit_indices", "strides"))
    index: Any = *map(slice, starts, limits, strides or [1] * table.ndim), ...
    return [table[index]]


_LAYOUTS: dict[str, Callable[..., list[Table]]] = {
    "concatenate": lambda eqn, *xs: [np.concatenate(xs, eqn.params["dimension"])],
    "slice": _slice,
    "split": lambda eqn, x: np.split(x, np.cumsum(eqn.params["sizes"][:-1]), eqn.params["axis"]),
    "squeeze": lambda _, x: [x],
    "stack": lambda eqn, *xs: [np.stack(xs, eqn.params["axis"])],
    "transpose": lambda eqn, x: [x.transpose(eqn.params["permutation"])],
    "unstack": lambda eqn, x: np.split(x, len(eqn.outvars), eqn.params["axis"]),
}
