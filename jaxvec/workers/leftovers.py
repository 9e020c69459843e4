"""Ends the programs that a dead worker's envs had started."""

import os
from contextlib import suppress

import psutil

# A worker's programs inherit this variable, which finds those that left its session.
MARK = "JAXVEC_WORKER"

_GRACE_SECONDS = 1.0


def end_leftovers(session: int, mark: str) -> None:
    """Ask the processes of a worker's session, or with its mark, to end. Kill those that do not."""
    found = []
    for process in psutil.process_iter():
        # A process may be another user's, or may have just ended.
        with suppress(psutil.Error, OSError):
            is_workers = os.getsid(process.pid) == session or process.environ().get(MARK) == mark
            if is_workers and process.pid != os.getpid():
                process.terminate()
                found.append(process)
    for process in psutil.wait_procs(found, _GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()
