"""Makes a compiled function quick to call on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from jaxvec.compiler.internal import callback
from jaxvec.compiler.internal.primitive import bind, expanded
from jaxvec.compiler.internal.traces import is_hunting_nans, trace

# A call that does not declare its callbacks. JAX dispatches a function that does in Python, many
# times slower, so that `effects_barrier` can wait for it; this one's caller waits itself.
_undeclared_p = core.Primitive("jaxvec_undeclared")
_undeclared_p.multiple_results = True


def at_once(fn: Callable[..., Any], *, waited_for: bool) -> Callable[..., Any]:
    """Like `tuned`, for `jit` alone. It does not work in place, which pays only inside a loop.

    `waited_for` promises that the caller always waits for the results.
    """

    def call(*args: Any) -> Any:
        if is_hunting_nans():
            return fn(*args)
        jaxpr, captured, structure = trace(fn, *args)
        first, *rest = jax.tree.leaves(args)
        operands = [*captured, _run_here(first), *rest]
        if waited_for and jaxpr.effects == callback.effects():
            return structure.unflatten(_undeclared_p.bind(*operands, jaxpr=jaxpr))
        return structure.unflatten(_as_kernel(*operands, jaxpr=jaxpr))

    return call


def _as_kernel(*operands: Any, jaxpr: core.ClosedJaxpr) -> Any:
    return bind(jaxpr, operands, on_cpu=core.jaxpr_as_fun(jaxpr))


def _expand(*operands: Any, jaxpr: core.ClosedJaxpr) -> Any:
    return _undeclared_p.bind(*operands, jaxpr=expanded(jaxpr))


def _run_here(value: jax.Array) -> jax.Array:
    """Return `value`, and make the compiled function run on the thread that calls it.

    JAX hands CPU work to another thread, and waking it takes longer than a small step. It does not
    when the function has a callback, even one like this, which XLA drops as dead code.
    """
    never = jnp.asarray(False)
    return jax.lax.cond(never, lambda x: jax.pure_callback(np.asarray, x, x), lambda x: x, value)


_undeclared_p.to_lojax = _expand  # type: ignore[method-assign]
_undeclared_p.def_impl(_as_kernel)
_undeclared_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_undeclared_p, mlir.lower_fun(_as_kernel), cacheable=False)
