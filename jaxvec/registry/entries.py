"""Pure envs by name."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium

from jaxvec import envs
from jaxvec.backends.pure import vectorize
from jaxvec.core import Autoreset, Env, VecEnv
from jaxvec.errors import UnknownEnvError
from jaxvec.registry import gym_ids
from jaxvec.registry.catalog import BUILT_IN
from jaxvec.support.arguments import check_count, check_names, suggest
from jaxvec.support.pytrees import fields_of
from jaxvec.wrappers.time_limit import TimeLimit


@dataclass(frozen=True, eq=False)
class Entry:
    build: Callable[..., Env]
    max_episode_steps: int | None
    fields: dict[str, Any]


registry: dict[str, Entry] = {}
# For each backend that `make` built, the id and the fields that were asked for.
origins: WeakKeyDictionary[VecEnv, tuple[str, dict[str, Any]]] = WeakKeyDictionary()


def register(
    id: str, env: Callable[..., Env] | Env, *, max_episode_steps: int | None = None, **fields: Any
) -> None:
    """Name an `Env` class, instance or factory for `make`, and as `jaxvec/<id>` for Gymnasium.

    A second call replaces the first.
    """
    if not isinstance(id, str):
        raise TypeError(f"register takes the id first, as a str; got {id!r}.")
    build = env.replace if isinstance(env, Env) else env
    if not callable(build):
        raise TypeError(f"register takes an Env class, instance or factory; got {env!r}.")
    registry[id] = Entry(build, _limit(max_episode_steps), fields)
    gym_ids.announce(id, registry[id].max_episode_steps)


def make(
    id: str,
    num_envs: int = 1,
    *,
    autoreset: Autoreset = "same_step",
    max_episode_steps: int | None = None,
    **fields: Any,
) -> VecEnv:
    """Return a batch of a registered env, under its time limit. A limit of -1 removes it."""
    if not isinstance(id, str):
        raise TypeError(f"make takes an id, got {id!r}. For an Env, use jv.vectorize.")
    if id not in registry:
        known = f" Gymnasium has it: use jv.from_gym({id!r})." if id in gymnasium.registry else ""
        raise UnknownEnvError(f"No pure env is registered as {id!r}.{known}{suggest(id, registry)}")
    entry = registry[id]
    if isinstance(entry.build, type) and issubclass(entry.build, Env):
        check_names(fields, [field.name for field in fields_of(entry.build)], f"field of {id}")
        if id in BUILT_IN:
            _check_numbers(entry.build, fields)
    env = vectorize(entry.build(**entry.fields | fields), num_envs, autoreset=autoreset)
    origins[env.unwrapped] = id, fields
    limit = entry.max_episode_steps if max_episode_steps is None else _limit(max_episode_steps)
    return env if limit is None else TimeLimit(env, limit)


def _check_numbers(cls: type[Env], values: dict[str, Any]) -> None:
    for field in fields_of(cls):
        value = values.get(field.name, 0)
        is_number = isinstance(value, Real) or getattr(value, "shape", None) == ()
        if type(field.default) is float and not is_number:
            raise TypeError(
                f"{field.name} must be one number, got {value!r}. For one a lane, use "
                f"env.reset(seed, fields={{{field.name!r}: array}})."
            )


def _limit(steps: int | None) -> int | None:
    return None if steps in (None, -1) else check_count("max_episode_steps (-1 for none)", steps)


for _id, (_name, _steps, _fields) in BUILT_IN.items():
    register(_id, getattr(envs, _name), max_episode_steps=_steps, **_fields)
