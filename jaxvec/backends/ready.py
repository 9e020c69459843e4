"""The host backend over a vector env that was made elsewhere."""

from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from jaxvec.backends.host import HostEnv, Survey
from jaxvec.core.seeds import Seeds
from jaxvec.workers.ready import ReadyVector
from jaxvec.workers.runner import Runner


class ReadyEnv(HostEnv):
    def __init__(self, runner: ReadyVector, survey: Survey, name: str = "") -> None:
        def open_lanes(lanes: range) -> Runner:
            if len(lanes) != runner.env.num_envs:
                raise TypeError(
                    "A ready vector env cannot be split among processes. "
                    "Pass from_gym an id or a factory instead."
                )
            return runner

        name, num_envs = name or type(runner.env).__name__, runner.env.num_envs
        super().__init__(name, open_lanes, num_envs, survey, runner.mode)
        self._runner = runner
        self.takes_seeds = not runner.is_envpool
        self.has_lane_objects = isinstance(runner.env.unwrapped, SyncVectorEnv)

    def describe(self, name: str) -> Any:
        return getattr(self._runner.env, name, None)

    def _likely_lanes(self, num_envs: int) -> range:
        return range(num_envs)

    def accept_reset(self, seed: Seeds | None, options: Any, fields: Any) -> None:
        super().accept_reset(seed, options, fields)
        if seed is None or self._runner.takes_lane_seeds:
            return
        if self._runner.is_envpool:
            raise ValueError(
                "EnvPool is seeded only when it is made: use envpool.make(seed=...), "
                "and reset(None)."
            )
        if seed.ints is not None and (np.diff(seed.ints) != 1).any():
            raise ValueError("This vector env takes one seed for all lanes: pass an int or a key.")
