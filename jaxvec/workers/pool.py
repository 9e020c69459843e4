"""Worker processes that each run a share of the lanes, over shared memory."""

import mmap
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from multiprocessing import current_process
from typing import IO, Any, NoReturn

import cloudpickle

from jaxvec.errors import HostEnvError
from jaxvec.support.memory import check_room
from jaxvec.workers import board, gym_api, interrupts
from jaxvec.workers.buffers import Buffers, Plan
from jaxvec.workers.handle import Handle, Setup
from jaxvec.workers.runner import Factory, Infos, LaneSpaces

HAS_WORKERS = os.name == "posix"

_POLL_MILLISECONDS = 100
# After one worker has failed, how long the others have to finish their calls.
_PATIENCE_SECONDS = 5.0
# Starting Python and importing a simulator is not the hang that a short `timeout` is meant for.
_MIN_START_SECONDS = 60.0


class Pool:
    controls_lanes = True

    def __init__(
        self, factories: Sequence[Factory], workers: int, cores: int, timeout: float
    ) -> None:
        self._memory = _anonymous_file()
        self._header = board.size_for(workers)
        self._memory.truncate(self._header)
        self._handles: list[Handle] = []
        self._board = board.PoolSide(self._memory.fileno(), workers, cores)
        # Whether there may be an order whose replies have not been collected.
        self._is_owed = False
        self._broken: str | None = None
        self._timeout = max(timeout, _MIN_START_SECONDS)
        bounds = [len(factories) * i // workers for i in range(workers + 1)]
        try:
            shares = [_pickled("build", factories[a:b], a) for a, b in pairwise(bounds)]
            setup = Setup(workers, cores, timeout, self._memory.fileno(), self._board.workers_bells)
            for index, (first, end) in enumerate(pairwise(bounds)):
                self._handles.append(Handle(index, range(first, end), setup))
            # As a child of `multiprocessing`'s would, a factory can then use a `Manager`'s objects.
            self._exchange([_pickled("trust", bytes(current_process().authkey))] * workers)
            self._exchange(shares)
        except BaseException:
            self._stop()
            raise
        self._timeout = timeout

    def spaces(self) -> list[LaneSpaces]:
        return list(chain(*self._ask("spaces")))

    def time_limit(self) -> int | None:
        return gym_api.longest(self._ask("time_limit"))

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        others = [_pickled("settle")] * (len(self._handles) - 1)
        return self._exchange([_pickled("ask_spare", factory, fn), *others])[0]

    def attach(self, plan: Plan) -> Buffers:
        size = self._header + plan.nbytes
        check_room("This batch's shared memory", size, "Lower num_envs.")
        self._memory.truncate(size)
        self._ask("attach", plan, self._header)
        memory = memoryview(mmap.mmap(self._memory.fileno(), 0))[self._header :]
        return Buffers(plan, memory)

    def give_objects(self, rows: Sequence[Any]) -> None:
        self._ask("give_objects", rows)

    def info_names(self) -> dict[str, bool]:
        return dict(chain(*(names.items() for names in self._ask("info_names"))))

    def settle(self) -> None:
        if self._broken:
            raise HostEnvError(f"This env can no longer be used; make a new one. {self._broken}")
        if self._is_owed:
            self._collect()

    def step(self, keep_infos: bool) -> Infos | None:
        return self.begin_step(keep_infos)()

    def begin_step(self, keep_infos: bool) -> Callable[[], Infos | None]:
        self._is_owed = True
        self._board.post(board.STEP_WITH_INFOS if keep_infos else board.STEP)
        return self._end_step

    def reset(self, seeds: Sequence[int] | None, options: Any, keep_infos: bool) -> Infos | None:
        return _joined(self._ask("reset", seeds, options, keep_infos))

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        return list(chain(*self._ask("call", name, args, kwargs, lanes)))

    def get_attr(self, name: str) -> list[Any]:
        return list(chain(*self._ask("get_attr", name)))

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        self._ask("set_attr", name, values)

    def close(self) -> None:
        if problems := self._stop(self._timeout):
            raise HostEnvError(" ".join(problems))

    def _stop(self, patience: float = _PATIENCE_SECONDS) -> list[str]:
        """Let the workers close their envs and exit, and return what went wrong."""
        handles, self._handles = self._handles, []
        try:
            for handle in handles:
                handle.hang_up()
            running, patience = handles, min(patience, self._timeout)
            while running:
                running = [h for h in running if not h.has_ended(self._timeout, patience)]
            return [handle.problem for handle in handles if handle.problem]
        finally:
            # Only a Ctrl-C leaves one running here.
            for handle in handles:
                if handle.process.returncode is None:
                    handle.kill()
            self._is_owed = False
            self._memory.close()
            if side := vars(self).pop("_board", None):
                side.close()

    def _ask(self, method: str, *args: Any) -> list[Any]:
        return self._exchange([_pickled(method, *args)] * len(self._handles))

    def _exchange(self, messages: Sequence[bytes]) -> list[Any]:
        """Send each worker its message, and return their results in order."""
        self.settle()
        self._broken, self._is_owed = "It was interrupted while it sent a command.", True
        self._board.post(board.MESSAGE)
        for handle, message in zip(self._handles, messages, strict=True):
            try:
                handle.connection.send_bytes(message)
            except ConnectionError:
                self._lose(handle)
        self._broken = None
        return list(map(_result, self._collect() or [None] * len(messages), self._handles))

    def _end_step(self) -> Infos | None:
        replies = self._collect()
        return _joined(map(_result, replies, self._handles)) if replies else None

    def _collect(self) -> list[bytes | None]:
        """Wait for the workers. Return their replies, unless none has any."""
        # For each worker, the lane that it was last seen running, and since when.
        seen: dict[Handle, tuple[int, float]] = {}
        while not self._board.wait(_POLL_MILLISECONDS):
            interrupts.check()
            self._watch(seen)
        states = self._board.states()
        if board.REPLIED not in states:
            self._is_owed = False
            return []
        self._broken = "It was interrupted while it read a reply."
        replies = list(map(self._receive, self._handles, states))
        self._board.forget_replies()
        self._broken, self._is_owed = None, False
        return replies

    def _receive(self, handle: Handle, state: int) -> bytes | None:
        try:
            return handle.connection.recv_bytes() if state in board.REPLIED else None
        except (ConnectionError, EOFError):
            self._lose(handle)

    def _watch(self, seen: dict[Handle, tuple[int, float]]) -> None:
        now = time.monotonic()
        for handle, state in zip(self._handles, self._board.states(), strict=True):
            lane = handle.busy[0]
            if handle not in seen or seen[handle][0] != lane:
                seen[handle] = (lane, now)
            if handle.process.poll() is not None:
                self._lose(handle)
            if state in board.BUSY and now - seen[handle][1] > self._timeout:
                handle.kill()
                self._fail(
                    f"The env in lane {lane} gave no answer within {self._timeout:g} seconds. "
                    "If it is only slow, raise timeout=."
                )

    def _lose(self, handle: Handle) -> NoReturn:
        handle.kill(grace=1)
        code = handle.process.returncode
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        self._fail(
            f"The worker of lanes {handle.lanes[0]} to {handle.lanes[-1]} died with {cause}; "
            f"it last ran lane {handle.busy[0]}."
        )

    def _fail(self, message: str) -> NoReturn:
        self._broken = message
        self._stop()
        raise HostEnvError(message)


def _pickled(method: str, *args: Any) -> bytes:
    try:
        return cloudpickle.dumps((method, args))
    except Exception as error:
        what = "factory" if method == "build" else f"arguments of {method}"
        raise TypeError(
            f"The {what} cannot be pickled for a worker: {error}. workers=0 needs no pickling."
        ) from error


def _joined(parts: Iterable[Infos | None]) -> Infos:
    infos: Infos = {}, {}
    for stepped, started in filter(None, parts):
        infos[0].update(stepped)
        infos[1].update(started)
    return infos


def _result(reply: bytes | None, handle: Handle) -> Any:
    if reply is None:
        return None
    try:
        succeeded, result = pickle.loads(reply)
    except Exception as error:
        raise HostEnvError(
            f"The result from lane {handle.busy[0]} cannot be unpickled: {error!r}"
        ) from error
    if not succeeded:
        raise result
    return result


def _anonymous_file() -> IO[bytes]:
    """Return a file with no name, which cannot be left behind and is not limited by /dev/shm."""
    # Even on Linux, some builds of Python lack this, such as conda-forge's.
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("jaxvec"), "r+b")
    return tempfile.TemporaryFile()
