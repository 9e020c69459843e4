"""Checks of plain arguments, with messages that say how to mend them."""

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

INT32_MAX = 2**31 - 1


def check_count(name: str, value: Any, low: int = 1, high: int = INT32_MAX) -> int:
    """Return `value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python int, got {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high:,}, got {value}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_names(names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{name!r} is not a {kind}.{suggest(name, known)} "
                f"There are: {', '.join(known) or 'none'}."
            )


def suggest(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the known names close to `name`, or nothing."""
    lowered = {option.lower(): option for option in known}
    near = difflib.get_close_matches(str(name).lower(), lowered)
    return f" Did you mean {' or '.join(repr(lowered[n]) for n in near)}?" if near else ""


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def check_lanes(lanes: Any, num_envs: int) -> list[int]:
    """Return the lanes that one index, several, or `None` (all of them) stand for."""
    if lanes is None:
        return list(range(num_envs))
    listed = np.atleast_1d(lanes).tolist()
    return [check_count("A lane", lane, 0, num_envs - 1) for lane in listed]


def check_shown(lanes: Any, num_envs: int) -> list[int]:
    if not (shown := check_lanes(lanes, num_envs)):
        raise ValueError("lanes is empty: name at least one, or leave it out.")
    return shown


def check_mask(name: str, mask: Any, num_envs: int) -> None:
    if mask.shape != (num_envs,) or mask.dtype != bool:
        raise ValueError(
            f"{name} must be bool[{num_envs}], one flag a lane; got {mask.dtype}{list(mask.shape)}."
        )


def one_a_lane(values: Any, count: int) -> list[Any]:
    """Return the values of a `set_attr`, which takes one for all lanes or a list."""
    if not isinstance(values, list | tuple):
        return [values] * count
    if len(values) != count:
        raise ValueError(
            f"set_attr takes one value, or a list with one a lane: {count}, not {len(values)}."
        )
    return list(values)


def check_real(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, got {value}.")
    return float(value)
