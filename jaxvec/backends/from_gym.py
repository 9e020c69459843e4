"""`from_gym`: chooses what runs the user's envs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import loky

from jaxvec.backends.host import HostEnv, InfoKeys
from jaxvec.backends.ready import ReadyEnv
from jaxvec.core import Autoreset, Env, VecEnv, as_autoreset
from jaxvec.support.arguments import check_count, check_real
from jaxvec.workers.group import Factory, Group
from jaxvec.workers.ids import find_factory
from jaxvec.workers.own_thread import OwnThread, is_importing
from jaxvec.workers.pool import HAS_WORKERS, Pool
from jaxvec.workers.ready import ReadyVector
from jaxvec.workers.runner import Runner

MAX_HOST_ENVS = 2**20


def from_gym(
    env: str | Factory | Sequence[Factory] | gymnasium.vector.VectorEnv,
    num_envs: int | None = None,
    *,
    workers: int | None = None,
    own_thread: bool = True,
    timeout: float | None = 300.0,
    info_keys: InfoKeys = (),
    autoreset: Autoreset | None = None,
    **make_kwargs: Any,
) -> VecEnv:
    """Return Gymnasium or legacy gym envs as a `VecEnv` that works under `jit`.

    Args:
        env: An id of Gymnasium or old gym, a function that makes one env, one such function a
            lane, or a ready vector env.
        num_envs: The number of lanes: by default 1, or as many as `env` has.
        workers: Processes to run the envs in; 0 runs them in this one. By default, one a core.
        own_thread: With no workers, make and run the envs on one thread of their own. If false,
            they run on whichever thread JAX calls from, which is quicker.
        timeout: Seconds that one env in a worker may take over one call, or None for no limit.
        info_keys: The infos that cross into JAX: names of scalars, or a dict of name: space.
        autoreset: By default "same_step", or a ready vector env's own mode.
        **make_kwargs: Passed to `gymnasium.make`, or to each factory.
    """
    autoreset = autoreset and as_autoreset(autoreset)
    if isinstance(env, gymnasium.vector.VectorEnv):
        if workers or make_kwargs:
            raise TypeError(
                "A ready vector env is used as it is: it takes no workers or make_kwargs."
            )
        return _from_vector(env, num_envs, info_keys, autoreset)

    autoreset = autoreset or "same_step"
    timeout = math.inf if timeout is None else check_real("timeout", timeout, 1e-3, math.inf)
    factories = [partial(factory, **make_kwargs) for factory in _factories(env, num_envs)]
    cores = loky.cpu_count()
    if workers is None:
        workers = cores if HAS_WORKERS else 0
    workers = check_count("workers", workers, low=0)
    if workers and not HAS_WORKERS:
        raise ValueError("Worker processes need Linux or macOS. Pass workers=0.")

    def open_lanes(lanes: range) -> Runner:
        own = factories[lanes.start : lanes.stop]
        if workers:
            return Pool(own, min(workers, len(own)), cores, timeout)
        return OwnThread(own) if own_thread and not is_importing() else Group(own)

    name = env if isinstance(env, str) else "factory"
    return HostEnv(name, open_lanes, len(factories), info_keys, autoreset)


def _factories(env: Any, num_envs: int | None) -> list[Factory]:
    if num_envs is not None:
        num_envs = check_count("num_envs", num_envs, high=MAX_HOST_ENVS)
    if isinstance(env, Env | VecEnv) or (isinstance(env, type) and issubclass(env, Env)):
        raise TypeError(f"{env!r} is jaxvec's own. Batch an Env with jv.vectorize(env, num_envs).")
    if isinstance(env, str):
        env = find_factory(env)
    if callable(env):
        return [env] * (num_envs or 1)
    if not (isinstance(env, list | tuple) and env and all(map(callable, env))):
        raise TypeError(
            "from_gym takes an id, a factory, a list of factories or a Gymnasium vector env; got "
            f"{env!r}. For one env, pass `lambda: <code that makes it>`."
        )
    if num_envs not in (None, len(env)):
        raise ValueError(f"num_envs is {num_envs}, but there are {len(env)} factories.")
    return list(env)


def _from_vector(env: Any, num_envs: int | None, info_keys: InfoKeys, autoreset: Any) -> VecEnv:
    runner = ReadyVector(env)
    if num_envs not in (None, env.num_envs):
        raise ValueError(f"num_envs is {num_envs}, but the vector env has {env.num_envs} lanes.")
    if autoreset not in (None, runner.mode):
        raise ValueError(
            f"This vector env keeps its own autoreset mode, {runner.mode!r}. For {autoreset!r}, "
            "pass from_gym an id or a factory."
        )
    return ReadyEnv(runner, info_keys)
