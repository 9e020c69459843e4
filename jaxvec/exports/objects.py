"""Carries the parts of a host env's observations and actions that cannot be arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxvec.backends.host import HostEnv
from jaxvec.core import VecEnv
from jaxvec.support.opaque import OBJECTS, opaque_parts, put_objects, take_objects
from jaxvec.support.pytrees import PyTree
from jaxvec.workers.runner import Infos


class Objects:
    """A batch of them is a tuple, as in Gymnasium's vector envs."""

    def __init__(self, env: VecEnv, host: HostEnv) -> None:
        self._host, self._count = host, env.num_envs
        self._observations, self._actions = env.single_observation_space, env.single_action_space
        own = host.single_observation_space, host.single_action_space
        if [*map(opaque_parts, own)] != [*map(opaque_parts, (self._observations, self._actions))]:
            host.check_compilable()
        self._shown: dict[int, Sequence[Any]] = {}
        self._final: dict[int, Sequence[Any]] = {}

    def reading(self, read_arrays: Callable[[Any], PyTree]) -> Callable[[Any], PyTree]:
        """Return a reader of actions that also hands their objects to the envs."""

        def read(action: Any) -> PyTree:
            blank = np.zeros(self._count, int)
            action, columns = take_objects(self._actions, action, blank, "action")
            arrays = read_arrays(action)
            if any(isinstance(x, str) or len(x) != self._count for x in columns):
                raise ValueError(f"An action that is no array takes a tuple of {self._count}.")
            if columns:
                self._host.give_objects(list(zip(*columns, strict=True)))
            return arrays

        return read

    def collect(self, infos: Infos) -> None:
        self._final, started = ({i: x.pop(OBJECTS) for i, x in own.items()} for own in infos)
        self._shown |= self._final | started

    def in_batch(self, obs: PyTree) -> PyTree:
        rows = (self._shown[lane] for lane in range(self._count))
        return put_objects(self._observations, obs, zip(*rows, strict=True))

    def in_final(self, obs: PyTree, lane: int) -> PyTree:
        return put_objects(self._observations, obs, self._final[lane])
