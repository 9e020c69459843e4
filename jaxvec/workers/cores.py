"""Keeps each worker on a core of its own, when there is one for each."""

import math
import os
from contextlib import suppress
from time import perf_counter

_CHECK_SECONDS = 0.01


class Home:
    """With the caller, one more thread is awake than there are cores, so two of them share one.

    Linux is as content if those are two workers, which doubles the step. A worker that was pinned
    would pass that on to the programs that its envs start. So it only goes home now and then.
    """

    def __init__(self, index: int, workers: int) -> None:
        self._index, self._workers = index, workers
        self._next_check = 0.0 if hasattr(os, "sched_setaffinity") else math.inf

    def go_back(self) -> None:
        if (now := perf_counter()) < self._next_check:
            return
        self._next_check, allowed = now + _CHECK_SECONDS, os.sched_getaffinity(0)
        if len(allowed) == self._workers:
            with suppress(OSError):
                os.sched_setaffinity(0, [sorted(allowed)[self._index]])
                os.sched_setaffinity(0, allowed)
