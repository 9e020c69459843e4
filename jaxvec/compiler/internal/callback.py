"""Calls Python from compiled code, through the quickest callback that the platform has."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxvec.compiler import plain, varying
from jaxvec.compiler.internal.parcel import call_packed
from jaxvec.compiler.plain import HostFunction

# Any other is taken for an accelerator. Tests empty this, to run an accelerator's code on a CPU.
CPU_PLATFORMS = {"cpu"}
# On a CPU, copying more bytes than this twice over takes longer than passing them alone.
_MOST_PACKED = 4096

host_call_p = core.Primitive("jaxvec_host_call")
host_call_p.multiple_results = True


def host_call(
    fn: HostFunction,
    like: Sequence[Any],
    *args: Any,
    why_not_vmap: str,
    gated: bool = False,
    is_hot: bool = False,
) -> list[Any]:
    results = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in like)
    arrays = host_call_p.bind(
        *args, fn=fn, results=results, why_not_vmap=why_not_vmap, gated=gated, is_hot=is_hot
    )
    return varying.alike(arrays, varying.axes_of(args))


def is_partitioned(ctx: Any) -> bool:
    """Say whether XLA will itself split the code that is being lowered among devices."""
    context = ctx.module_context.axis_context
    if hasattr(context, "manual_axes"):
        return any(
            n > 1 for axis, n in context.mesh.shape.items() if axis not in context.manual_axes
        )
    return getattr(context, "num_devices", 1) > 1


def _run(*args: Any, fn: HostFunction, results: Any, gated: bool, **_: Any) -> list[jax.Array]:
    if gated and not args[1].any():
        return plain.skipped(results, *args)
    return [jnp.asarray(result) for result in plain.call_and_copy(fn, results, *args)]


@cache
def effects() -> Any:
    """Borrow `io_callback`'s effect: JAX then neither drops nor repeats the call."""
    return jax.make_jaxpr(lambda: io_callback(lambda: None, None))().effects


def _jvp(primals: Any, _: Any, **params: Any) -> Any:
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in params["results"]]
    return host_call_p.bind(*primals, **params), zeros


def _batch(*_: Any, why_not_vmap: str, **__: Any) -> Any:
    raise ValueError(why_not_vmap)


def _in_place(fill: Callable[..., None], types: Any) -> Callable[..., Any]:
    return buffer_callback(
        lambda _, outputs, *inputs: fill(outputs, inputs), types, has_side_effect=True
    )


def _by_copy(fill: Callable[..., None], types: Any) -> Callable[..., Any]:
    def call(*inputs: Any) -> list[np.ndarray]:
        outputs = [np.empty(x.shape, x.dtype) for x in types]
        fill(outputs, inputs)
        return outputs

    return partial(io_callback, call, types)


def _lower(
    ctx: Any, *args: Any, fn: HostFunction, results: Any, gated: bool, is_hot: bool, **_: Any
) -> Any:
    is_on_cpu = CPU_PLATFORMS.issuperset(ctx.module_context.platforms)
    # Elsewhere `buffer_callback` hands over device memory, which NumPy cannot read. And XLA aborts
    # when it has to split one among devices.
    crossing = _in_place if is_on_cpu and not is_partitioned(ctx) else _by_copy
    # On a CPU, packing a call that is seldom made would only add to the time to compile.
    most_packed = _MOST_PACKED * is_hot if is_on_cpu else math.inf
    call = partial(call_packed, crossing, most_packed, fn, results)
    call = partial(plain.call_if_masked, call, results) if gated else call
    return mlir.lower_fun(call, multiple_results=True)(ctx, *args)


host_call_p.def_impl(_run)
host_call_p.def_effectful_abstract_eval(lambda *_, results, **__: (results, effects()))
ad.primitive_jvps[host_call_p] = _jvp
batching.primitive_batchers[host_call_p] = _batch
mlir.register_lowering(host_call_p, _lower, cacheable=False)
