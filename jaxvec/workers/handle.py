"""Starts one worker process, and sees it to its end."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from jaxvec.workers import board
from jaxvec.workers.leftovers import MARK, end_leftovers, has_spare_limit, new_mark
from jaxvec.workers.worker import CLOSE_FAILED, CLOSED, CLOSING, EXIT_SECONDS, OPEN

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_PROGRAM = "from jaxvec.workers.worker import main; main()"
_POLL_SECONDS = 0.1


class Setup(NamedTuple):
    """What all the workers of a pool are started with."""

    workers: int
    cores: int
    timeout: float
    memory_fd: int
    bells: board.Bells


class Handle:
    """The pool's end of one worker."""

    def __init__(self, index: int, lanes: range, setup: Setup) -> None:
        self.lanes = lanes
        # What went wrong as it closed. How far it was last seen to be, and since when.
        self.problem = ""
        self._progress: tuple[int, ...] = ()
        self._since = 0.0
        self.busy = board.progress_of(setup.memory_fd, index)
        self.busy[0] = lanes.start
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        threads, spins = max(1, setup.cores // setup.workers), setup.workers <= setup.cores
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(threads))
        environment[MARK] = self._mark = new_mark()
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        fds = (theirs.fileno(), setup.memory_fd, *setup.bells)
        numbers = (index, setup.workers, os.getpid(), int(spins), *fds, setup.timeout)
        # Either way it does not get the terminal's Ctrl-C. A session also marks its programs, but
        # Linux may schedule each session as a group, and a core then changes hands slowly.
        apart: Any = {"process_group": 0} if has_spare_limit() else {"start_new_session": True}
        with theirs:
            # A fresh interpreter neither forks JAX's threads nor runs the user's script again.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *map(str, numbers)],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
                **apart,
            )

    def hang_up(self) -> None:
        """Tell the worker to close its envs and exit."""
        # Unlike closing, this also ends the copies that forked children hold.
        with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as end:
            end.shutdown(socket.SHUT_RDWR)
        self.connection.close()

    def has_ended(self, timeout: float, patience: float) -> bool:
        """Wait a moment for the exit, and kill a worker that has been stuck for too long.

        Each env has `timeout` seconds to close, and a call that is still running has `patience`.
        """
        if not self._exits_within(_POLL_SECONDS):
            lane, phase = progress = tuple(self.busy[:2])
            if progress != self._progress:
                self._progress, self._since = progress, time.monotonic()
            limit = {OPEN: patience, CLOSING: timeout}.get(phase, EXIT_SECONDS)
            if time.monotonic() - self._since <= limit:
                return False
            if phase in (OPEN, CLOSING):
                self.problem = (
                    f"The env in lane {lane} did not close within {limit:g} seconds, so its worker "
                    "was killed. If it is only slow, raise timeout=."
                )
        self.kill()
        if self.busy[1] in (CLOSING, CLOSE_FAILED) and not self.problem:
            self.problem = (
                f"An env of lanes {self.lanes[0]} to {self.lanes[-1]} failed in close(). Its "
                "worker wrote the error to stderr."
            )
        return True

    def kill(self, grace: float = 0) -> None:
        """End the worker, and the programs that its envs have had no chance to end."""
        if not self._exits_within(grace):
            self.process.kill()
            self.process.wait()
        if self._mark and self.busy[1] != CLOSED:
            end_leftovers(self.process.pid, self._mark)
            self._mark = ""

    def _exits_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None
