"""Keeps Python's record of a thread of XLA's from one callback to the next.

Python would make it and free it at each call. That maps and unmaps the thread's stack of frames,
which takes longer than the rest of a light host step.
"""

import ctypes
import threading

_kept = threading.local()


def keep_thread_state() -> None:
    if not hasattr(_kept, "is_kept"):
        # The record lives until each of these calls has had its release.
        ctypes.pythonapi.PyGILState_Ensure()
        _kept.is_kept = True
