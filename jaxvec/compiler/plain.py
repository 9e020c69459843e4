"""What each of the compiler's functions means, written on JAX's public API alone."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental import checkify, io_callback

from jaxvec.compiler import varying
from jaxvec.support.pytrees import PyTree, is_tracing, select, zeros_like

Arrays = list[jax.Array]
Function = Callable[..., Any]
# Takes NumPy arrays and returns NumPy arrays. Both may be views that last only for the call.
HostFunction = Callable[..., Sequence[np.ndarray]]


def tuned(fn: Function) -> Function:
    """Return `fn`, which is a hot part of a compiled loop."""
    return fn


def at_once(fn: Function, *, waited_for: bool) -> Function:
    """Return `fn`, which will be jitted and called from Python many times over.

    `waited_for` promises that the caller always waits for the results.
    """
    return fn


def is_eager() -> bool:
    """Say whether calls are run at once, and not staged."""
    return not is_tracing()


def trace_marker() -> object:
    """Return what is equal only within one level of tracing, or None if that is not known."""
    return None


def map_lanes(fn: Function, *args: PyTree) -> PyTree:
    """Return `vmap(fn)(*args)`, where `fn` is the bulk of a step."""
    return jax.vmap(fn)(*args)


def with_vmap_shortcut(fn: Function, mapped: Function) -> Function:
    """Return `fn`. `mapped(size, *args)` is a quicker `vmap(fn)(*args)`."""
    return fn


def update_masked(fn: Callable[[Any], PyTree], mask: jax.Array, inputs: Any, old: PyTree) -> PyTree:
    """Return `select(mask, vmap(fn)(inputs), old)`. A `None` in `old` stands for zeros."""
    new = jax.vmap(fn)(inputs)
    return select(mask, new, fill_blanks(old, zeros_like(new)))


def update_if_any(
    fn: Callable[[jax.Array, PyTree], PyTree], mask: jax.Array, old: PyTree
) -> PyTree:
    """Return `fn(mask, old)`, which must equal `old` for an empty mask.

    A `None` that ends the tuple `old` stands for a result that then means nothing.
    """
    return fn(mask, old)


def reads_first(state: PyTree, results: PyTree) -> tuple[PyTree, PyTree]:
    """Return the arguments. The `results` were read from `state`, which is about to change."""
    return state, results


def sum_lanes(x: jax.Array) -> jax.Array:
    return x.sum(0)


def append_masked(cursor: jax.Array, rings: Arrays, mask: jax.Array, values: Arrays) -> Any:
    """Write the masked values from `cursor` on, in order. Return the new cursor and rings."""
    size, rank = len(rings[0]), jnp.cumsum(mask, dtype=jnp.int32)
    # Work back from the last masked lane, for as many as the ring or the batch can hold.
    ranks = rank[-1] - jnp.arange(min(size, len(mask)), dtype=jnp.int32)
    lanes, slots = (
        jnp.searchsorted(rank, ranks, method="scan_unrolled"),
        (cursor + ranks - 1) % size,
    )
    return (cursor + rank[-1]) % size, [
        ring.at[slots].set(select(ranks > 0, column[lanes], ring[slots]))
        for ring, column in zip(rings, values, strict=True)
    ]


def host_call(
    fn: HostFunction,
    like: Sequence[Any],
    *args: Any,
    why_not_vmap: str,
    gated: bool = False,
    is_hot: bool = False,
) -> list[Any]:
    """Call `fn` exactly once, in the order of the data; `like` gives its results' types.

    Gradients stop here, and `vmap` raises `why_not_vmap`. A `gated` call starts with a token and
    a mask. If the mask is all false it is skipped, and gives the token and zeros. A hot call
    is one that is made at every step.
    """

    def refuse(*_: Any) -> Any:
        raise ValueError(why_not_vmap)

    guard = custom_vmap(lambda *args: args)
    guard.def_vmap(refuse)
    args = guard(*jax.lax.stop_gradient(args))
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like]
    call = partial(io_callback, partial(call_and_copy, fn, types), types)
    results = call_if_masked(call, like, *args) if gated else call(*args)
    return varying.alike(results, varying.axes_of(args))


def in_order(token: jax.Array) -> jax.Array:
    """Return `token`. What uses it should wait for the code written since it was made."""
    return token


def checked(check: Function, value: jax.Array, *others: jax.Array) -> jax.Array:
    """Return `value`, an array of integers, and have `checkify` report on it.

    `check(value, *others)` gives the arguments of `checkify.check`.
    """
    checkify.debug_check(*check(value, *others))
    return value


def reuse_loop(
    loop: Function, act: Function, seen: tuple[Any, ...], kept: dict[Hashable, Any], name: Hashable
) -> Function:
    """Return `loop` compiled with the policy `act`, whose arguments are like `seen`.

    A loop that was compiled for the same `name` and the same policy may be taken from `kept`.
    """
    return jax.jit(partial(loop, act))


def fingerprint(fn: Function, *args: Any) -> tuple[list[Any], PyTree]:
    """Trace `fn` afresh. Return an item for each operation, to compare, and its results' shapes."""
    # JAX would answer from its cache for a function that it has seen.
    lowered = jax.jit(lambda *xs: fn(*xs)).lower(*args)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lowered.out_info)
    return lowered.as_text().splitlines(), shapes


def without_empty_inputs(fn: Function, *args: PyTree) -> PyTree:
    """Call `fn` with empty arrays made afresh: Shardy crashes on one that enters a `shard_map`."""
    return jax.jit(fn)(*jax.tree.map(lambda x: x if jnp.size(x) else zeros_like(x), args))


# The parts that the quick versions share.


def fill_blanks(old: PyTree, zeros: PyTree) -> PyTree:
    return jax.tree.map(lambda x, z: z if x is None else x, old, zeros, is_leaf=lambda x: x is None)


def call_and_copy(fn: HostFunction, like: Sequence[Any], *args: Any) -> list[np.ndarray]:
    results = fn(*map(np.asarray, args))
    return [np.array(result, x.dtype) for result, x in zip(results, like, strict=True)]


def call_if_masked(call: Function, like: Sequence[Any], *args: Any) -> list[Any]:
    mark = partial(varying.alike, axes=varying.axes_of(args))
    return jax.lax.cond(
        args[1].any(), lambda: mark(list(call(*args))), lambda: mark(skipped(like, *args))
    )


def skipped(like: Sequence[Any], token: Any, *_: Any) -> list[Any]:
    return [token, *zeros_like(list(like[1:]))]
