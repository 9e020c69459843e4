"""A worker process: runs a `Group` on the pool's commands. Its arguments are file descriptors."""

import mmap
import os
import pickle
import select
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from jaxvec.errors import HostEnvError
from jaxvec.workers.group import Group
from jaxvec.workers.leftovers import MARK, end_leftovers

# Each command and each reply is one byte, and MESSAGE is followed by a pickle.
STEP, DONE, MESSAGE = b"s", b"d", b"m"

# The shared memory starts with one cache line a worker, which holds the lane that it is running,
# and then how far it is with closing its envs.
SLOT_BYTES = 64
OPEN, CLOSING, CLOSED, CLOSE_FAILED = range(4)

# Waking a sleeping core takes longer than a light env's step, so stay awake this long for the next.
SPIN_SECONDS = 0.001
ORPHAN_SECONDS = 1.0
# How long a worker that has closed its envs may take to exit.
EXIT_SECONDS = 3.0


def spin(poller: Any) -> None:
    """Wait a moment for input without sleeping."""
    sleep_at = time.perf_counter() + SPIN_SECONDS
    while not poller.poll(0) and time.perf_counter() < sleep_at:
        os.sched_yield()


class Worker:
    def __init__(self, connection: Connection, memory_fd: int, index: int) -> None:
        self.connection, self.memory_fd = connection, memory_fd
        self.busy = memoryview(mmap.mmap(memory_fd, 0))[index * SLOT_BYTES :].cast("q")
        self.group = Group([])

    def serve(self, spins: bool) -> None:
        fd = self.connection.fileno()
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        while True:
            if spins:
                spin(poller)
            if not (command := os.read(fd, 1)):
                return
            reply = self._answer(command)
            os.write(fd, DONE if reply is None else MESSAGE)
            if reply is not None:
                self.connection.send_bytes(reply)

    def close(self) -> None:
        self.busy[1] = CLOSING
        try:
            self.group.close()
        except HostEnvError:
            self.busy[1] = CLOSE_FAILED
            raise
        self.busy[1] = CLOSED

    def _answer(self, command: bytes) -> bytes | None:
        request = None if command == STEP else self.connection.recv_bytes()
        try:
            result = (
                self.group.step(False) if request is None else self._run(*pickle.loads(request))
            )
        except (HostEnvError, TypeError) as error:
            return pickle.dumps(
                (False, error if type(error) is HostEnvError else TypeError(str(error)))
            )
        except Exception as error:
            return self._refuse("could not read its command", error)
        try:
            return None if result is None else cloudpickle.dumps((True, result))
        except Exception as error:
            return self._refuse("could not pickle its result (workers=0 needs no pickling)", error)

    def _refuse(self, problem: str, error: Exception) -> bytes:
        message = f"The worker of lane {self.busy[0]} {problem}: {error!r}"
        return pickle.dumps((False, HostEnvError(message)))

    def _run(self, method: str, args: tuple[Any, ...]) -> Any:
        if method == "build":
            factories, first = args
            self.group = Group(factories, first, self.busy)
        elif method == "attach":
            plan, offset = args
            self.group.attach(plan, memoryview(mmap.mmap(self.memory_fd, 0))[offset:])
        else:
            return getattr(self.group, method)(*args)
        return None


def _exit_when_orphaned(parent: int, worker: Worker, timeout: float) -> None:
    """End a worker that is stuck in an env, and so cannot see that its parent has gone."""
    while os.getppid() == parent:
        time.sleep(ORPHAN_SECONDS)
    deadline = time.monotonic() + timeout * len(worker.group.lanes)
    time.sleep(ORPHAN_SECONDS)
    while worker.busy[1] == CLOSING and time.monotonic() < deadline:
        time.sleep(ORPHAN_SECONDS)
    if worker.busy[1] == CLOSED:
        time.sleep(EXIT_SECONDS)
    else:
        end_leftovers(os.getpid(), os.environ[MARK])
    os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    connection_fd, memory_fd, index, parent, spins = map(int, sys.argv[1:-1])
    timeout = float(sys.argv[-1])
    del sys.argv[1:]
    # A process that an env starts must not hold the connection open after this one dies.
    os.set_inheritable(connection_fd, False)
    os.set_inheritable(memory_fd, False)
    worker = Worker(Connection(connection_fd), memory_fd, index)
    threading.Thread(
        target=_exit_when_orphaned, args=(parent, worker, timeout), daemon=True
    ).start()
    try:
        worker.serve(bool(spins))
    except (ConnectionError, EOFError):
        pass  # The pool has closed.
    finally:
        worker.close()
