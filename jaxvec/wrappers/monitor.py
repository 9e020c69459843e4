"""Totals each episode's rewards and steps, and keeps statistics of the finished ones."""

import os
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxvec.compiler import append_masked, update_masked
from jaxvec.core import Info, Request, ResetResult, State, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.core.lending import Loan
from jaxvec.core.results import as_reward
from jaxvec.support.arguments import as_names, check_count
from jaxvec.support.layout import ONE_NUMBER, map_space
from jaxvec.support.pytrees import PyTree, Struct, is_array, select, strong, zeros_like
from jaxvec.support.sums import Sum, count_up
from jaxvec.wrappers.episode_log import EpisodeLog, part_names
from jaxvec.wrappers.lookup import read_stats
from jaxvec.wrappers.repeat import reported_lanes, step_total

MAX_HISTORY = 2**24


class Running(Struct):
    """Each lane's episode so far."""

    steps: jax.Array
    # The reward under "r", and each of `sum_keys`.
    sums: dict[str, Sum]
    # The latest of each of `info_keys`, kept only for the log.
    latest: dict[str, jax.Array]

    def summary(self) -> Info:
        return self.latest | {name: s.value for name, s in self.sums.items()} | {"l": self.steps}


class History(Struct):
    """A ring of the last episodes, whose oldest is at `cursor`."""

    returns: PyTree
    lengths: jax.Array
    cursor: jax.Array

    def appended(self, ended: jax.Array, figures: tuple[PyTree, jax.Array]) -> "History":
        rings, structure = jax.tree.flatten((self.returns, self.lengths))
        cursor, rings = append_masked(self.cursor, rings, ended, jax.tree.leaves(figures))
        returns, lengths = jax.tree.unflatten(structure, rings)
        return History(returns, lengths, cursor)

    def in_order(self) -> dict[str, PyTree]:
        oldest = jnp.where(jnp.asarray(self.lengths)[self.cursor] > 0, self.cursor, 0)
        rings = self.returns, self.lengths
        returns, lengths = jax.tree.map(lambda ring: jnp.roll(ring, -oldest, 0), rings)
        returns = jax.tree.map(lambda x: select(lengths > 0, x, jnp.full_like(x, jnp.nan)), returns)
        return {"returns": returns, "lengths": lengths}


class MonitorState(Struct):
    inner: PyTree
    running: Running
    # For each lane: its episodes, each part of their returns, and their lengths.
    totals: Sum
    history: History | None
    # Orders the writes to the log.
    log_token: jax.Array | None
    # With `done_key`, the lanes whose inner episode is over while the monitored one goes on.
    between_lives: jax.Array | None

    def stats(self) -> dict[str, PyTree]:
        sums = self.totals.value.sum(0)
        means = jnp.where(sums[0] > 0, sums / jnp.maximum(sums[0], 1), jnp.nan)
        returns = self.running.sums["r"].value
        _, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.zeros(x.shape[1:]), returns))
        stats = {"count": sums[0], "mean_return": unravel(means[1:-1]), "mean_length": means[-1]}
        return stats | (self.history.in_order() if self.history else {})

    def borrow(self, lent: "MonitorState", loan: Loan) -> "MonitorState":
        """The lender's monitor may have had another log or history, as training's often has."""
        state, totals = self.replace(inner=loan.merge(self.inner, lent.inner)), lent.totals
        if loan.own_lanes != loan.lent_lanes:
            totals = jax.tree.map(lambda own, x: own.at[0].set(x.sum(0)), self.totals, totals)
        if self.history and lent.history:
            history = lent.history
            if len(history.lengths) != len(self.history.lengths):
                returns, lengths = history.in_order().values()
                history = self.history.appended(lengths > 0, (returns, lengths))
            state = state.replace(history=history)
        if self.log_token is not None and lent.log_token is not None:
            state = state.replace(log_token=loan.merge(self.log_token, lent.log_token))
        return state.replace(totals=totals)


