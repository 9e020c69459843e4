"""Turns a function of whole batches into a function of one lane, whose `vmap` is the first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxvec.compiler import with_vmap_shortcut
from jaxvec.support.pytrees import PyTree, is_traced

# Given the number of lanes, and arguments that each have a lane axis.
Batched = Callable[..., PyTree]


def for_any_lanes(batched: Batched) -> Callable[..., PyTree]:
    """Outside `vmap`, and for derivatives, it is a batch of one."""

    def alone(*args: PyTree) -> PyTree:
        return first_lane(batched(1, *spread(1, args)))

    mapped = jax.custom_jvp(_with_rule(alone, partial(_in_one_batch, batched)))
    # Under `vmap`, JAX needs the same results to be mapped with derivatives as without.
    mapped.defjvp(lambda args, tangents: (mapped(*args), jax.jvp(alone, args, tangents)[1]))
    return mapped


def for_fixed_lanes(batched: Batched, lanes: int) -> Callable[..., PyTree]:
    """For a host env, which has just so many lanes, and no derivatives."""

    def refuse(got: str) -> None:
        raise ValueError(
            f"This host env has {lanes} lanes, so to_gymnax's reset and step need a vmap over "
            f"exactly {lanes}, but got {got}. Make the env with the program's number of envs, and "
            "another env for evaluation."
        )

    def checked(size: int, *args: PyTree) -> PyTree:
        if size != lanes:
            refuse(f"one over {size}")
        return batched(lanes, *args)

    def alone(*args: PyTree) -> PyTree:
        def run(*args: PyTree) -> PyTree:
            return first_lane(batched(lanes, *spread(lanes, args)))

        if lanes == 1:
            return run(*args)
        # JAX traces this before it applies the rule, so it can fail only if it is run.
        return jax.pure_callback(partial(refuse, "none"), jax.eval_shape(run, *args))

    return lambda *args: _with_rule(alone, checked)(*jax.lax.stop_gradient(args))


def spread(lanes: int, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (lanes, *jnp.shape(x))), tree)


def first_lane(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[0], tree)


def _in_one_batch(batched: Batched, lanes: int, *args: PyTree) -> PyTree:
    """A further `vmap`, as over seeds, makes one larger batch, which is quicker than several."""

    def merged(runs: int, *args: PyTree) -> PyTree:
        flat = jax.tree.map(lambda x: x.reshape(runs * lanes, *x.shape[2:]), args)
        results = _in_one_batch(batched, runs * lanes, *flat)
        return jax.tree.map(lambda x: x.reshape(runs, lanes, *x.shape[1:]), results)

    return with_vmap_shortcut(partial(batched, lanes), merged)(*args)


def _with_rule(alone: Callable[..., PyTree], batched: Batched) -> Any:
    def rule(size: int, are_mapped: Any, *args: PyTree) -> tuple[PyTree, PyTree]:
        whole = jax.tree.map(lambda x, has: x if has else spread(size, x), list(args), are_mapped)
        traced = jax.jit(partial(batched, size), inline=True)
        # JAX cannot give a rule the traced values that its function closes over.
        if is_traced(jax.make_jaxpr(traced)(*whole).consts):
            raise TypeError(
                "A wrapper of to_gymnax's env closes over a traced value. Apply that value to the "
                "step's results instead, or make it a field and use params.replace(name=value)."
            )
        results = traced(*whole)
        return results, jax.tree.map(lambda _: True, results)

    mapped = custom_vmap(alone)
    mapped.def_vmap(rule)
    return mapped
