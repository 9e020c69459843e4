"""The class behind `to_sb3`. Importing it imports Stable-Baselines3, and so torch."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import numpy as np
from stable_baselines3.common import monitor, vec_env

from jaxvec.core import Info, State, VecEnv
from jaxvec.errors import HostEnvError
from jaxvec.exports.call_order import Pending
from jaxvec.exports.driver import Driver
from jaxvec.exports.infos import add_rows
from jaxvec.support.arguments import check_lanes
from jaxvec.workers.group import EachLane
from jaxvec.wrappers.monitor import monitor_of

Indices = int | Iterable[int] | None


class SB3VecEnv(vec_env.VecEnv):
    def __init__(self, env: VecEnv) -> None:
        self._driver = driver = Driver(
            "to_sb3", env, four_values=True, own_names=["terminal_observation"]
        )
        self._pending = Pending()
        # For each lane, the info that goes with its observation.
        self._shown_infos: list[Info] = []
        self._has_masks: bool | None = None
        super().__init__(driver.num_envs, driver.observation_space, driver.action_space)
        self.metadata: Info = driver.lanes.facts["metadata"] | self.metadata

    @property
    def state(self) -> State:
        """The jaxvec state, as `Monitor.stats` and the like take it."""
        return self._driver.state

    @property
    def envs(self) -> list[Any]:
        """The real envs, where they are in this process."""
        return self._driver.lane_objects()

    def reset(self) -> Any:
        self._pending.discard()
        options = self._options
        if len(options) != self.num_envs:
            raise ValueError(f"set_options takes one dict, or a list of {self.num_envs}.")
        # `set_options` repeats one dict that is meant for all lanes.
        is_shared = not any(options) or all(own is options[0] for own in options)
        each = EachLane(options[:: self._driver.env.lineup.lanes_a_game])
        outcome = self._driver.reset(self._seeds, options[0] if is_shared else each)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._driver.lane_infos(outcome.reset_infos)
        self._shown_infos, self._has_masks = list(self.reset_infos), None
        return outcome.obs

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, list[Info]]:
        self._pending.check_none("step")
        driver = self._driver
        outcome = driver.step(driver.read_action(actions))
        infos: list[Info] = [{"TimeLimit.truncated": False} for _ in range(self.num_envs)]
        add_rows(infos, outcome.step_infos)
        dones = outcome.terminated | outcome.truncated
        if len(lanes := dones.nonzero()[0]):
            for lane, obs in zip(
                lanes.tolist(), driver.final_observations(outcome, lanes), strict=True
            ):
                infos[lane]["terminal_observation"] = obs
                infos[lane]["TimeLimit.truncated"] = not outcome.terminated[lane]
                self.reset_infos[lane] = {}
        # An agent's lane can start an episode on a later step than it ended one.
        started: Any = defaultdict(dict)
        add_rows(started, outcome.reset_infos)
        self._shown_infos = infos.copy()
        for lane, info in started.items():
            self.reset_infos[lane] = self._shown_infos[lane] = info
        return outcome.obs, outcome.reward.astype(np.float32, copy=False), dones, infos

    def step_async(self, actions: Any) -> None:
        # SB3's wrappers wait at once, so a thread would only cost time.
        self._pending.begin("step", self.step, actions, threaded=False)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[Info]]:
        self._driver.check_open()
        return self._pending.collect("step")

    def get_images(self) -> list[np.ndarray]:
        return list(self._driver.render())

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        driver, lanes = self._driver, self._lanes(indices)
        if attr_name == "render_mode":
            # SB3 asks every env for it, and old envs have none.
            return [driver.lanes.facts[attr_name]] * len(lanes)
        if self._shows_masks(attr_name):
            return [partial(self._mask_of, lane) for lane in lanes]
        try:
            return driver.get_attr(attr_name, lanes)
        except HostEnvError as error:
            if driver.lanes.has(attr_name):
                raise
            raise AttributeError(f"The env has no attribute {attr_name!r}.") from error

    def has_attr(self, attr_name: str) -> bool:
        return self._shows_masks(attr_name) or self._driver.lanes.has(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        lanes = self._lanes(indices)
        self._driver.set_attr(attr_name, [value] * len(lanes), lanes)

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        if self._shows_masks(method_name):
            return list(map(self._mask_of, self._lanes(indices)))
        return self._driver.call(method_name, args, kwargs, self._lanes(indices))

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """A `jv.Monitor` counts as SB3's, so that `evaluate_policy` reports its returns."""
        lanes = self._lanes(indices)
        if wrapper_class is monitor.Monitor and monitor_of(self._driver.env):
            return [True] * len(lanes)
        return self._driver.lanes.are_wrapped(wrapper_class, lanes)

    def close(self) -> None:
        self._pending.close()
        self._driver.close()

    def __repr__(self) -> str:
        return f"to_sb3({self._driver.env!r})"

    def _lanes(self, indices: Indices) -> list[int]:
        if indices is None:
            return check_lanes(None, self.num_envs)
        listed = list(indices) if isinstance(indices, Iterable) else [indices]
        count = self.num_envs
        return check_lanes([i + count if -count <= i < 0 else i for i in listed], count)

    def _shows_masks(self, name: str) -> bool:
        """MaskablePPO calls `action_masks`. Many envs have that only as an info."""
        driver = self._driver
        if name != "action_masks":
            return False
        if self._has_masks is None:
            self._has_masks = not driver.lanes.has(name) and "action_mask" in self._first_info()
        return self._has_masks

    def _first_info(self) -> Info:
        env = self._driver.env
        if self._shown_infos or self._driver.host:
            return next(iter(self._shown_infos), {})
        return jax.eval_shape(env.reset, 0)[1].reset_info

    def _mask_of(self, lane: int) -> np.ndarray:
        self._driver.check_started("action_masks")
        return np.asarray(self._shown_infos[lane]["action_mask"], bool)
