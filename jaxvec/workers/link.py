"""The host's side of the bridge: checks each call's turn, and moves arrays in and out."""

import os
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxvec.errors import ClosedError, HostEnvError, StaleStateError
from jaxvec.support.layout import bound_restorer, leaves, map_space, range_check
from jaxvec.support.memory import copy_each
from jaxvec.workers import interrupts
from jaxvec.workers.buffers import Buffers, Plan
from jaxvec.workers.info_names import InfoNames
from jaxvec.workers.runner import NO_LANE_CONTROL, Infos, Runner

_STALE = (
    "This state is stale: a host env has one real state, and it has been stepped or reset since "
    "(or the state is another env's). Use the state that the latest call returned, or reset(). "
    "After send(), the next call must be one recv() of its result. "
    "Inside one compiled function, reset an env that is already in use with `state=`. "
    "Under jax_debug_nans, a NaN also causes this, because JAX then runs the function again."
)
_FORKED = (
    "This env belongs to the process that made it, and cannot be used after a fork. "
    'Make one in this process, and start processes with multiprocessing\'s "spawn" method.'
)
# On a CPU, to copy more bytes than this at every step costs more than a call at each end.
_MOST_CARRIED = 2**16
_pid = os.getpid()


def _note_fork() -> None:
    global _pid
    _pid = os.getpid()


# Asking the system at each step would cost a microsecond.
if os.name == "posix":
    os.register_at_fork(after_in_child=_note_fork)


