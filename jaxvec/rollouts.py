"""Runs a policy in an env, inside one compiled loop."""

from collections.abc import Callable
from typing import Any

import jax

from jaxvec import seeds
from jaxvec.arguments import check_count
from jaxvec.core import Info, State, TimeStep, VecEnv, check_vec_env
from jaxvec.pytrees import PyTree, Struct

Policy = Callable[..., Any]

# None is a fair carry for a policy that wants the whole `TimeStep`, so it cannot mean "no carry".
NO_CARRY: Any = object()


class Trajectory(Struct):
    """Time-major arrays. `obs` and `first` are what the policy saw; the rest is of its step."""

    obs: PyTree
    first: jax.Array
    action: PyTree
    extras: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    final_obs: PyTree
    valid: jax.Array
    info: Info

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


def rollout(
    env: VecEnv,
    policy: Policy,
    state: State,
    ts: TimeStep,
    key: jax.Array | int,
    steps: int,
    *,
    carry: PyTree = NO_CARRY,
) -> tuple[Any, ...]:
    """Take `steps` steps, and return `state, ts, trajectory`.

    The policy is `policy(key, obs) -> action`. Given `carry=`, it is
    `policy(key, carry, ts) -> (carry, action, extras)`, and the last carry is a fourth result.
    """
    check_vec_env("rollout", env)
    act, first_carry = with_carry(policy, carry)
    keys = jax.random.split(seeds.as_key(key), check_count("steps", steps, low=0))

    def step(loop: Any, key: jax.Array) -> tuple[Any, Trajectory]:
        state, seen, carry = loop
        carry, action, extras = act(key, carry, seen)
        state, ts = env.step(state, action)
        outcome = (ts.reward, ts.terminated, ts.truncated, ts.final_obs, ts.valid, ts.info)
        return (state, ts, carry), Trajectory(seen.obs, seen.first, action, extras, *outcome)

    (state, ts, last), trajectory = env.run(jax.lax.scan, step, (state, ts, first_carry), keys)
    return (state, ts, trajectory) if carry is NO_CARRY else (state, ts, trajectory, last)


def with_carry(policy: Policy, carry: PyTree) -> tuple[Policy, PyTree]:
    if not callable(policy):
        raise TypeError(f"The policy must be a function, got {policy!r}.")
    if carry is not NO_CARRY:
        return policy, carry
    return lambda key, carry, ts: (carry, policy(key, ts.obs), None), None
