"""Runs a policy in an env, inside one compiled loop."""

from typing import Any

import jax

from jaxvec.core import Info, State, TimeStep, VecEnv, check_vec_env, seeds
from jaxvec.core.checks import check_argument, check_one_run
from jaxvec.loops.policies import NO_CARRY, Policy, run_loop, with_carry
from jaxvec.support.arguments import check_count
from jaxvec.support.pytrees import PyTree, Struct


class Trajectory(Struct):
    """Time-major arrays. The policy saw `obs`, `first` and `obs_info`; the rest is of its step."""

    obs: PyTree
    first: jax.Array
    action: PyTree
    extras: PyTree
    reward: PyTree
    terminated: jax.Array
    truncated: jax.Array
    final_obs: PyTree
    valid: jax.Array
    info: Info
    obs_info: Info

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
    steps, key = check_count("steps", steps, low=0), seeds.as_key(key)
    check_argument("ts", ts, TimeStep)
    check_one_run(state)
    env.placement.check_room("This trajectory", (ts.obs, ts.final_obs, ts.reward, key), steps)
    *results, last = run_loop(_roll, env, steps, act, key, first_carry, ts, state)
    return tuple(results) if carry is NO_CARRY else (*results, last)


def _roll(
    env: VecEnv, steps: int, act: Policy, key: jax.Array, carry: PyTree, ts: TimeStep, state: State
) -> tuple[State, TimeStep, Trajectory, PyTree]:
    def step(loop: Any, key: jax.Array) -> tuple[Any, Trajectory]:
        state, seen, carry = loop
        carry, action, extras = act(key, carry, seen)
        state, ts = env.step(state, action)
        outcome = (ts.reward, ts.terminated, ts.truncated, ts.final_obs, ts.valid, ts.info)
        row = Trajectory(seen.obs, seen.first, action, extras, *outcome, seen.obs_info)
        return (state, ts, carry), row

    keys = jax.random.split(key, steps)
    (state, ts, carry), trajectory = jax.lax.scan(step, (state, ts, carry), keys)
    return state, ts, trajectory, carry
