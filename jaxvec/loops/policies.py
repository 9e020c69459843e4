"""The two kinds of policy, and how a loop over one is run."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax

from jaxvec.compiler import reuse_loop
from jaxvec.core import TimeStep, VecEnv
from jaxvec.core.compiled import compiled_for
from jaxvec.support.pytrees import PyTree

Policy = Callable[..., Any]

# None is a fair carry for a policy that wants the whole `TimeStep`, so it cannot mean "no carry".
NO_CARRY: Any = object()

_KINDS = (
    "A policy is `policy(key, obs) -> action`, or given `carry=`, "
    "`policy(key, carry, ts) -> (carry, action, extras)`."
)


def with_carry(policy: Policy, carry: PyTree) -> tuple[Policy, PyTree]:
    """Return a policy of the kind that has a carry, and its first carry."""
    if not callable(policy):
        raise TypeError(f"The policy must be a function, got {policy!r}. {_KINDS}")

    def act(key: jax.Array, memory: PyTree, ts: TimeStep) -> Any:
        try:
            result = policy(key, ts.obs) if carry is NO_CARRY else policy(key, memory, ts)
        except TypeError as error:
            if "positional argument" in str(error):
                error.add_note(_KINDS)
            raise
        if carry is NO_CARRY:
            return None, result, None
        if not (isinstance(result, tuple) and len(result) == 3):
            raise TypeError(f"The policy did not return three values. {_KINDS}")
        return result

    return act, None if carry is NO_CARRY else carry


def run_loop(
    loop: Callable[..., Any],
    env: VecEnv,
    settings: Hashable,
    act: Policy,
    key: jax.Array,
    carry: PyTree,
    ts: TimeStep,
    state: Any,
) -> Any:
    """Return `loop(env, settings, act, key, carry, ts, state)`, compiled again only if need be."""
    kept, seen = compiled_for(env).loops, (key, carry, ts)
    run = reuse_loop(partial(loop, env, settings), act, seen, kept, (loop, settings))
    return env.backend.run(run, *seen, state)