class Monitor(Wrapper):
    """Puts an episode's return `r` and length `l` in `info["episode"]`, where `info["_episode"]`.

    A return has the reward's structure.

    Args:
        history: How many of the last episodes `Monitor.stats` lists.
        info_keys: Infos whose value on an episode's last step is reported with it.
        log_dir: A directory in which to append each episode to a `monitor.csv`.
        sum_keys: Infos whose total over an episode is reported with it.
        reward_key: An info to total in place of the reward.
        done_key: An info that ends the monitored episode in place of `done`.
    """

    def __init__(
        self,
        env: VecEnv,
        history: int = 0,
        info_keys: Iterable[str] = (),
        log_dir: str | os.PathLike[str] | None = None,
        *,
        sum_keys: Iterable[str] = (),
        reward_key: str | None = None,
        done_key: str | None = None,
    ) -> None:
        super().__init__(env)
        self.history = check_count("history", history, 0, MAX_HISTORY)
        self.info_keys, self.sum_keys = as_names(info_keys), as_names(sum_keys)
        self.reward_key = reward_key = reward_key or env.backend.score_key
        self.done_key = done_key = done_key or env.backend.game_over_key
        extras = self.info_keys + self.sum_keys
        self._return_space = ONE_NUMBER if reward_key else env.single_reward_space
        parts = part_names(self._return_space)
        taken = ("r", "l") if log_dir is None else ("r", "l", "t", *parts)
        if len({*taken, *extras}) != len(taken + extras):
            raise ValueError(
                f"info_keys and sum_keys must differ from each other and {taken}; got {extras}."
            )
        others = tuple(key for key in self.done_keys if key != "_episode")
        self.done_keys = others if done_key else (*others, "_episode")
        self.log = (
            None if log_dir is None else EpisodeLog(log_dir, repr(env), self._return_space, extras)
        )

    @staticmethod
    def stats(state: State) -> dict[str, PyTree]:
        """Return `count`, `mean_return`, `mean_length`, and any `returns` and `lengths`."""
        return read_stats(state, MonitorState, MonitorState.stats)

    def start(self, request: Request) -> ResetResult:
        inner, obs, info = self.env.start(request)
        lanes, size = self.num_envs, self.history
        if "episode" in info:
            raise ValueError(
                'Monitor writes info["episode"], and so does this env. Rename the env\'s, or leave '
                "it out of from_gym's info_keys."
            )
        history = History(self._no_returns(size), jnp.zeros(size, jnp.int32), jnp.int32(0))
        parts = sum(x.size for x in jax.tree.leaves(spaces.shapes(self._return_space)))
        state = MonitorState(
            inner,
            self._nothing_yet(inner),
            Sum.of(jnp.zeros((lanes, parts + 2))),
            history if size else None,
            jnp.zeros(lanes, bool) if self.log else None,
            jnp.zeros(lanes, bool) if self.done_key else None,
        )
        return state, obs, info

    def advance(self, state: MonitorState, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, ts = self.env.advance(state.inner, action, active)
        terms, latest = self._read(ts)
        old = state.running
        sums = {name: total.plus(terms[name]) for name, total in old.sums.items()}
        running = select(
            active, Running(count_up(old.steps), sums, latest if self.log else {}), old
        )
        state = state.replace(inner=inner, running=running)
        ended = active & ts.done
        if self.done_key:
            ended = active & self._total(ts, self.done_key, scalar=True).astype(bool)
            state = self._record(state, ended)
        report = {"episode": running.summary() | latest, "_episode": ended}
        return state, ts.replace(info=ts.info | report)

    def finish(self, state: MonitorState, done: jax.Array) -> MonitorState:
        state = state.replace(inner=self.env.finish(state.inner, done))
        if state.between_lives is None:
            return self._record(state, done)
        return state.replace(between_lives=state.between_lives | done)

    def restart(self, state: MonitorState, mask: jax.Array, request: Request) -> ResetResult:
        inner, obs, info = self.env.restart(state.inner, mask, request)
        state, dropped = state.replace(inner=inner), mask
        if state.between_lives is not None:
            if request.seed is None and not request.every_lane:
                dropped = mask & ~state.between_lives
            state = state.replace(between_lives=state.between_lives & ~mask)
        # An autoreset follows `finish`, which has already cleared what it should.
        if not request.auto:
            state = state.replace(running=select(dropped, zeros_like(state.running), state.running))
        return state, obs, info

    def close(self) -> None:
        jax.effects_barrier()
        super().close()

    def _no_returns(self, count: int) -> PyTree:
        return map_space(lambda leaf, _: jnp.zeros((count, *leaf.shape)), self._return_space)

    def _nothing_yet(self, inner: PyTree) -> Running:
        terms, latest = {"r": self._no_returns(self.num_envs)}, {}
        if self.sum_keys or self.log:
            action = spaces.shapes(self.single_action_space, self.num_envs)
            terms, latest = zeros_like(
                jax.eval_shape(
                    lambda a: self._read(
                        self.env.advance(strong(inner), a, jnp.ones(self.num_envs, bool))[1]
                    ),
                    action,
                )
            )
        sums = {name: Sum.of(term) for name, term in terms.items()}
        return Running(jnp.zeros(self.num_envs, jnp.int32), sums, latest if self.log else {})

    def _read(self, ts: TimeStep) -> tuple[Info, Info]:
        """Return what this step adds to the sums, and its `info_keys`."""
        logged = self.log is not None
        terms = {name: self._total(ts, name, logged) for name in self.sum_keys}
        if self.reward_key:
            terms["r"] = self._total(ts, self.reward_key, True)
        else:
            reward = as_reward(repr(self.env), self._return_space, ts.reward, self.num_envs)
            terms["r"] = self.lineup.without_absent(reward, ts.info)
        latest = {name: last_value(ts.info, name, logged) for name in self.info_keys}
        return terms, strong(latest)

    def _total(self, ts: TimeStep, name: str, scalar: bool) -> jax.Array:
        if not is_array(_entry(ts.info, name, scalar)):
            raise ValueError(f"Monitor can total info[{name!r}] only if it is an array.")
        if (total := step_total(self.env, ts, name)) is None:
            raise ValueError(
                f"Monitor cannot total info[{name!r}] over the steps that ActionRepeat takes, "
                "because a wrapper between them changes that entry or builds a new TimeStep. Put "
                "that wrapper under ActionRepeat, or have it change only the rest, with ts.replace."
            )
        return total

    def _record(self, state: MonitorState, ended: jax.Array) -> MonitorState:
        """Count the ended episodes whose return is finite, and clear the running sums."""

        def close(lane: tuple[Sum, Running]) -> tuple[Sum, Running]:
            totals, running = lane
            score = running.sums["r"].value
            figures = jnp.hstack(
                [1.0, *map(jnp.ravel, jax.tree.leaves(score)), running.steps.astype(float)]
            )
            return totals.plus(jnp.where(_is_finite(score), figures, 0)), zeros_like(running)

        def close_all(ended: jax.Array, lanes: Any) -> Any:
            return self.placement.lanewise(partial(update_masked, close))(ended, lanes, lanes)

        episode, lanes = state.running.summary(), (state.totals, state.running)
        totals, running = self.placement.update_if_any(close_all, ended, lanes)
        state = state.replace(totals=totals, running=running)
        if old := state.history:
            figures, counted = (
                (episode["r"], episode["l"]),
                ended & jax.vmap(_is_finite)(episode["r"]),
            )

            def append() -> History:
                return old.appended(*self.placement.shortlist(self.history, counted, figures))

            def append_if_any() -> History:
                return jax.lax.cond(counted.any(), append, lambda: old)

            # An accelerator would stand still while the host read the condition.
            history = jax.lax.platform_dependent(cpu=append_if_any, default=append)
            state = state.replace(history=history)
        if self.log and not self.is_frozen:
            write = self.placement.lanewise(partial(self._write, self.log))
            state = state.replace(log_token=write(state.log_token, ended, episode))
        return state

    def _write(self, log: EpisodeLog, token: Any, ended: jax.Array, episode: Info) -> jax.Array:
        return log.append(token, self.placement.once(ended), episode)


def monitor_of(env: VecEnv) -> Monitor | None:
    """Return the outermost monitor, unless it is under `AgentsAsLanes` and so counts games."""
    own = (layer for layer in env.layers() if layer.lineup is env.lineup)
    return next((layer for layer in own if isinstance(layer, Monitor)), None)


def _is_finite(score: PyTree) -> jax.Array:
    return reduce(jnp.logical_and, (jnp.isfinite(x).all() for x in jax.tree.leaves(score)))


def last_value(info: Info, name: str, scalar: bool = False, user: str = "Monitor") -> PyTree:
    """Return an info, with NaN for real numbers in the lanes that did not report it."""
    value, reported = _entry(info, name, scalar, user), reported_lanes(info, name)
    if reported is None:
        return value

    def mark(x: jax.Array) -> jax.Array:
        is_real = jnp.issubdtype(x.dtype, jnp.floating)
        # Such a lane holds 0, unless a wrapper has filled it in.
        return jnp.where(x == 0, jnp.nan, x) if is_real else x

    return select(reported, value, jax.tree.map(mark, value))


def _entry(info: Info, name: str, scalar: bool, user: str = "Monitor") -> Any:
    if name not in info:
        raise ValueError(
            f"{user} needs info[{name!r}], but the info has {list(info) or 'nothing'}. "
            "A host env reports only what from_gym(info_keys=...) names."
        )
    if scalar and getattr(info[name], "ndim", None) != 1:
        raise ValueError(f"{user} needs info[{name!r}] to be one number a lane.")
    return info[name]
