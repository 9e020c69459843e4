"""Refuses the uses of an export that other libraries' code would make wrong, or make hang."""

import inspect
import os
import traceback
from contextlib import suppress
from pathlib import Path

import gymnasium
from gymnasium.wrappers.vector import RecordEpisodeStatistics

_COUNTS_SAME_STEP = tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4)
_was_running = _is_forked = False


def check_same_step_callers() -> None:
    """An env cannot see its wrappers, but in a reset they are the callers."""
    callers = (
        frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    if not _COUNTS_SAME_STEP and any(isinstance(x, RecordEpisodeStatistics) for x in callers):
        raise TypeError(
            "Before Gymnasium 1.4, its vector RecordEpisodeStatistics misses each episode's first "
            'step in same-step mode. Make the env with autoreset="next_step", or use jv.Monitor.'
        )


def check_not_forked() -> None:
    if _is_forked:
        raise RuntimeError(
            "JAX had run before this process was forked, so it would hang here. Use "
            "gymnasium.make_vec's default mode, which is also far quicker, or start processes "
            'with "spawn", as in vector_kwargs={"context": "spawn"}.'
        )


def _before_fork() -> None:
    """JAX has no public way to ask whether it has started. Linux lists its threads by name."""
    global _was_running
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            _was_running |= "XLA" in name.read_text()


def _in_child() -> None:
    global _is_forked
    _is_forked = _was_running


if os.name == "posix":
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
