"""Lets a kernel write its results over its operands.

In a `scan`, XLA copies each array that a call returns back into the carry, and on a small batch
those copies take as long as the step. A loop does update its state in place, so the call's body
becomes a loop that runs once.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from jaxvec.compiler import varying
from jaxvec.compiler.internal import kernel
from jaxvec.compiler.once import run_if

# Above this many elements in all, the copies are a small part of the work.
MAX_ELEMENTS = 2**18


def rewrite(jaxpr: core.ClosedJaxpr) -> core.ClosedJaxpr:
    # Outside a kernel, the loop only keeps XLA from fusing the results into their users.
    sources = _pair(jaxpr) if kernel.may_suit(jaxpr.jaxpr) else {}
    if jaxpr.effects or not sources or sum(aval.size for aval in jaxpr.out_avals) > MAX_ELEMENTS:
        return jaxpr

    def once(*args: jax.Array) -> Any:
        def body(outputs: list[jax.Array]) -> Any:
            current = {source: outputs[output] for output, source in sources.items()}
            return core.jaxpr_as_fun(jaxpr)(*(current.get(i, x) for i, x in enumerate(args)))

        outputs = [
            args[sources[i]] if i in sources else _zeros(aval)
            for i, aval in enumerate(jaxpr.out_avals)
        ]
        # The barrier keeps XLA from seeing that the loop runs once, and removing it.
        return run_if(lax.optimization_barrier(jnp.asarray(True)), body, outputs)

    return jax.make_jaxpr(once)(*jaxpr.in_avals)


def _zeros(aval: Any) -> jax.Array:
    return varying.alike(jnp.zeros(aval.shape, aval.dtype), aval.manual_axis_type.varying)


def _pair(jaxpr: core.ClosedJaxpr) -> dict[int, int]:
    """Match each output to the first free input of its type. A wrong guess costs only a copy."""
    free = dict(enumerate(jaxpr.in_avals))
    sources = {}
    for output, aval in enumerate(jaxpr.out_avals):
        if (source := next((i for i, other in free.items() if other == aval), None)) is not None:
            sources[output] = source
            del free[source]
    return sources
