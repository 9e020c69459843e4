"""Makes the env that a command line names."""

import importlib
import os
import sys
from typing import Any

import gymnasium

from jaxvec.backends.from_gym import from_gym
from jaxvec.backends.pure import vectorize
from jaxvec.core import Env, VecEnv
from jaxvec.errors import UnknownEnvError
from jaxvec.registry.entries import make, registry
from jaxvec.support.arguments import check_names, suggest
from jaxvec.support.doors import way_in
from jaxvec.support.pytrees import fields_of


def load(name: str, num_envs: int, fields: dict[str, Any], gym: bool, workers: int = 0) -> VecEnv:
    """`name` is an id, `module:id` for one that a module registers, or `module:attribute`."""
    if ":" in name and os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if gym:
        return from_gym(name, num_envs, workers=workers, **fields)
    module_name, _, member = name.rpartition(":")
    module = _import(module_name) if module_name else None
    if module is not None and hasattr(module, member):
        return _build(name, getattr(module, member), num_envs, fields)
    if member in registry:
        return make(member, num_envs, **fields)
    if module is not None:
        raise UnknownEnvError(f"{module_name} has no {member!r}.{suggest(member, vars(module))}")
    hint = "Gymnasium has it: add --gym." if name in gymnasium.registry else "See `jaxvec list`."
    raise UnknownEnvError(f"No pure env is registered as {name!r}.{suggest(name, registry)} {hint}")


def _import(name: str) -> Any:
    """Import a module by its name, or by its file's path."""
    if name.endswith(".py"):
        if not os.path.isfile(name):
            raise ValueError(f"There is no file {name}.")
        folder, name = os.path.split(name.removesuffix(".py"))
        sys.path.insert(0, os.path.abspath(folder))
    return importlib.import_module(name)


def _build(name: str, source: Any, num_envs: int, fields: dict[str, Any]) -> VecEnv:
    if isinstance(source, type) and issubclass(source, Env):
        check_names(fields, [field.name for field in fields_of(source)], f"field of {name}")
    if isinstance(source, Env):
        source = source.replace
    env = source(**fields) if callable(source) else source
    if isinstance(env, Env):
        return vectorize(env, num_envs)
    if not isinstance(env, VecEnv):
        raise TypeError(
            f"{name} must be a jv.Env, a VecEnv, or a class or function that makes one; "
            f"it gave {type(env).__name__}.{way_in(env)}"
        )
    return env
