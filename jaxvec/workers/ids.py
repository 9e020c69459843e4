"""Finds the factory for an env's id, in Gymnasium's registry or else in old gym's."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs import registration

from jaxvec.errors import UnknownEnvError


def find_factory(id: str) -> Callable[..., Any]:
    """Look the id up here: a worker has not run the imports that registered it."""
    if ":" in id:
        return partial(_import_and_make, id)
    try:
        namespace, name, version = registration.parse_env_id(id)
        if version is None and id not in gymnasium.registry:
            version = registration.find_highest_version(namespace, name)
        spec = gymnasium.spec(registration.get_env_id(namespace, name, version))
    except gymnasium.error.Error as error:
        if importlib.util.find_spec("gym") and (old := _old_specs().get(id)):
            return partial(_make_old, old)
        raise UnknownEnvError(f"{error} If a package registers {id!r}, import it first.") from None
    return partial(gymnasium.make, spec)


def _import_and_make(id: str, /, **kwargs: Any) -> Any:
    module, name = id.split(":", 1)
    importlib.import_module(module)
    return find_factory(name)(**kwargs)


def _make_old(spec: Any, /, **kwargs: Any) -> Any:
    if spec.id not in (specs := _old_specs()):
        specs[spec.id] = spec
    return importlib.import_module("gym").make(spec.id, **kwargs)


def _old_specs() -> Any:
    registry = importlib.import_module("gym.envs.registration").registry
    # It became a plain dict in gym 0.24.
    return registry if isinstance(registry, dict) else registry.env_specs
