"""Reads JAX's traces and types."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxvec.support.pytrees import PyTree, zeros_like

with jax.core.eval_context():
    _EAGER = core.find_top_trace(())


def is_eager() -> bool:
    """Say whether no transformation at all is under way."""
    return core.find_top_trace(()) is _EAGER


def trace_marker() -> object:
    return core.get_opaque_trace_state()


def is_hunting_nans() -> bool:
    """After a NaN, JAX runs a function again one operation at a time, to find its source."""
    return is_eager() and any(jax.config.values[f"jax_debug_{x}"] for x in ("nans", "infs"))


def trace(fn: Callable[..., Any], *args: Any) -> tuple[core.ClosedJaxpr, list[Any], Any]:
    """Return `fn`'s jaxpr, the values it captures (now its first inputs), and its output's tree."""
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    jaxpr = closed.jaxpr
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    names = jaxpr.debug_info.with_unknown_names()
    lifted = core.Jaxpr((), inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, names, jaxpr.is_high)
    return core.ClosedJaxpr(lifted, ()), list(closed.consts), jax.tree.structure(shapes)


def varying_axes(value: Any) -> frozenset[str]:
    return jax.typeof(value).manual_axis_type.varying


def without_empty_inputs(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """This also reaches the arrays that `fn` has captured."""
    jaxpr, captured, results = trace(fn, *args)
    inputs = (x if jnp.size(x) else zeros_like(x) for x in [*captured, *jax.tree.leaves(args)])
    return results.unflatten(core.jaxpr_as_fun(jaxpr)(*inputs))
