"""Shows on a terminal that work goes on. A script's output stays clean."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


@contextmanager
def waiting(what: str, total: int | None = None) -> Iterator[Any]:
    """Yield a bar whose clock keeps running through a long compile."""
    layout = "{desc}: {elapsed}" if total is None else None
    with tqdm(desc=what, total=total, bar_format=layout, leave=False, disable=None) as bar:
        over = threading.Event()

        def tick() -> None:
            while not over.wait(1):
                bar.refresh()

        clock = threading.Thread(target=tick, daemon=True)
        clock.start()
        try:
            yield bar
        finally:
            over.set()
            clock.join()
