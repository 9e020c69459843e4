"""The shared memory in which a pool posts each order, and its workers say that they have done it.

One write reaches all the workers, however many they are. A side that waits watches the memory for
a moment, and then sleeps until the other rings a bell, which is a pipe.
"""

import math
import mmap
import os
import select
import threading
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from jaxvec.workers.cores import Home

# The orders. After MESSAGE, each worker reads a pickle from its socket.
STEP, STEP_WITH_INFOS, MESSAGE = range(3)
# Where a worker is with an order. After REPLIED, the pool reads a pickle from its socket.
BUSY, DONE, REPLIED = b"\0", b"\1", b"\2"

# Waking a sleeping core takes longer than a light env's step, so a side stays awake this long.
SPIN_SECONDS = 0.001
# A pool that shares a core with a worker slows it by staying awake. That pays only for short steps.
_SHORT_SECONDS = 0.0005
# Among other programs, one that stays awake has to wait its turn, while one that wakes goes first.
# So once it has often noticed something this late, it goes straight to sleep for a while.
_LATE_SECONDS, _SHY_SECONDS = 0.001, 0.1
# A late notice adds this many doubts, and a timely one clears one. Alone, it is only a hiccup.
_LATE_DOUBTS, _MOST_DOUBTS = 8, 20

_LINE, _ASLEEP = 64, b"\1"
# The numbers in the first line.
_ROUND, _ORDER, _POSTED_AT, _DONE_AT, _POOL_SLEEPS = range(5)


class Bells(NamedTuple):
    """One end of each pipe. The workers' two take turns, as nobody reads one while it rings."""

    even: int
    odd: int
    pool: int


def size_for(workers: int) -> int:
    """Return the bytes for the first line, a line for each worker, and two bytes for each."""
    return _LINE * (1 + workers + math.ceil(2 * workers / _LINE))


def progress_of(memory_fd: int, index: int) -> memoryview:
    """Return a worker's own line: the lane that it runs, and how far it is with closing."""
    return memoryview(mmap.mmap(memory_fd, _LINE * (2 + index)))[-_LINE:].cast("q")


class _Side:
    def __init__(self, memory_fd: int, workers: int, spins: bool) -> None:
        self._memory = mmap.mmap(memory_fd, size_for(workers))
        self._numbers = memoryview(self._memory)[:_LINE].cast("d")
        # Here is each worker's state, and after those whether each is asleep.
        self._first = _LINE * (1 + workers)
        self._end = self._first + workers
        self._shy_until = 0.0 if spins else math.inf
        self._doubts = 0
        self._lock = threading.Lock()

    def all_are_done(self) -> bool:
        return self._memory.find(BUSY, self._first, self._end) < 0

    def _fence(self) -> None:
        """Keep the processor from moving a read or a write across this point."""
        lock = self._lock
        lock.acquire(False)
        # A release followed by an acquire has that effect.
        lock.release()
        lock.acquire(False)

    def _spin(self, is_ready: Callable[[], bool], stamp: int) -> bool:
        started = now = perf_counter()
        if started < self._shy_until:
            return False
        if is_ready():
            return True
        while now - started < SPIN_SECONDS:
            os.sched_yield()
            now = perf_counter()
            if is_ready():
                if now - self._numbers[stamp] > _LATE_SECONDS:
                    self._doubts = min(self._doubts, _MOST_DOUBTS) + _LATE_DOUBTS
                    self._shy_until = now + _SHY_SECONDS * (self._doubts > _MOST_DOUBTS)
                elif self._doubts:
                    self._doubts -= 1
                return True
        return False


