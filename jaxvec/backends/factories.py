"""Chooses what runs the envs that a user's factories make."""

import math
import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import loky

from jaxvec.support.arguments import check_count, check_real
from jaxvec.support.doors import way_in
from jaxvec.workers.group import Group
from jaxvec.workers.own_thread import OwnThread, is_importing
from jaxvec.workers.pool import HAS_WORKERS, Pool
from jaxvec.workers.runner import Factory, Runner

MAX_HOST_ENVS = 2**20


def as_factories(env: Any, num_envs: int | None, make_kwargs: Any, usage: str) -> list[Factory]:
    """Return a factory for each lane, from one for all or a list."""
    if num_envs is not None:
        num_envs = check_count("num_envs", num_envs, high=MAX_HOST_ENVS)
    if callable(env):
        return [partial(env, **make_kwargs)] * (num_envs or 1)
    if not (isinstance(env, list | tuple) and env and all(map(callable, env))):
        raise TypeError(
            f"{usage}; got {reprlib.repr(env)}.{way_in(env)} A factory is a function that makes "
            "one env, as in `lambda: <code that makes it>`."
        )
    if num_envs not in (None, len(env)):
        raise ValueError(f"num_envs is {num_envs}, but there are {len(env)} factories.")
    return [partial(factory, **make_kwargs) for factory in env]


def lane_opener(
    factories: Sequence[Factory], workers: int | None, own_thread: bool, timeout: float | None
) -> Callable[[range], Runner]:
    """Return the function that makes some of the lanes' envs."""
    seconds = math.inf if timeout is None else check_real("timeout", timeout, 1e-3, math.inf)
    cores = loky.cpu_count()
    if workers is None:
        workers = cores if HAS_WORKERS else 0
    count = check_count("workers", workers, low=0)
    if count and not HAS_WORKERS:
        raise ValueError("Worker processes need Linux or macOS. Pass workers=0.")

    def open_lanes(lanes: range) -> Runner:
        own = factories[lanes.start : lanes.stop]
        if count:
            return Pool(own, min(count, len(own)), cores, seconds)
        return OwnThread(own) if own_thread and not is_importing() else Group(own)

    return open_lanes
