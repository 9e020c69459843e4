"""Joins the infos that JAX computed with those that host envs gave whole."""

import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxvec.backends.host import HostEnv
from jaxvec.core import Info, VecEnv
from jaxvec.exports.infos import Report, renamed, set_apart
from jaxvec.workers.runner import Infos
from jaxvec.wrappers.agents_as_lanes import Seating
from jaxvec.wrappers.monitor import Monitor

_NO_INFOS: Any = {}, None, {}, None


class Reporter:
    """With `times_episodes`, a monitor's `t` is the episode's seconds, not the export's."""

    def __init__(
        self, env: VecEnv, host: HostEnv | None, own_names: Iterable[str], times_episodes: bool
    ) -> None:
        self.is_monitored = any(isinstance(layer, Monitor) for layer in env.layers())
        self._host = host
        self._own_names, self._times_episodes = frozenset(own_names), times_episodes
        self._lineup, self._has_agents = env.lineup, any(layer.agents for layer in env.layers())
        self._began = np.full(env.num_envs, time.perf_counter())

    def note_reset(self, mask: np.ndarray | None) -> None:
        if self._times_episodes:
            self._began[slice(None) if mask is None else mask] = time.perf_counter()

    def seconds_of(self, lanes: np.ndarray) -> np.ndarray:
        """Return a monitor's `t` for the lanes whose episodes have just ended, and 0 elsewhere."""
        now, seconds = time.perf_counter(), np.zeros(len(self._began))
        seconds[lanes] = now - self._began[lanes]
        if self._times_episodes:
            self._began[lanes] = now
        return seconds

    def reports(self, infos: Any, host_infos: Infos | None) -> tuple[Report, Report]:
        """Return the step's infos and the reset's. `infos` is that part of the `Results`."""
        info, valid, reset_info, first = infos or _NO_INFOS
        if self.is_monitored and "episode" in info and 1 in info["_episode"].tobytes():
            info["episode"]["t"] = self.seconds_of((info["_episode"] & valid).nonzero()[0])
        taken = self._own_names
        if not (self._host and host_infos):
            info, reset_info = renamed(info, taken), renamed(reset_info, taken)
            return Report(info, valid, {}), Report(reset_info, first, {})
        if self._has_agents:
            stepped, started = map(self._by_lane, host_infos)
            return Report(info, valid, stepped), Report(reset_info, first, started)
        if infos:
            buffers = self._host.link.buffers
            taken |= (info.keys() | reset_info.keys()) - buffers.after_step.info.keys()
            info = _unless_crossed(info, valid, buffers.after_step.info)
            reset_info = _unless_crossed(reset_info, first, buffers.after_reset.info)
        return (
            Report(info, valid, set_apart(host_infos[0], taken)),
            Report(reset_info, first, set_apart(host_infos[1], taken)),
        )

    def _by_lane(self, games: dict[int, Any]) -> dict[int, Info]:
        """A PettingZoo env's infos are by agent."""
        if not isinstance(self._lineup, Seating):
            return set_apart(games, self._own_names)
        names = self._lineup.names
        lanes = {
            game * len(names) + i: own[name]
            for game, own in games.items()
            for i, name in enumerate(names)
            if own.get(name)
        }
        return set_apart(lanes, self._own_names | ({"episode"} if self.is_monitored else set()))


def _unless_crossed(info: Info, lanes: np.ndarray, crossed: Info) -> Info:
    """Leave out the `info_keys` that no wrapper changed: the whole infos have them unrounded."""

    def is_unchanged(name: str) -> bool:
        ours, theirs = jax.tree.leaves(info[name]), jax.tree.leaves(crossed[name])
        return len(ours) == len(theirs) and all(
            a[lanes].tobytes() == b[lanes].tobytes() for a, b in zip(ours, theirs, strict=True)
        )

    same = {name for name in crossed if f"_{name}" in crossed and name in info}
    same = {key for name in filter(is_unchanged, same) for key in (name, f"_{name}")}
    return {name: value for name, value in info.items() if name not in same}