class PoolSide(_Side):
    def __init__(self, memory_fd: int, workers: int, cores: int) -> None:
        super().__init__(memory_fd, workers, spins=workers <= cores)
        self._longest_awake = math.inf if workers < cores else _SHORT_SECONDS
        self._stays_awake = False
        self._all_busy, self._has_rung = BUSY * workers, False
        self.forget_replies()
        self._readers, self._writers = map(
            Bells._make, zip(*(os.pipe() for _ in range(3)), strict=True)
        )
        for fd in self._readers:
            os.set_blocking(fd, False)
        self.workers_bells = self._readers._replace(pool=self._writers.pool)
        self._poller = select.poll()
        self._poller.register(self._readers.pool, select.POLLIN)

    def post(self, order: int) -> None:
        numbers = self._numbers
        last = int(numbers[_ROUND])
        if self._has_rung:
            _silence(self._readers[last % 2])
        self._stays_awake = numbers[_DONE_AT] - numbers[_POSTED_AT] < self._longest_awake
        numbers[_ORDER], numbers[_POSTED_AT] = order, perf_counter()
        try:
            self._memory[self._first : self._end] = self._all_busy
            self._fence()
        finally:
            # Even after a Ctrl-C, workers that are marked as busy must have an order.
            numbers[_ROUND], self._has_rung = last + 1, False
        self._fence()
        self._wake_sleepers()

    def wait(self, milliseconds: int) -> bool:
        """Say whether all the workers are done, after waiting for about this long at most."""
        if not (self._stays_awake and self._spin(self.all_are_done, _DONE_AT)):
            self._numbers[_POOL_SLEEPS] = True
            self._fence()
            self._wake_sleepers()
            if not self.all_are_done() and self._poller.poll(milliseconds):
                _silence(self._readers.pool)
            self._numbers[_POOL_SLEEPS] = False
        is_done = self.all_are_done()
        self._fence()
        return is_done

    def states(self) -> bytes:
        return self._memory[self._first : self._end]

    def forget_replies(self) -> None:
        self._memory[self._first : self._end] = DONE * len(self._all_busy)

    def close(self) -> None:
        for fd in (*self._readers, *self._writers):
            os.close(fd)

    def _wake_sleepers(self) -> None:
        if not self._has_rung and self._memory.find(_ASLEEP, self._end) >= 0:
            try:
                os.write(self._writers[int(self._numbers[_ROUND]) % 2], DONE)
            finally:
                self._has_rung = True


class WorkerSide(_Side):
    def __init__(
        self, memory_fd: int, workers: int, spins: bool, index: int, bells: Bells, socket: int
    ) -> None:
        super().__init__(memory_fd, workers, spins)
        self._own, self._bells, self._round = self._first + index, bells, 0
        self._sleeping, self._home = self._own + workers, Home(index, workers)
        self._pollers = [select.poll(), select.poll()]
        for poller, bell in zip(self._pollers, bells, strict=False):
            poller.register(bell, select.POLLIN)
            poller.register(socket, select.POLLIN)

    def next_order(self) -> int | None:
        """Wait for an order. None means that the pool has hung up."""
        if not self._spin(self._has_order, _POSTED_AT):
            self._memory[self._sleeping] = _ASLEEP[0]
            self._fence()
            if not self._has_order():
                self._pollers[1 - self._round % 2].poll()
            self._memory[self._sleeping] = 0
            if not self._has_order():
                return None
        # Also after sleeping: two workers on one core make each other late, and so both sleep.
        self._home.go_back()
        self._fence()
        self._round += 1
        return int(self._numbers[_ORDER])

    def report(self, state: bytes) -> None:
        self._numbers[_DONE_AT] = perf_counter()
        self._fence()
        self._memory[self._own] = state[0]
        self._fence()
        if self._numbers[_POOL_SLEEPS] and self.all_are_done():
            os.write(self._bells.pool, DONE)

    def _has_order(self) -> bool:
        return self._numbers[_ROUND] != self._round


def _silence(bell: int) -> None:
    try:  # noqa: SIM105 (`suppress` would add a microsecond to each step)
        os.read(bell, 4096)
    except BlockingIOError:
        pass
