"""Refuses what cannot fit in memory: the operating system would kill the process instead."""

from collections.abc import Sequence

import numpy as np
import psutil


def check_room(what: str, size: int, remedy: str) -> None:
    if size > (installed := psutil.virtual_memory().total):
        raise MemoryError(
            f"{what} needs {size:,} bytes, and this machine has {installed:,}. {remedy}"
        )


def copy_each(targets: Sequence[np.ndarray], sources: Sequence[np.ndarray]) -> None:
    for index, target in enumerate(targets):
        target[...] = sources[index]
