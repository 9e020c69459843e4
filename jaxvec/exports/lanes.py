"""The single envs of a batch as objects with attributes, which is how other libraries see them."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from jaxvec.backends.host import HostEnv
from jaxvec.core import Env, VecEnv
from jaxvec.core.bounds import check_fields
from jaxvec.errors import HostEnvError
from jaxvec.registry import entries, gym_ids
from jaxvec.support.pytrees import PyTree, check_dynamic_fields, check_fits
from jaxvec.workers import gym_api

RENDER_FPS = 30
_ANY_REWARD = (-math.inf, math.inf)


class PureLanes:
    """A lane is the env's `model`, with the fields that `set_attr` has given it."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self._model, self._count = env, env.model, env.unwrapped.num_envs
        # For each field that was set, its values with a lane axis.
        self.fields: dict[str, PyTree] = {}
        draws = type(env.model).render is not Env.render
        fps = getattr(env.model, "render_fps", RENDER_FPS)
        self.facts: dict[str, Any] = {
            "spec": _spec(env),
            "render_mode": "rgb_array" if draws else None,
            "metadata": {"render_modes": ["rgb_array"] * draws, "render_fps": fps},
            "reward_range": _ANY_REWARD,
        }

    def has(self, name: str) -> bool:
        return name in self.facts or hasattr(self._model, name)

    def get(self, name: str, lanes: Sequence[int]) -> list[Any]:
        if name in self.facts and not hasattr(self._model, name):
            return [self.facts[name]] * len(lanes)
        return [getattr(self._lane(lane), name) for lane in lanes]

    def call(self, name: str, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        return [x(*args, **kwargs) if callable(x) else x for x in self.get(name, lanes)]

    def set(self, name: str, values: dict[int, Any]) -> None:
        check_dynamic_fields(self._model, {name: None}, "set_attr")

        def stack(shared: Any, *parts: Any) -> np.ndarray:
            column = np.stack(parts)
            if column.shape[1:] != np.shape(shared) or column.dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} takes numbers of shape {np.shape(shared)} in each lane; "
                    f"got {column.dtype}{list(column.shape[1:])}."
                )
            is_real = np.asarray(shared).dtype.kind == "f"
            return column.astype(float) if is_real else check_fits(name, column)

        old = self.get(name, range(self._count))
        new = [values.get(lane, value) for lane, value in enumerate(old)]
        fields = self.fields | {name: jax.tree.map(stack, getattr(self._model, name), *new)}
        check_fields(self._env, fields)
        self.fields = fields

    def are_wrapped(self, wrapper: type, lanes: Sequence[int]) -> list[bool]:
        return [False] * len(lanes)

    def _lane(self, lane: int) -> Env:
        own = jax.tree.map(lambda x: x.item(lane) if x.ndim == 1 else x[lane], self.fields)
        return self._model.replace(**own) if own else self._model


class HostLanes:
    def __init__(self, host: HostEnv) -> None:
        self._host = host
        self.facts: dict[str, Any] = {
            "spec": None,
            "render_mode": None,
            "metadata": {},
            "reward_range": _ANY_REWARD,
        }
        for name in self.facts:
            # What a worker cannot pickle is no reason to refuse the env.
            with suppress(HostEnvError):
                self.facts[name] = host.describe(name) or self.facts[name]

    def has(self, name: str) -> bool:
        return self._host.has_lane_objects and all(
            self._host.visit(partial(gym_api.has, name=name))
        )

    def get(self, name: str, lanes: Sequence[int]) -> list[Any]:
        if not self._host.controls_lanes:
            found = self._host.get_attr(name)
            return [found[lane] for lane in lanes]
        return self._host.visit(partial(gym_api.attribute, name=name), lanes)

    def call(self, name: str, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        return self._host.call_lanes(name, args, kwargs, lanes)

    def set(self, name: str, values: dict[int, Any]) -> None:
        if len(values) == self._host.num_envs:
            return self._host.set_attr(name, [values[lane] for lane in sorted(values)])
        for lane, value in values.items():
            self._host.visit(partial(gym_api.assign, name=name, value=value), [lane])

    def are_wrapped(self, wrapper: type, lanes: Sequence[int]) -> list[bool]:
        if not self._host.has_lane_objects:
            return [False] * len(lanes)
        # By name, so that a worker need not import the wrapper's library.
        name = (wrapper.__module__, wrapper.__qualname__)
        return self._host.visit(partial(gym_api.is_wrapped, name=name), lanes)


class AgentLanes:
    """Under `AgentsAsLanes`, a lane's object is its game's."""

    def __init__(self, games: PureLanes | HostLanes, lanes_a_game: int) -> None:
        self._games, self._size = games, lanes_a_game
        self.facts, self.has = games.facts, games.has

    def get(self, name: str, lanes: Sequence[int]) -> list[Any]:
        return self._games.get(name, self._of(lanes))

    def call(self, name: str, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        return self._games.call(name, args, kwargs, self._of(lanes))

    def set(self, name: str, values: dict[int, Any]) -> None:
        by_game: dict[int, Any] = {}
        for lane, value in values.items():
            first = by_game.setdefault(lane // self._size, value)
            if first is not value and not data_equivalence(first, value, exact=True):
                raise ValueError(f"The lanes of one game cannot have different values of {name}.")
        self._games.set(name, by_game)

    def are_wrapped(self, wrapper: type, lanes: Sequence[int]) -> list[bool]:
        return self._games.are_wrapped(wrapper, self._of(lanes))

    def _of(self, lanes: Sequence[int]) -> list[int]:
        return [lane // self._size for lane in lanes]


def _spec(env: VecEnv) -> Any:
    """Return Gymnasium's description of one lane, if the env came from `jv.make`."""
    id, fields = entries.origins.get(env.unwrapped, (None, {}))
    if id is None or (spec := gymnasium.registry.get(gym_ids.name_of(id))) is None:
        return None
    return dataclasses.replace(
        spec, max_episode_steps=env.max_episode_steps, kwargs=spec.kwargs | fields
    )
