"""Marks the programs that a worker's envs start, and ends them once the worker is dead."""

import os
import secrets
from contextlib import suppress

import psutil

# A worker's programs inherit this variable, unless they are given others.
MARK = "JAXVEC_WORKER"

# They always inherit its limits, and Linux no longer uses this one. So it can hold the mark too.
_SPARE_LIMIT = getattr(psutil, "RLIMIT_LOCKS", None)
_NO_LIMIT = -1
_GRACE_SECONDS = 1.0


def new_mark() -> str:
    return str(2**62 + secrets.randbits(62))


def has_spare_limit() -> bool:
    return _SPARE_LIMIT is not None and psutil.Process().rlimit(_SPARE_LIMIT)[1] == _NO_LIMIT


def take_mark() -> None:
    """Mark this process in a way that its programs cannot drop by accident."""
    if has_spare_limit():
        psutil.Process().rlimit(_SPARE_LIMIT, (int(os.environ[MARK]), _NO_LIMIT))


def end_leftovers(worker: int, mark: str) -> None:
    """Ask the processes with a worker's mark, or of its session, to end. Kill those that do not."""
    found = []
    for process in psutil.process_iter():
        # A process may be another user's, or may have just ended.
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and _is_left_by(process, worker, mark):
                process.terminate()
                found.append(process)
    for process in psutil.wait_procs(found, _GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()


def _is_left_by(process: psutil.Process, worker: int, mark: str) -> bool:
    if _SPARE_LIMIT is not None and process.rlimit(_SPARE_LIMIT)[0] == int(mark):
        return True
    return os.getsid(process.pid) == worker or process.environ().get(MARK) == mark
