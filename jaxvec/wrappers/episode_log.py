"""Appends episodes to a `monitor.csv`, in the format of OpenAI Baselines and Stable-Baselines3."""

import csv
import io
import itertools
import json
import os
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from jaxvec.compiler import host_call
from jaxvec.support.layout import is_one_number, leaves

_NO_VMAP = (
    "Monitor(log_dir=...) cannot run under vmap, where rows would be lost or mixed. "
    "Leave log_dir out: Monitor.stats gives each run's figures, and history= lists its episodes."
)


class EpisodeLog:
    def __init__(
        self, directory: str | os.PathLike[str], env_id: str, returns: Space, extras: Sequence[str]
    ) -> None:
        for name in extras:
            if not name or name.lstrip().startswith(("=", "+", "-", "@")):
                raise ValueError(
                    f"{name!r} cannot head a column of the log: a spreadsheet would take it for a "
                    "formula. Rename that info."
                )
        self.returns, self.extras = returns, extras
        self.started = time.time()
        self.path = _create(Path(directory).expanduser().resolve())
        header = json.dumps({"t_start": self.started, "env_id": env_id})
        self._write(f"#{header}\n{_as_csv([['r', 'l', 't', *part_names(returns), *extras]])}")

    def append(self, token: Any, ended: jax.Array, episode: dict[str, jax.Array]) -> jax.Array:
        """Write the ended lanes' rows from compiled code, and return the next token."""
        parts = [x.reshape(len(x), -1) for x in leaves(self.returns, episode["r"])]
        args = (token, ended, jnp.hstack(parts), *(episode[name] for name in ("l", *self.extras)))
        return host_call(self._append, [token], *args, why_not_vmap=_NO_VMAP, gated=True)[0]

    def _append(self, token: np.ndarray, ended: np.ndarray, *columns: np.ndarray) -> list[Any]:
        parts, lengths, *extras = (column[ended] for column in columns)
        shown = () if is_one_number(self.returns) else parts.T
        numbers = (parts.sum(1, np.float64).astype(parts.dtype), lengths, *shown, *extras)
        returns, lengths, *extras = (column.astype(str).tolist() for column in numbers)
        elapsed = [f"{time.time() - self.started:.6f}"] * len(returns)
        self._write(_as_csv(zip(returns, lengths, elapsed, *extras, strict=True)))
        return [token]

    def _write(self, text: str) -> None:
        """Write whole rows in one system call, or nothing."""
        data = text.encode()
        with _writing, open(self.path, "ab", buffering=0) as file:
            end = file.tell()
            if file.write(data) != len(data):
                file.truncate(end)
                raise OSError(f"There is no room to append to {self.path}.")


_writing = threading.Lock()


def part_names(space: Any, name: str = "r") -> list[str]:
    """Name a column for each number of a return that has several, as in `r.0` and `r.agent_1`."""
    if isinstance(space, Dict):
        own = ((part, f"{name}.{key}") for key, part in space.items())
        return [column for part, path in own for column in part_names(part, path) or [path]]
    return [".".join(map(str, (name, *index))) for index in np.ndindex(space.shape) if index]


def _create(directory: Path) -> Path:
    """Make a new file, whose name ends in `monitor.csv` so that SB3's `load_results` finds it."""
    directory.mkdir(parents=True, exist_ok=True)
    # Logs that were written on different machines can then be copied into one directory.
    name = f"process{jax.process_index()}.monitor.csv" if jax.process_count() > 1 else "monitor.csv"
    for number in itertools.count():
        path = directory / (f"{number}.{name}" if number else name)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    return path


def _as_csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
