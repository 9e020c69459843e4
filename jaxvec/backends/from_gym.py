"""`from_gym`: Gymnasium's and old gym's envs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Space

from jaxvec.backends.factories import as_factories, lane_opener
from jaxvec.backends.host import HostEnv, InfoKeys, Survey, as_info_spaces
from jaxvec.backends.ready import ReadyEnv
from jaxvec.core import Autoreset, Env, VecEnv, as_autoreset
from jaxvec.support.layout import is_one_number, is_reward_space
from jaxvec.workers.ids import find_factory
from jaxvec.workers.ready import ReadyVector
from jaxvec.workers.runner import Factory, LaneSpaces, Runner
from jaxvec.workers.spare import true_reward_space

_USAGE = "from_gym takes an id, a factory, a list of factories or a Gymnasium vector env"


def from_gym(
    env: str | Factory | Sequence[Factory] | gymnasium.vector.VectorEnv,
    num_envs: int | None = None,
    *,
    workers: int | None = None,
    own_thread: bool = True,
    timeout: float | None = 300.0,
    info_keys: InfoKeys = (),
    autoreset: Autoreset | None = None,
    reward_space: Space | None = None,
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
        reward_space: By default the env's own, as in MO-Gymnasium, or else one number.
        **make_kwargs: Passed to `gymnasium.make`, or to each factory.
    """
    autoreset = autoreset and as_autoreset(autoreset)
    if not (reward_space is None or is_reward_space(reward_space)):
        raise TypeError(f"reward_space must be a Box, or a Dict of Boxes; got {reward_space!r}.")
    survey = partial(_survey, as_info_spaces(info_keys), reward_space)
    if isinstance(env, gymnasium.vector.VectorEnv):
        if workers or make_kwargs:
            raise TypeError(
                "A ready vector env is used as it is: it takes no workers or make_kwargs."
            )
        return _from_vector(env, num_envs, partial(survey, None), autoreset)
    if isinstance(env, Env | VecEnv) or (isinstance(env, type) and issubclass(env, Env)):
        raise TypeError(f"{env!r} is jaxvec's own. Batch an Env with jv.vectorize(env, num_envs).")

    name, source = (env, find_factory(env)) if isinstance(env, str) else ("factory", env)
    factories = as_factories(source, num_envs, make_kwargs, _USAGE)
    open_lanes = lane_opener(factories, workers, own_thread, timeout)
    return HostEnv(
        name, open_lanes, len(factories), partial(survey, factories[0]), autoreset or "same_step"
    )


def _survey(
    infos: Mapping[str, Space],
    reward: Space | None,
    factory: Factory | None,
    runner: Runner,
    declared: LaneSpaces,
) -> tuple[Space, Mapping[str, Space]]:
    if declared.agents:
        raise TypeError("This is a PettingZoo env: use jv.from_pettingzoo(factory, num_envs).")
    if reward is None and factory and not is_one_number(declared.reward):
        reward = runner.ask_spare(factory, partial(true_reward_space, declared.reward))
    return declared.reward if reward is None else reward, infos


def _from_vector(env: Any, num_envs: int | None, survey: Survey, autoreset: Any) -> VecEnv:
    runner = ReadyVector(env)
    if num_envs not in (None, env.num_envs):
        raise ValueError(f"num_envs is {num_envs}, but the vector env has {env.num_envs} lanes.")
    if autoreset not in (None, runner.mode):
        raise ValueError(
            f"This vector env keeps its own autoreset mode, {runner.mode!r}. For {autoreset!r}, "
            "pass from_gym an id or a factory."
        )
    return ReadyEnv(runner, survey)
