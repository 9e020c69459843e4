"""Lays infos out as Gymnasium's vector envs do, or as one dict a lane."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec.core import Info


class Report(NamedTuple):
    """The infos of the lanes that stepped, or of those that were reset."""

    # What JAX computed, as NumPy arrays with a lane axis. It means something only in `lanes`.
    arrays: Info
    lanes: Any
    # The whole info of each host env, by lane.
    whole: Mapping[int, Info]

    def only(self, lanes: np.ndarray) -> "Report":
        whole = {lane: info for lane, info in self.whole.items() if lanes[lane]}
        return Report(self.arrays, self.lanes & lanes if self.arrays else None, whole)


NOTHING = Report({}, None, {})


def set_apart(infos: dict[int, Info], taken: frozenset[str]) -> dict[int, Info]:
    """Rename the entries of host envs' infos whose names a wrapper or an export also writes."""
    if all(map(taken.isdisjoint, infos.values())):
        return infos
    return {lane: renamed(info, taken) for lane, info in infos.items()}


def renamed(info: Info, taken: frozenset[str]) -> Info:
    """Put `env_` before each name that is taken, and keep its mask with it."""
    if taken.isdisjoint(info):
        return info

    def rename(name: Any) -> Any:
        if (
            isinstance(name, str)
            and name.startswith("_")
            and name[1:] in taken
            and name[1:] in info
        ):
            return f"_{rename(name[1:])}"
        if name in taken:
            while name in taken or name in info:
                name = f"env_{name}"
        return name

    return {rename(name): value for name, value in info.items()}


def columns_of(infos: Mapping[int, Info], count: int) -> Info:
    """Stack host envs' infos as Gymnasium does, but in a dtype that holds every lane's value."""
    by_name: dict[Any, dict[int, Any]] = {}
    for lane, info in infos.items():
        for name, value in info.items():
            by_name.setdefault(name, {})[lane] = value
    columns: Info = {}
    for name, values in renamed(by_name, frozenset(f"_{name}" for name in by_name)).items():
        columns[name], columns[f"_{name}"] = _column(values, count), np.zeros(count, bool)
        columns[f"_{name}"][list(values)] = True
    return columns


def _column(values: dict[int, Any], count: int) -> Any:
    kinds = set(map(type, values.values()))
    if all(issubclass(kind, dict) for kind in kinds):
        return columns_of(values, count)
    are_numbers = all(kind in (int, float, bool) or issubclass(kind, np.number) for kind in kinds)
    if are_numbers or (kinds == {np.ndarray} and len({x.shape for x in values.values()}) == 1):
        rows = np.array(list(values.values()))
        column = np.zeros((count, *rows.shape[1:]), rows.dtype)
    else:
        rows, column = np.fromiter(values.values(), object), np.full(count, None)
    column[list(values)] = rows
    return column


def add_columns(into: Info, info: Info, lanes: np.ndarray) -> None:
    """Add an array for each name, and a `_name` that says which lanes reported it."""
    for name, value, reported in _entries(info, lanes):
        if isinstance(value, dict):
            add_columns(into.setdefault(name, {}), value, reported)
        elif type(value) is np.ndarray:
            into[name] = _where(reported, value, into.get(name))
        else:
            old = [into[name]] if name in into else []
            into[name] = jax.tree.map(partial(_where, reported), value, *old)
        mask = f"_{name}"
        into[mask] = reported | into[mask] if mask in into else reported.copy()


def add_rows(into: list[Info], report: Report) -> None:
    """Add each lane's entries to its dict, with Python numbers for scalars."""
    for lane, info in report.whole.items():
        into[lane].update(info)
    _add_rows(into, report.arrays, report.lanes)


def _add_rows(into: Any, info: Info, lanes: np.ndarray) -> None:
    for name, value, reported in _entries(info, lanes):
        indices = reported.nonzero()[0].tolist()
        if isinstance(value, dict):
            _add_rows({i: into[i].setdefault(name, {}) for i in indices}, value, reported)
            continue
        if isinstance(value, np.ndarray):
            rows = value[reported].tolist() if value.ndim == 1 else value[reported]
        else:
            rows = [jax.tree.map(lambda leaf, i=i: leaf[i].copy(), value) for i in indices]
        for lane, row in zip(indices, rows, strict=True):
            into[lane][name] = row


def _entries(info: Info, lanes: np.ndarray) -> Iterator[tuple[str, Any, np.ndarray]]:
    """Yield each name that some lane reported, its value, and those lanes."""
    for name, value in info.items():
        if isinstance(name, str) and name.startswith("_") and name[1:] in info:
            continue
        mask = info.get(f"_{name}")
        if isinstance(mask, dict):  # It is by agent.
            value, mask = value | {f"_{agent}": own for agent, own in mask.items()}, None
        reported = lanes if mask is None else np.logical_and(lanes, mask)
        if 1 in reported.tobytes():
            yield name, value, reported


def _where(lanes: np.ndarray, chosen: np.ndarray, other: Any = None) -> np.ndarray:
    other = np.zeros((), chosen.dtype) if other is None else other
    return np.where(lanes.reshape(-1, *(1,) * (chosen.ndim - 1)), chosen, other)
