"""Tells whether two traces are the same program, so that a policy's loop is compiled once."""

import hashlib
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxvec.compiler.internal.traces import is_eager, trace
from jaxvec.compiler.plain import Function
from jaxvec.support.pytrees import PyTree

_KEPT_LOOPS = 8


def reuse_loop(
    loop: Function, act: Function, seen: tuple[Any, ...], kept: dict[Hashable, Any], name: Hashable
) -> Function:
    """Called eagerly, this traces the policy each time, because what it closes over may change.

    Those arrays become arguments, and the code that is left says which compiled loop to use.
    """
    if not is_eager() or jax.config.values["jax_disable_jit"]:
        return partial(loop, act)
    jaxpr, captured, results = trace(lambda *xs: act(*xs), *seen)
    if not _keeps_types(seen[1], jaxpr) or not _text_says_all(jaxpr.jaxpr):
        return partial(loop, act)
    code = jax.jit(core.jaxpr_as_fun(jaxpr)).lower(*captured, *jax.tree.leaves(seen)).as_text()

    def lifted(captured: list[Any], *args: Any) -> Any:
        def act(*seen: Any) -> Any:
            return results.unflatten(core.jaxpr_as_fun(jaxpr)(*captured, *jax.tree.leaves(seen)))

        return loop(act, *args)

    name = (name, results, tuple(jaxpr.in_avals), hashlib.sha256(code.encode()).digest())
    kept[name] = compiled = kept.pop(name, None) or jax.jit(lifted)
    if len(kept) > _KEPT_LOOPS:
        del kept[next(iter(kept))]
    return partial(compiled, captured)


def fingerprint(fn: Function, *args: Any) -> tuple[list[Any], PyTree]:
    """Reading the jaxpr is many times quicker than lowering it."""
    closed, shapes = jax.make_jaxpr(lambda *xs: fn(*xs), return_shape=True)(*args)
    return [*map(_value, closed.consts), *_operations(closed.jaxpr)], shapes


def _text_says_all(jaxpr: core.Jaxpr) -> bool:
    """Lowered text leaves out which function a callback calls, and may leave out constants."""
    if jaxpr.effects or getattr(jaxpr, "consts", None):
        return False
    return all(
        "callback" not in eqn.primitive.name
        and not any(isinstance(x, core.Literal) and np.ndim(x.val) for x in eqn.invars)
        and all(map(_text_says_all, core.jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def _keeps_types(carry: PyTree, jaxpr: core.ClosedJaxpr) -> bool:
    """A loop traces the policy again for a carry, such as 0, whose type settles after one step."""
    kinds = [jax.typeof(leaf) for leaf in jax.tree.leaves(carry)]
    return kinds == jaxpr.out_avals[: len(kinds)]


def _operations(jaxpr: core.Jaxpr) -> Iterator[Any]:
    def constants(atoms: Any) -> list[Any]:
        return [_value(atom.val) for atom in atoms if isinstance(atom, core.Literal)]

    for eqn in jaxpr.eqns:
        # A constant index ends up among these.
        plain = [
            v for v in eqn.params.values() if isinstance(v, tuple) and set(map(type, v)) == {int}
        ]
        yield eqn.primitive.name, constants(eqn.invars), plain
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _operations(inner)
    yield constants(jaxpr.outvars)


def _value(constant: Any) -> bytes:
    if jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()
