"""A loop that runs at most once."""

from collections.abc import Callable
from typing import TypeVar

import jax

T = TypeVar("T")


def run_if(needed: jax.Array, fn: Callable[[T], T], values: T) -> T:
    """Return `fn(values)` if `needed`, or else `values`.

    Unlike a conditional, this updates `values` in place, and is still skipped under `vmap`.
    """

    def once(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        return loop[0] & False, fn(loop[1])

    return jax.lax.while_loop(lambda loop: loop[0], once, (needed, values))[1]
