"""Measures a policy's returns, with no bias toward short episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxvec import seeds, varying
from jaxvec.arguments import check_count
from jaxvec.core import State, TimeStep, VecEnv, check_vec_env
from jaxvec.policies import NO_CARRY, Policy, run_loop, with_carry
from jaxvec.pytrees import PyTree, Struct, select, strong, zeros_like
from jaxvec.sums import Sum
from jaxvec.wrappers.monitor import Monitor

DEFAULT_MAX_STEPS = 100_000
MAX_EPISODES = 2**28


class _Tally(NamedTuple):
    # Each lane's return and steps in the episode that it is playing, and that episode's number.
    so_far: tuple[Sum, jax.Array]
    slots: jax.Array
    results: tuple[jax.Array, jax.Array, jax.Array]

    @classmethod
    def empty(cls, lanes: int, episodes: int) -> "_Tally":
        so_far = (Sum.of(jnp.zeros(lanes)), jnp.zeros(lanes, jnp.int32))
        unplayed = (
            jnp.full(episodes, jnp.nan),
            jnp.zeros(episodes, jnp.int32),
            jnp.ones(episodes, bool),
        )
        # Lane i plays episodes i, i + lanes, and so on: a quick lane gets no more than its share.
        return cls(so_far, jnp.arange(lanes, dtype=jnp.int32), strong(unplayed))


class Evaluation(Struct):
    """One entry an episode. `cut` marks those stopped at `max_steps`."""

    returns: jax.Array
    lengths: jax.Array
    cut: jax.Array
    state: State


def evaluate(
    env: VecEnv,
    policy: Policy,
    key: jax.Array | int,
    episodes: int,
    *,
    state: State | None = None,
    carry: PyTree = NO_CARRY,
    max_steps: int | None = None,
) -> Evaluation:
    """Play exactly `episodes` episodes in the frozen stack, a fixed share in each lane.

    A `state` lends its statistics, as in `reset`. An episode is cut after `max_steps`: by default
    100,000, or the env's time limit if that is longer. If the stack has a `Monitor`, the returns
    and lengths are the monitor's.
    """
    env = check_vec_env("evaluate", env).frozen()
    act, carry = with_carry(policy, carry)
    episodes = check_count("episodes", episodes, high=MAX_EPISODES)
    if max_steps is None:
        max_steps = max(DEFAULT_MAX_STEPS, env.max_episode_steps or 0)
    max_steps = check_count("max_steps", max_steps)
    reset_key, key = jax.random.split(seeds.as_key(key))
    state, ts = env.reset(reset_key if env.unwrapped.takes_seeds else None, state=state)
    return run_loop(_play, env, (episodes, max_steps), act, key, carry, ts, state)


def _play(
    env: VecEnv, limits: Any, act: Policy, key: jax.Array, carry: PyTree, ts: TimeStep, state: State
) -> Evaluation:
    episodes, max_steps = limits
    monitored = any(isinstance(layer, Monitor) for layer in env.layers())
    lanes = env.num_envs

    def step(loop: Any) -> Any:
        state, ts, carry, key, tally = loop
        key, policy_key = jax.random.split(key)
        carry, action, _ = act(policy_key, carry, ts)
        state, ts = env.step(state, action)
        tally, cut = env.placement.entry(count)(tally, ts)
        if env.unwrapped.controls_lanes:
            stuck = cut | ts.done if env.autoreset == "disabled" else cut
            state, ts = jax.lax.cond(
                stuck.any(), env.reset_where, lambda *x: x[:2], state, ts, stuck
            )
        return varying.alike((state, ts, carry, key, tally))

    def count(tally: _Tally, ts: TimeStep) -> tuple[_Tally, jax.Array]:
        (total, steps), slots, results = tally
        total, steps = total.plus(ts.reward), steps + ts.valid.astype(steps.dtype)
        ended, figures = ts.done, (total.value, steps)
        if monitored:
            episode = ts.info["episode"]
            ended, figures = ts.info["_episode"] & ts.valid, (episode["r"], episode["l"])
        cut = ~ended & (steps >= max_steps)
        over = ended | cut

        def write(results: Any) -> Any:
            where = jnp.where(over, slots, episodes)
            return jax.tree.map(
                lambda a, x: a.at[where].set(x, mode="drop"), results, (*figures, cut)
            )

        results = jax.lax.cond(over.any(), write, lambda results: results, results)
        slots = jnp.where(over & (slots < episodes), slots + lanes, slots)
        if not env.unwrapped.controls_lanes:
            slots = jnp.where(cut, episodes, slots)
        so_far = select(over, zeros_like((total, steps)), (total, steps))
        return _Tally(so_far, slots, results), cut

    tally = jax.jit(env.placement.entry(lambda: _Tally.empty(lanes, episodes)))()
    loop = varying.alike((state, ts, carry, key, tally))
    state, *_, tally = jax.lax.while_loop(lambda x: (x[-1].slots < episodes).any(), step, loop)
    returns, lengths, cut = tally.results
    return Evaluation(returns, lengths, cut, state)
