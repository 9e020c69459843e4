"""Measures a policy's returns, with no bias toward short episodes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxvec.compiler import varying
from jaxvec.core import Info, State, TimeStep, VecEnv, check_vec_env, seeds
from jaxvec.core.autoreset import reset_now
from jaxvec.loops.policies import NO_CARRY, Policy, run_loop, with_carry
from jaxvec.loops.trials import start_trial
from jaxvec.support.arguments import as_names, check_count
from jaxvec.support.pytrees import PyTree, Struct, select, zeros_like
from jaxvec.support.sums import Sum
from jaxvec.wrappers.agents_as_lanes import Seating
from jaxvec.wrappers.monitor import Monitor, last_value, monitor_of
from jaxvec.wrappers.normalize import NormalizeReward, step_unscaled, unscaled_like

DEFAULT_MAX_STEPS = 100_000
MAX_EPISODES = 2**28


class Evaluation(Struct):
    """One entry an episode, in each array of `info` too. `cut` marks those stopped early.

    `returns` has the reward's structure where it is totalled: at a `Monitor` or a
    `NormalizeReward`, if there is one.
    """

    returns: PyTree
    lengths: jax.Array
    cut: jax.Array
    state: State
    info: Info


class _Figures(NamedTuple):
    returns: PyTree
    lengths: jax.Array
    whole: jax.Array
    info: Info


class _Tally(NamedTuple):
    # Each lane's return and steps in the episode that it is playing, and that episode's number.
    so_far: tuple[Sum, jax.Array]
    slots: jax.Array
    # A row an episode, and a spare one for the lanes that have nothing to write.
    results: _Figures
    # Where lanes are agents, the steps that each has sat out since it last played.
    waits: jax.Array | None


def evaluate(
    env: VecEnv,
    policy: Policy,
    key: jax.Array | int,
    episodes: int,
    *,
    state: State | None = None,
    carry: PyTree = NO_CARRY,
    max_steps: int | None = None,
    info_keys: Iterable[str] = (),
) -> Evaluation:
    """Play exactly `episodes` episodes in the frozen stack, a fixed share in each lane.

    If the stack has a `Monitor`, the episodes are the monitor's. Returns are never scaled by
    `NormalizeReward`.

    Args:
        state: A state of this stack, with any number of lanes, whose running statistics are used.
        max_steps: Where an episode is cut: by default 100,000, or the env's limit if longer.
        info_keys: Infos whose value on each episode's last step goes in the result's `info`, beside
            a monitor's `info_keys` and `sum_keys`.
    """
    env = check_vec_env("evaluate", env).frozen()
    act, carry = with_carry(policy, carry)
    episodes = check_count("episodes", episodes, high=MAX_EPISODES)
    if max_steps is None:
        max_steps = max(DEFAULT_MAX_STEPS, env.max_episode_steps or 0)
    settings = episodes, check_count("max_steps", max_steps), as_names(info_keys)
    if (monitor := monitor_of(env)) and (both := set(settings[2]) & set(monitor.sum_keys)):
        raise ValueError(
            f"result.info has the monitor's totals of {sorted(both)}, so it cannot also have their "
            "last values. Leave them out of info_keys."
        )
    reset_key, key = jax.random.split(seeds.as_key(key))
    state, ts = start_trial(env, act, carry, reset_key, state)
    return run_loop(_play, env, settings, act, key, carry, ts, state)


def _play(
    env: VecEnv,
    settings: Any,
    act: Policy,
    key: jax.Array,
    carry: PyTree,
    ts: TimeStep,
    state: State,
) -> Evaluation:
    episodes, max_steps, info_keys = settings
    lanes, monitor, shares_games = env.num_envs, monitor_of(env), isinstance(env.lineup, Seating)

    def step(loop: Any) -> Any:
        state, ts, carry, key, tally = loop
        key, policy_key = jax.random.split(key)
        carry, action, _ = act(policy_key, carry, ts)
        state, ts, reward = step_unscaled(env, state, action)
        tally, cut = env.placement.entry(count)(tally, ts, reward)
        if env.backend.controls_lanes:
            stuck = cut | state.idle if env.autoreset == "disabled" else cut
            state, ts = reset_now(env, state, ts, stuck)
        return varying.alike((state, ts, carry, key, tally))

    def begin(ts: TimeStep) -> _Tally:
        so_far = Sum.of(zeros_like(rewards)), jnp.zeros(lanes, jnp.int32)
        row = _figures(monitor, info_keys, ts, *so_far)
        results = jax.tree.map(lambda x: jnp.zeros((episodes + 1, *x.shape[1:]), x.dtype), row)
        # Lane i plays episodes i, i + lanes, and so on: a quick lane gets no more than its share.
        slots = jnp.arange(lanes, dtype=jnp.int32)
        return _Tally(so_far, slots, results, so_far[1] if shares_games else None)

    def count(tally: _Tally, ts: TimeStep, reward: PyTree) -> tuple[_Tally, jax.Array]:
        (total, steps), slots, results, waits = tally
        total, steps = total.plus(reward), steps + ts.valid.astype(steps.dtype)
        figures = _figures(monitor, info_keys, ts, total, steps)
        cut = ~figures.whole & (steps >= max_steps)
        over = figures.whole | (env.lineup.whole_games(cut) & (steps > 0) if shares_games else cut)

        def write(results: _Figures) -> _Figures:
            rows = jnp.where(over, jnp.minimum(slots, episodes), episodes)
            return jax.tree.map(lambda table, x: table.at[rows].set(x), results, figures)

        results = jax.lax.cond(over.any(), write, lambda results: results, results)
        slots = jnp.where(over & (slots < episodes), slots + lanes, slots)
        if not env.backend.controls_lanes:
            slots = jnp.where(cut, episodes, slots)
        if waits is not None:
            # An agent that never joins would be waited for without end.
            waits = jnp.where(ts.valid, 0, waits + 1)
            slots = jnp.where(waits > max(max_steps, DEFAULT_MAX_STEPS), episodes, slots)
        so_far = select(over, zeros_like((total, steps)), (total, steps))
        return _Tally(so_far, slots, results, waits), cut

    def end(table: _Figures) -> _Figures:
        results = jax.tree.map(lambda column: column[:episodes], table)
        if env.backend.controls_lanes and not shares_games:
            return results
        # A lane that cannot restart, or never joins, does not play the rest of its share.
        unknown = jax.tree.map(lambda x: jnp.full_like(x, jnp.nan), results.returns)
        return results._replace(returns=select(results.lengths > 0, results.returns, unknown))

    rewards = unscaled_like(env, state, ts)
    loop = varying.alike((state, ts, carry, key, jax.jit(env.placement.entry(begin))(ts)))
    state, *_, tally = jax.lax.while_loop(lambda x: (x[-1].slots < episodes).any(), step, loop)
    returns, lengths, whole, info = jax.jit(env.placement.entry(end))(tally.results)
    return Evaluation(returns, lengths, ~whole, state, info)


def _figures(
    monitor: Monitor | None, info_keys: Iterable[str], ts: TimeStep, total: Sum, steps: jax.Array
) -> _Figures:
    """Return what each lane's episode would report if it stopped here."""
    info = {name: last_value(ts.info, name, user="evaluate") for name in info_keys}
    if monitor is None:
        return _Figures(total.value, steps, ts.done, info)
    episode = dict(ts.info["episode"])
    returns, lengths = episode.pop("r"), episode.pop("l")
    if not monitor.reward_key and any(isinstance(x, NormalizeReward) for x in monitor.layers()):
        returns = total.value
    return _Figures(returns, lengths, ts.info["_episode"] & ts.valid, episode | info)
