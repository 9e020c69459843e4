"""Runs a loop over a policy, and compiles it only when the policy's code has changed."""

import hashlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxvec.compiler.primitive import trace
from jaxvec.core import TimeStep, VecEnv
from jaxvec.pytrees import PyTree, is_eager

Policy = Callable[..., Any]

# None is a fair carry for a policy that wants the whole `TimeStep`, so it cannot mean "no carry".
NO_CARRY: Any = object()

_KEPT_LOOPS = 8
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
    """Return `loop(env, settings, act, key, carry, ts, state)`.

    Called eagerly, this traces the policy each time, because what it closes over may have changed.
    Those arrays become arguments, and the code that is left says which compiled loop to use.
    """
    plain, args = partial(loop, env, settings), (key, carry, ts, state)
    if not is_eager() or jax.config.values["jax_disable_jit"]:
        return env.run(plain, act, *args)
    jaxpr, captured, results = trace(lambda *xs: act(*xs), key, carry, ts)
    if not _keeps_types(carry, jaxpr) or not _text_says_all(jaxpr.jaxpr):
        return env.run(plain, act, *args)
    code = jax.jit(core.jaxpr_as_fun(jaxpr)).lower(*captured, *jax.tree.leaves(args[:3])).as_text()

    def lifted(captured: list[Any], *args: Any) -> Any:
        def act(*seen: Any) -> Any:
            return results.unflatten(core.jaxpr_as_fun(jaxpr)(*captured, *jax.tree.leaves(seen)))

        return plain(act, *args)

    name = (loop, settings, results, tuple(jaxpr.in_avals), hashlib.sha256(code.encode()).digest())
    loops = env.compiled_loops
    loops[name] = compiled = loops.pop(name, None) or jax.jit(lifted)
    if len(loops) > _KEPT_LOOPS:
        del loops[next(iter(loops))]
    return env.run(compiled, captured, *args)


def _text_says_all(jaxpr: core.Jaxpr) -> bool:
    """Lowered text leaves out which function a callback calls, and may leave out constants."""
    if jaxpr.effects or getattr(jaxpr, "consts", None):
        return False
    return all(
        "callback" not in eqn.primitive.name
        and not any(isinstance(x, core.Literal) and np.ndim(x.val) for x in eqn.invars)
        and all(map(_text_says_all, core.jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def _keeps_types(carry: PyTree, jaxpr: core.ClosedJaxpr) -> bool:
    """A loop traces the policy again for a carry, such as 0, whose type settles after one step."""
    kinds = [jax.typeof(leaf) for leaf in jax.tree.leaves(carry)]
    return kinds == jaxpr.out_avals[: len(kinds)]
