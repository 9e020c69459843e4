"""Presents every generation of the gym API as Gymnasium's, without calling the env to find out."""

import inspect
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium import spaces

from jaxvec.support.doors import library_of, takes_turns, way_in
from jaxvec.support.layout import ONE_NUMBER, is_reward_space
from jaxvec.support.opaque import covered
from jaxvec.support.screenless import allow_drawing
from jaxvec.workers.old_spaces import as_space
from jaxvec.workers.parallel_game import ParallelGame
from jaxvec.workers.runner import LaneSpaces

_THREADLESS = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    "gymnasium.wrappers.common",
)


def adapt(env: Any) -> Any:
    """Return an object whose `reset` and `step` are Gymnasium's."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError("A factory must make one env. Give from_gym a vector env itself instead.")
    if takes_turns(env) or library_of(env) not in (None, "gym", "gymnasium", "pettingzoo"):
        raise TypeError(f"A factory cannot return {type(env).__name__}.{way_in(env)}")
    for name in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, name):
            raise TypeError(
                f"A factory must return an env, but {env!r} has no `{name}`.{way_in(env)}"
            )
    if callable(env.observation_space):
        return ParallelGame(env)
    is_current = isinstance(env, gymnasium.Env) and _reset_takes(env, "seed")
    return env if is_current else LegacyEnv(env)


def spaces_of(env: Any, adapted: Any) -> LaneSpaces:
    if isinstance(adapted, ParallelGame):
        return adapted.spaces
    own = covered(as_space(env.observation_space)), covered(as_space(env.action_space))
    return LaneSpaces(
        *own, declared_reward(attribute(env, "reward_space") if has(env, "reward_space") else None)
    )


def declared_reward(space: Any) -> Any:
    """Return an env's `reward_space`, which is MO-Gymnasium's name, unless it is something else."""
    return space if is_reward_space(space) else ONE_NUMBER


class LegacyEnv:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.step = env.step
        self.takes_seed = _reset_takes(env, "seed")
        self.extras = {"return_info": True} if _reset_takes(env, "return_info", named=True) else {}
        self.space = as_space(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        arguments: dict[str, Any] = dict(self.extras)
        if options is not None:
            arguments["options"] = options
        if seed is not None and self.takes_seed:
            arguments["seed"] = seed
        elif seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        result = self.env.reset(**arguments)
        return result if self._has_info(result) else (result, {})

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2):
            return False
        if not isinstance(result[1], Mapping):
            return bool(self.extras) or result[1] is None
        # An observation can itself be a pair that ends with a dict.
        last = self.space[-1] if isinstance(self.space, spaces.Tuple) else None
        is_pair = isinstance(last, spaces.Dict) and len(self.space) == 2
        return not (is_pair and result[1].keys() == self.space[1].keys())


def as_two(result: Any) -> Any:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise TypeError(f"reset must return `obs, info`, got {reprlib.repr(result)}.")
    return result


def as_five(result: Any) -> tuple[Any, ...]:
    """Split the `done` of an old four-value step."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise TypeError(
            f"step must return five values (or old gym's four), got {reprlib.repr(result)}."
        )
    if len(result) == 5:
        return tuple(result)
    obs, reward, done, info = result
    truncated = bool(done and isinstance(info, Mapping) and info.get("TimeLimit.truncated"))
    return obs, reward, done and not truncated, truncated, info


def as_info(info: Any) -> Mapping[Any, Any]:
    """Old envs write an empty info in many ways."""
    if isinstance(info, Mapping):
        return info
    if info is None or (isinstance(info, list | tuple | set | str) and not info):
        return {}
    raise TypeError(f"The info must be a dict, got {reprlib.repr(info)}.")


def time_limit(env: Any) -> int | None:
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def longest(limits: Iterable[int | None]) -> int | None:
    return max(limits, key=lambda limit: limit or math.inf)


def picture(env: Any) -> Any:
    """Return the env's RGB picture, or None if it was made to give none."""
    allow_drawing()
    if _takes_render_mode(env):
        return env.render(mode="rgb_array")
    # Some envs open a window, or fail, when they are asked to draw with no mode chosen.
    offers_mode = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
    return None if offers_mode and describe(env, "render_mode") in (None, "human") else env.render()


def describe(env: Any, name: str) -> Any:
    """Return an attribute that an env may lack, or else None."""
    if name == "render_mode" and _takes_render_mode(env):
        return "rgb_array"
    return attribute(env, name) if has(env, name) else None


def has(env: Any, name: str) -> bool:
    return hasattr(holder_of(env, name), name)


def attribute(env: Any, name: str) -> Any:
    return getattr(holder_of(env, name), name)


def assign(env: Any, name: str, value: Any) -> None:
    setattr(holder_of(env, name), name, value)


def is_wrapped(env: Any, name: tuple[str, str]) -> bool:
    """Say whether a layer is of the class with this module and name."""
    return any(
        (c.__module__, c.__qualname__) == name for x in _layers(env) for c in type(x).__mro__
    )


def suits_any_thread(env: Any) -> bool:
    """Say whether this is one of Gymnasium's light envs, as `make` gives it, that does not draw."""
    modules = (type(layer).__module__ for layer in _layers(env))
    return all(x.startswith(_THREADLESS) for x in modules) and env.render_mode is None


def holder_of(env: Any, name: str) -> Any:
    """Return the outermost of the env's wrappers that has the attribute, or else the env."""
    missing = object()
    holders = (x for x in _layers(env) if inspect.getattr_static(x, name, missing) is not missing)
    return next(holders, env)


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if any(cls.__name__ == "Wrapper" for cls in type(env).__mro__):
        yield from _layers(env.env)
    elif library_of(env) == "pettingzoo":
        inner = vars(env).get("aec_env", vars(env).get("env"))
        yield from _layers(inner) if library_of(inner) == "pettingzoo" else ()


def _takes_render_mode(env: Any) -> bool:
    """Say whether the mode is an argument of `render`, as it was before gym 0.25."""
    *_, inner = _layers(env)
    is_old = hasattr(inner, "render") and getattr(inner, "render_mode", None) is None
    return is_old and "mode" in inspect.signature(inner.render).parameters


def _reset_takes(env: Any, name: str, *, named: bool = False) -> bool:
    """Say whether the argument gets through every wrapper to the env itself."""
    *wrappers, inner = (inspect.signature(layer.reset).parameters for layer in _layers(env))

    def passes(parameters: Any) -> bool:
        return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    # An old env's `reset(**kwargs)` would swallow a seed that its `seed()` method wants.
    named = named or hasattr(env, "seed")
    return all(map(passes, wrappers)) and (name in inner if named else passes(inner))
