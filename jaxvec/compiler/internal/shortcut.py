"""A call that has a quicker way to be mapped.

JAX's `custom_vmap` would hide it from `checkify`, and keep the results that nothing uses.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import batching, mlir
from jax.interpreters import partial_eval as pe

from jaxvec.compiler.internal import checks
from jaxvec.compiler.internal.traces import trace
from jaxvec.support.pytrees import is_traced

_shortcut_p = core.Primitive("jaxvec_shortcut")
_shortcut_p.multiple_results = True


def with_vmap_shortcut(fn: Callable[..., Any], mapped: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        jaxpr, captured, structure = trace(fn, *args)
        leaves, given = jax.tree.flatten(args)
        # `mapped` could not follow a captured value that a `vmap` varies.
        if jaxpr.effects or is_traced(captured):
            return structure.unflatten(_inline(*captured, *leaves, jaxpr=jaxpr))

        def flat(size: int, *operands: Any) -> list[Any]:
            return jax.tree.leaves(
                mapped(size, *jax.tree.unflatten(given, operands[len(captured) :]))
            )

        return structure.unflatten(_shortcut_p.bind(*captured, *leaves, jaxpr=jaxpr, mapped=flat))

    return call


def _inline(*operands: Any, jaxpr: core.ClosedJaxpr, **_: Any) -> Any:
    return core.jaxpr_as_fun(jaxpr)(*operands)


def _batch(axis: Any, args: Any, dims: Any, *, mapped: Any, **_: Any) -> Any:
    whole = jax.vmap(lambda *same: same, tuple(dims), axis_size=axis.size)(*args)
    results = mapped(axis.size, *whole)
    return results, [0] * len(results)


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], core.JaxprEqn | None]:
    eqn = rest[-1]
    if not any(used):
        return [False] * len(eqn.invars), None
    closed, mapped = eqn.params["jaxpr"], eqn.params["mapped"]
    jaxpr, needed = pe.dce_jaxpr(closed.jaxpr, used, instantiate=True)
    params = {
        "jaxpr": core.ClosedJaxpr(jaxpr, closed.consts),
        "mapped": lambda *args: list(compress(mapped(*args), used)),
    }
    return needed, eqn.replace(outvars=list(compress(eqn.outvars, used)), params=params)


_shortcut_p.def_impl(_inline)
_shortcut_p.to_lojax = _inline  # type: ignore[method-assign]
_shortcut_p.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals)
checks.inline_under_checkify(_shortcut_p)
batching.fancy_primitive_batchers[_shortcut_p] = _batch
pe.dce_rules[_shortcut_p] = _prune
mlir.register_lowering(_shortcut_p, mlir.lower_fun(_inline), cacheable=False)
