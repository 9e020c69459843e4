"""Worker processes that each run a share of the lanes, over shared memory."""

import mmap
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import IO, Any

import cloudpickle

from jaxvec.errors import HostEnvError
from jaxvec.support.memory import check_room
from jaxvec.workers import gym_api, interrupts
from jaxvec.workers.buffers import Buffers, Plan
from jaxvec.workers.handle import Handle
from jaxvec.workers.runner import Factory, Infos, LaneSpaces
from jaxvec.workers.worker import DONE, MESSAGE, SLOT_BYTES, STEP, spin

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
        self._header = workers * SLOT_BYTES
        self._memory.truncate(self._header)
        self._handles: list[Handle] = []
        # The workers that owe a reply, by file descriptor.
        self._owing: dict[int, Handle] = {}
        self._broken: str | None = None
        self._timeout = max(timeout, _MIN_START_SECONDS)
        bounds = [len(factories) * i // workers for i in range(workers + 1)]
        try:
            shares = [(a, b, _pickled("build", factories[a:b], a)) for a, b in pairwise(bounds)]
            for index, (first, end, _) in enumerate(shares):
                # Only a worker with a core to itself stays awake; the caller needs one too.
                spins = workers < cores or (workers == cores and index > 0)
                threads = max(1, cores // workers)
                lanes = range(first, end)
                self._handles.append(Handle(index, lanes, self._memory, threads, spins, timeout))
            self._exchange([(h, share[2]) for h, share in zip(self._handles, shares, strict=True)])
        except BaseException:
            self._stop()
            raise
        self._timeout = timeout

    def spaces(self) -> list[LaneSpaces]:
        return list(chain(*self._ask("spaces")))

    def time_limit(self) -> int | None:
        return gym_api.longest(self._ask("time_limit"))

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        return self._exchange([(self._handles[0], _pickled("ask_spare", factory, fn))])[0]

    def attach(self, plan: Plan) -> Buffers:
        size = self._header + plan.nbytes
        check_room("This batch's shared memory", size, "Lower num_envs.")
        self._memory.truncate(size)
        self._ask("attach", plan, self._header)
        memory = memoryview(mmap.mmap(self._memory.fileno(), 0))[self._header :]
        self._buffers = Buffers(plan, memory)
        return self._buffers

    def info_names(self) -> dict[str, bool]:
        return dict(chain(*(names.items() for names in self._ask("info_names"))))

    def settle(self) -> None:
        if self._broken:
            raise HostEnvError(f"This env can no longer be used; make a new one. {self._broken}")
        if self._owing:
            self._collect()

    def step(self, keep_infos: bool) -> Infos | None:
        return self._run_masked(_pickled("step", True) if keep_infos else None)

    def reset(self, seeds: Sequence[int] | None, options: Any, keep_infos: bool) -> Infos | None:
        return self._run_masked(_pickled("reset", seeds, options, keep_infos))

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
            self._owing.clear()
            self._memory.close()
            vars(self).pop("_buffers", None)

    def _run_masked(self, message: bytes | None) -> Infos | None:
        mask = self._buffers.mask.tobytes()
        needed = [h for h in self._handles if 1 in mask[h.lanes.start : h.lanes.stop]]
        parts = [part for part in self._exchange([(h, message) for h in needed]) if part]
        if not parts:
            return None
        stepped, started = (
            {k: v for d in side for k, v in d.items()} for side in zip(*parts, strict=True)
        )
        return stepped, started

    def _ask(self, method: str, *args: Any) -> list[Any]:
        self.settle()
        message = _pickled(method, *args)
        return self._exchange([(handle, message) for handle in self._handles])

    def _exchange(self, commands: Sequence[tuple[Handle, bytes | None]]) -> list[Any]:
        """Send each worker its message (`None` is a step), and return their results in order."""
        # The first worker may take this core at once, so it is told last.
        for handle, message in reversed(commands):
            try:
                self._send(handle, message)
            except ConnectionError:
                self._lose(handle)
        replies = self._collect()
        return [_result(replies.get(handle.fd), handle) for handle, _ in commands]

    def _collect(self) -> dict[int, bytes]:
        replies = {}
        # For each worker, the lane that it was last seen running, and since when.
        seen: dict[int, tuple[int, float]] = {}
        # The workers that share this core come first, so that no other's reply disturbs them.
        for handle in self._handles:
            if handle.fd not in self._owing:
                continue
            if handle.spins:
                spin(handle.poller)
            while not handle.poller.poll(_POLL_MILLISECONDS):
                interrupts.check()
                self._watch(seen)
            if (reply := self._receive(handle)) is not None:
                replies[handle.fd] = reply
        return replies

    def _send(self, handle: Handle, message: bytes | None) -> None:
        """A Ctrl-C is raised just after a call, so `finally` records that call without a gap."""
        if message is not None:
            self._broken = "It was interrupted while it sent a command."
        try:
            os.write(handle.fd, STEP if message is None else MESSAGE)
        finally:
            self._owing[handle.fd] = handle
        if message is not None:
            handle.connection.send_bytes(message)
            self._broken = None

    def _receive(self, handle: Handle) -> bytes | None:
        kind = bytearray(1)
        try:
            try:
                os.readv(handle.fd, [kind])
            finally:
                del self._owing[handle.fd]
                self._broken = None if kind == DONE else "It was interrupted while it read a reply."
            reply = None if kind == DONE else handle.connection.recv_bytes()
        except (ConnectionError, EOFError):
            self._lose(handle)
        self._broken = None
        return reply

    def _watch(self, seen: dict[int, tuple[int, float]]) -> None:
        now = time.monotonic()
        for fd, handle in self._owing.items():
            lane = handle.busy[0]
            if fd not in seen or seen[fd][0] != lane:
                seen[fd] = (lane, now)
            if handle.process.poll() is not None:
                self._lose(handle)
            if now - seen[fd][1] > self._timeout and not handle.poller.poll(0):
                handle.kill()
                self._fail(
                    f"The env in lane {lane} gave no answer within {self._timeout:g} seconds. "
                    "If it is only slow, raise timeout=."
                )

    def _lose(self, handle: Handle) -> None:
        handle.kill(grace=1)
        code = handle.process.returncode
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        self._fail(
            f"The worker of lanes {handle.lanes[0]} to {handle.lanes[-1]} died with {cause}; "
            f"it last ran lane {handle.busy[0]}."
        )

    def _fail(self, message: str) -> None:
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