class Link:
    def __init__(self, runner: Runner, plan: Plan) -> None:
        self.runner, self.plan, lanes = runner, plan, plan.num_envs
        self._owner = _pid
        self._finalizer = weakref.finalize(self, _close, runner, self._owner)
        # The error that a callback last raised, which JAX hands on only as text.
        self.failure: BaseException | None = None
        # Set this to `({}, {})` to collect the envs' whole infos there.
        self.infos: Infos | None = None
        # Set this to have some seeds stand for ones that are too large for JAX.
        self.wide_seeds: dict[int, int] = {}
        # The call that ends a step which was sent, and the turn that it was sent at.
        self._pending: Callable[[], Infos | None] | None = None
        self._sent_from = b""
        # For each lane, its latest seed and how many keys have been drawn since.
        self._entropy = np.random.default_rng().integers(2**32, size=(lanes, 2), dtype=np.uint32)

        interrupts.watch()
        self._lock = threading.RLock()
        # A random start tells this env's states from any other's. Each lane holds a copy.
        self._first_turn = self._number = 1 + secrets.randbits(63)
        self._turns = np.full((lanes, 1), self._first_turn, np.uint64)
        self.turn = self._turns.view(np.uint32)
        self._check_range = range_check(plan.action_space)
        space = plan.action_space
        restorers = map_space(lambda leaf, _: bound_restorer(leaf, plan.narrow(leaf.dtype)), space)
        self._restorers = [(i, fn) for i, fn in enumerate(leaves(space, restorers)) if fn]
        self._info_names = InfoNames(runner, plan.info_spaces)
        self._bind(runner.attach(plan))

    @property
    def step_results(self) -> list[np.ndarray]:
        return self._outcome + self.buffers.after_step.arrays + self._carried

    def send(
        self, turn: np.ndarray, active: np.ndarray, waiting: np.ndarray, *action: np.ndarray
    ) -> list[np.ndarray]:
        """Begin the step that the next call of `step` will end."""
        self._check_turn(turn)
        # A wrapper may take several steps, of which only the first can begin now.
        if self._pending is None:
            self._lay_out(active, waiting, action)
            self._pending = self.runner.begin_step(self.infos is not None)
            self._sent_from = turn.tobytes()
        return [self.turn]

    def step(
        self, turn: np.ndarray, active: np.ndarray, waiting: np.ndarray, *action: np.ndarray
    ) -> list[np.ndarray]:
        self._check_turn(turn)
        if end := self._pending:
            self._pending = None
            self._use_turn()
            self._keep(end())
        else:
            self._lay_out(active, waiting, action)
            self._keep(self.runner.step(self.infos is not None))
        if self._info_names.unseen:
            ended = self.buffers.terminated | self.buffers.truncated
            self._info_names.check(int((active & ended).sum()))
        return self.step_results

    def step_and_renew(
        self, turn: np.ndarray, active: np.ndarray, waiting: np.ndarray, due: Any, *action: Any
    ) -> list[np.ndarray]:
        """In next-step mode, also reset the envs that ended their own episodes at the last step."""
        results, buffers = self.step(turn, active, waiting, *action), self.buffers
        if 1 in due.tobytes():
            own_ends = buffers.terminated | buffers.truncated
            self._start_episodes(due & own_ends & ~active & ~buffers.waiting, None, None)
        return results

    def autoreset(
        self, turn: np.ndarray, mask: np.ndarray, waiting: np.ndarray
    ) -> list[np.ndarray]:
        """Reset the lanes whose episodes a wrapper ended, and return all the new starts."""
        self._check_turn(turn)
        self._use_turn()
        if 1 not in (mask := mask & ~waiting).tobytes():
            return self.reset_results
        if not self.runner.controls_lanes:
            raise HostEnvError(NO_LANE_CONTROL)
        if self._info_names.unseen:
            own_ends = self.buffers.terminated | self.buffers.truncated
            self._info_names.check(int((mask & ~own_ends).sum()))
        return self._start_episodes(mask, None, None)

    def reset(
        self,
        turn: np.ndarray | None,
        mask: np.ndarray,
        seeds: np.ndarray | None,
        options: Any,
        every_lane: bool,
    ) -> list[np.ndarray]:
        # A reset of every lane takes another env's state too, for its statistics.
        if turn is not None and (not every_lane or self._is_spent(turn)):
            self._check_turn(turn)
        self._use_turn()
        self._await_pending()
        self._pending = None
        self.runner.settle()
        if seeds is not None:
            self._entropy[mask] = np.stack([seeds, np.zeros_like(seeds)], 1)[mask]
        ints = None if seeds is None else [self.wide_seeds.get(x, x) for x in seeds.tolist()]
        return self._start_episodes(mask, ints, options)

    def reach(self, method: str, args: Sequence[Any]) -> Any:
        self._await_pending()
        return getattr(self.runner, method)(*args)

    def _await_pending(self) -> None:
        """Let a step that was sent come to its end, and keep its outcome for `step`."""
        if end := self._pending:
            outcome: Future[Infos | None] = Future()
            try:
                outcome.set_result(end())
            except HostEnvError as error:
                outcome.set_exception(error)
            self._pending = outcome.result

    def draw_keys(self) -> list[np.ndarray]:
        self._entropy[:, 1] += 1
        return [self._entropy]

    def serve(self, method: Callable[..., Any], *args: Any) -> Any:
        """Run one call, alone and only while the env is open."""
        self.check_owner()
        with self._lock:
            try:
                if not self._finalizer.alive:
                    raise ClosedError("This env is closed. Make a new one with jv.from_gym.")
                interrupts.check()
                return method(self, *args)
            except BaseException as error:
                self.failure = error
                raise

    def check_owner(self) -> None:
        if _pid != self._owner:
            raise HostEnvError(_FORKED)

    def shut(self) -> None:
        if _pid != self._owner:
            return
        with self._lock:
            # Let go of the shared memory, and keep only its shapes.
            self._bind(Buffers(self.plan, None))
            self._finalizer()

    def _bind(self, buffers: Buffers) -> None:
        self.buffers = buffers
        self._actions = leaves(self.plan.action_space, buffers.action)
        self._outcome = [self.turn, buffers.waiting, buffers.terminated, buffers.truncated]
        self._outcome += leaves(self.plan.reward_space, buffers.reward)
        starts = buffers.after_reset.arrays
        is_small = sum(x.nbytes for x in starts) <= _MOST_CARRIED
        self.carries_starts = is_small or self.plan.spares_calls
        self._carried = starts if self.carries_starts else []
        self.reset_results = [self.turn, *starts]

    def _lay_out(self, active: np.ndarray, waiting: np.ndarray, action: Sequence[Any]) -> None:
        """Use up the turn, and fill the buffers for a step."""
        self._check_range(action, active)
        self._use_turn()
        self.runner.settle()
        if 1 in waiting.tobytes() and self.plan.resets_at_once and (waiting & active).any():
            raise HostEnvError(
                "A wrapper cleared `terminated` or `truncated`; it may only set them."
            )
        self.buffers.mask[...], self.buffers.waiting[...] = active, waiting
        copy_each(self._actions, action)
        for index, restore in self._restorers:
            restore(self._actions[index])

    def _start_episodes(
        self, mask: np.ndarray, seeds: Sequence[int] | None, options: Any
    ) -> list[np.ndarray]:
        if 1 in mask.tobytes():
            self.buffers.mask[...] = mask
            self._keep(self.runner.reset(seeds, options, self.infos is not None))
        return self.reset_results

    def _is_spent(self, turn: np.ndarray) -> bool:
        """Say whether this env gave `turn` out, unless a pending step, to be dropped, took it."""
        if self._pending and turn.tobytes() == self._sent_from:
            return False
        number = np.frombuffer(turn.tobytes(), np.uint64)[0]
        return bool(self._first_turn <= number <= self._number)

    def _use_turn(self) -> None:
        self._number += 1
        self._turns.fill(self._number)

    def _check_turn(self, turn: np.ndarray) -> None:
        if turn.tobytes() != self.turn.tobytes():
            raise StaleStateError(_STALE)

    def _keep(self, infos: Infos | None) -> None:
        if infos and self.infos:
            for kept, new in zip(self.infos, infos, strict=True):
                kept.update(new)


def _close(runner: Runner, owner: int) -> None:
    # A forked child must leave its parent's envs alone.
    if _pid == owner:
        runner.close()
