"""`from_gym`: chooses what runs the user's envs."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import loky

from jaxvec.arguments import check_count, check_real
from jaxvec.bridge import HostEnv, InfoKeys
from jaxvec.core import Autoreset, Env, VecEnv, as_autoreset
from jaxvec.errors import UnknownEnvError
from jaxvec.host.group import Factory, Group
from jaxvec.host.pool import Pool
from jaxvec.host.ready import ReadyVector
from jaxvec.host.runner import Runner
from jaxvec.ready_env import ReadyEnv

MAX_HOST_ENVS = 2**20


def from_gym(
    env: str | Factory | Sequence[Factory] | gymnasium.vector.VectorEnv,
    num_envs: int | None = None,
    *,
    workers: int | None = None,
    timeout: float | None = 300.0,
    info_keys: InfoKeys = (),
    autoreset: Autoreset | None = None,
    **make_kwargs: Any,
) -> VecEnv:
    """Return Gymnasium or legacy gym envs as a `VecEnv` that works under `jit`.

    Args:
        env: A Gymnasium id, a function that makes one env, one such function a lane, or a ready
            vector env.
        num_envs: The number of lanes: by default 1, or as many as `env` has.
        workers: Processes to run the envs in; 0 runs them in this one. By default, one a core.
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
        workers = cores if os.name == "posix" else 0
    workers = check_count("workers", workers, low=0)

    def open_lanes(lanes: range) -> Runner:
        own = factories[lanes.start : lanes.stop]
        return Pool(own, min(workers, len(own)), cores, timeout) if workers else Group(own)

    name = env if isinstance(env, str) else "factory"
    return HostEnv(name, open_lanes, len(factories), info_keys, autoreset)


def _factories(env: Any, num_envs: int | None) -> list[Factory]:
    if num_envs is not None:
        num_envs = check_count("num_envs", num_envs, high=MAX_HOST_ENVS)
    if isinstance(env, Env | VecEnv) or (isinstance(env, type) and issubclass(env, Env)):
        raise TypeError(f"{env!r} is jaxvec's own. Batch an Env with jv.vectorize(env, num_envs).")
    if isinstance(env, str):
        env = partial(gymnasium.make, _find_spec(env))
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


def _find_spec(id: str) -> Any:
    """Look the id up here: a worker has not run the imports that registered it."""
    if ":" in id:
        return id
    namespace, name, version = gymnasium.envs.registration.parse_env_id(id)
    if version is None and id not in gymnasium.registry:
        version = gymnasium.envs.registration.find_highest_version(namespace, name)
    try:
        return gymnasium.spec(gymnasium.envs.registration.get_env_id(namespace, name, version))
    except gymnasium.error.Error as error:
        raise UnknownEnvError(f"{error} If a package registers {id!r}, import it first.") from None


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
