"""A worker process: runs a `Group` on the pool's commands. Its arguments are file descriptors."""

import mmap
import os
import pickle
import signal
import sys
import threading
import time
from multiprocessing import current_process
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from jaxvec.errors import HostEnvError
from jaxvec.workers import board
from jaxvec.workers.group import Group
from jaxvec.workers.leftovers import MARK, end_leftovers, take_mark

# How far a worker is with closing its envs.
OPEN, CLOSING, CLOSED, CLOSE_FAILED = range(4)

ORPHAN_SECONDS = 1.0
# How long a worker that has closed its envs may take to exit.
EXIT_SECONDS = 3.0


class Worker:
    def __init__(self, connection: Connection, memory_fd: int, index: int) -> None:
        self.connection, self.memory_fd = connection, memory_fd
        self.busy = board.progress_of(memory_fd, index)
        self.group = Group([])

    def serve(self, side: board.WorkerSide) -> None:
        while (order := side.next_order()) is not None:
            reply = self._answer(order)
            side.report(board.DONE if reply is None else board.REPLIED)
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

    def _answer(self, order: int) -> bytes | None:
        request = self.connection.recv_bytes() if order == board.MESSAGE else None
        try:
            if request is None:
                result = self.group.step(order == board.STEP_WITH_INFOS)
            else:
                result = self._run(*pickle.loads(request))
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
        if method == "trust":
            (current_process().authkey,) = args
        elif method == "build":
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
    index, workers, parent, spins, *fds = map(int, sys.argv[1:-1])
    connection_fd, memory_fd, *bells = fds
    timeout = float(sys.argv[-1])
    del sys.argv[1:]
    take_mark()
    # The terminal would stop a job in the background that touches it.
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    # A process that an env starts must not hold the connection open after this one dies.
    for fd in fds:
        os.set_inheritable(fd, False)
    side = board.WorkerSide(
        memory_fd, workers, bool(spins), index, board.Bells(*bells), connection_fd
    )
    worker = Worker(Connection(connection_fd), memory_fd, index)
    threading.Thread(
        target=_exit_when_orphaned, args=(parent, worker, timeout), daemon=True
    ).start()
    try:
        worker.serve(side)
    except (ConnectionError, EOFError):
        pass  # The pool has closed.
    finally:
        worker.close()
