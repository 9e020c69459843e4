"""Shows `checkify` what it would otherwise not see, at no cost to code that is not checked."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src import checkify
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxvec.support.pytrees import PyTree

_checked_p = core.Primitive("jaxvec_checked")


def checked(check: Callable[..., Any], value: jax.Array, *others: jax.Array) -> jax.Array:
    """Return `value`, an array of integers. Only `checkify` calls `check`.

    JAX's own `debug_check` has an effect, which would slow every call and rule out a kernel.
    """
    return _bind(lambda *values: checkify.check(*check(*values)), value, *others)


def _bind(check: Callable[..., None], *values: jax.Array) -> jax.Array:
    return _checked_p.bind(*values, check=check, count=len(values))


def inline_under_checkify(primitive: core.Primitive) -> None:
    """Have `checkify` look inside the primitive's `jaxpr`."""

    def rule(*args: Any, jaxpr: core.ClosedJaxpr, **_: Any) -> PyTree:
        start = len(args) - len(jaxpr.in_avals)
        # Newer versions of JAX put a context first.
        *context, error, enabled = args[:start]
        return checkify.checkify_jaxpr(*context, jaxpr, enabled, error, *args[start:])

    checkify.error_checks[primitive] = rule


def _check(*args: Any, check: Callable[..., None], count: int) -> PyTree:
    (*context, error, enabled), values = args[:-count], args[-count:]
    if enabled & (checkify.index_checks | checkify.user_checks):
        jaxpr = jax.make_jaxpr(check)(*values)
        error, _ = checkify.checkify_jaxpr(*context, jaxpr, checkify.user_checks, error, *values)
    return error, values[0]


def _batch(args: Any, dims: Any, *, check: Callable[..., None], count: int) -> Any:
    return _bind(jax.vmap(check, tuple(dims)), *args), dims[0]


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    return _checked_p.bind(*primals, **params), tangents[0]


_checked_p.def_impl(lambda value, *_, **__: value)
_checked_p.def_abstract_eval(lambda value, *_, **__: value)
ad.primitive_jvps[_checked_p] = _jvp
batching.primitive_batchers[_checked_p] = _batch
mlir.register_lowering(_checked_p, lambda ctx, value, *_, **__: [value])
checkify.error_checks[_checked_p] = _check
