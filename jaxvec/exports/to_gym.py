"""Any `VecEnv` as a Gymnasium vector env."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from jaxvec.core import Info, State, VecEnv, spaces
from jaxvec.exports.arrays import Kind
from jaxvec.exports.driver import Driver, Outcome
from jaxvec.exports.infos import NOTHING, Report, add_columns, columns_of
from jaxvec.exports.neighbours import check_same_step_callers
from jaxvec.support.layout import LEAF_SPACES
from jaxvec.support.pytrees import fits_jax
from jaxvec.wrappers.monitor import monitor_of

_OWN_NAMES = ("final_obs", "final_info", "_final_obs", "_final_info")


def to_gym(env: VecEnv, arrays: Kind = "numpy", device: Any = None) -> "GymVectorEnv":
    """Return `env` as a `gymnasium.vector.VectorEnv`, in its own autoreset mode.

    Args:
        arrays: The kind of array that results are: "numpy", "jax" or "torch". Actions may be any.
        device: Where JAX arrays or tensors are put; by default, where the env runs.
    """
    return GymVectorEnv(env, arrays, device)


class GymVectorEnv(VectorEnv):
    def __init__(self, env: VecEnv, arrays: Kind = "numpy", device: Any = None) -> None:
        self._driver = driver = Driver("to_gym", env, arrays, device, own_names=_OWN_NAMES)
        self._kind, self.num_envs = arrays, driver.num_envs
        self.single_observation_space = driver.observation_space
        self.single_action_space = driver.action_space
        self.observation_space = spaces.batched(driver.observation_space, self.num_envs)
        self.action_space = spaces.batched(driver.action_space, self.num_envs)
        self._is_monitored = monitor_of(env) is not None
        self._has_infos = driver.same_step or self._is_monitored
        facts = driver.lanes.facts
        self.spec, self.render_mode = facts["spec"], facts["render_mode"]
        self.autoreset_mode = AutoresetMode[env.autoreset.upper()]
        self.metadata = dict(facts["metadata"], autoreset_mode=self.autoreset_mode)

    @property
    def state(self) -> State:
        """The jaxvec state, as `Monitor.stats` and the like take it."""
        return self._driver.state

    @property
    def envs(self) -> list[Any]:
        """The real envs, where they are in this process."""
        return self._driver.lane_objects()

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every lane, or those in `options["reset_mask"]`. Running statistics are kept."""
        if self._driver.same_step:
            check_same_step_callers()
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        outcome = self._driver.reset(seed, options, mask)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        return outcome.obs, self._converted(self._columns(outcome.reset_infos))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        driver = self._driver
        if driver.quick_step:
            # Each leaf is copied only as it is read.
            leaves = driver.quick_step(driver.read_action(actions))
            obs, reward, terminated, truncated = islice(leaves, 4)
            info = self._quick_info(terminated | truncated, leaves) if self._has_infos else {}
            return obs, reward, terminated, truncated, info
        outcome = driver.step(driver.read_action(actions))
        if driver.same_step:
            info = self._same_step_info(outcome)
        elif outcome.step_infos is NOTHING:
            info = {}
        else:
            info = self._converted(self._columns(outcome.step_infos, outcome.reset_infos))
        return *outcome[:4], info

    def render(self) -> tuple[Any, ...]:
        if self.render_mode in ("rgb_array", None):
            return tuple(self._driver.render())
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(self._driver.call(name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self._driver.get_attr(name))

    def set_attr(self, name: str, values: Any) -> None:
        self._driver.set_attr(name, values)

    def close_extras(self, **_: Any) -> None:
        self._driver.close()

    def __enter__(self) -> "GymVectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Leave the env open, which some versions of the base class do not: it may be in use."""

    def __repr__(self) -> str:
        return f"to_gym({self._driver.env!r})"

    def _quick_info(self, done: np.ndarray, rest: Iterator[np.ndarray]) -> Info:
        """Give what the general code below would, where the only infos are a plain monitor's."""
        if not len(lanes := done.nonzero()[0]):
            return {}
        driver, info = self._driver, {}
        final_obs = next(rest) if driver.same_step else None
        if self._is_monitored:
            mask, length, score = islice(rest, 3)
            episode = {"l": length, "_l": done.copy(), "r": score, "_r": done.copy()}
            episode["t"], episode["_t"] = driver.reporter.seconds_of(lanes), done.copy()
            info = {"episode": episode, "_episode": mask}
        if final_obs is not None:
            info["final_info"] = (
                {"episode": episode.copy(), "_episode": done.copy()} if info else {}
            )
            info["_final_obs"], info["_final_info"] = done, done.copy()
            rows = final_obs.take(lanes, 0).astype(driver.observation_space.dtype, copy=False)
            info["final_obs"] = self._column(rows, lanes)
        return info

    def _column(self, rows: Any, lanes: np.ndarray) -> np.ndarray:
        column = np.empty(self.num_envs, object)
        column[lanes] = np.fromiter(rows, object, len(lanes))
        return column

    def _same_step_info(self, outcome: Outcome) -> Info:
        stepped = outcome.step_infos
        done = np.logical_or(outcome.results.terminated, outcome.results.truncated)
        lanes = done.nonzero()[0]
        if not len(lanes):
            if stepped is NOTHING:
                return {}
            # Only an agent that joins late starts an episode on such a step.
            joined = [outcome.reset_infos] * (self._driver.env.lineup.lanes_a_game > 1)
            return self._converted(self._columns(stepped, *joined))
        info: Info = {"final_info": {}}
        if stepped is not NOTHING:
            info = self._columns(stepped.only(~done), outcome.reset_infos)
            info["final_info"] = self._columns(stepped.only(done))
            if self._driver.reporter.is_monitored:
                # Gymnasium has it here from its vector wrapper, and there from its single one.
                episode = {k: v for k, v in stepped.arrays.items() if k in ("episode", "_episode")}
                add_columns(info, episode, done)
        info["_final_obs"], info["_final_info"] = done, done.copy()
        info = self._converted(info)
        info["final_obs"] = self._final_obs(outcome, lanes)
        return info

    def _final_obs(self, outcome: Outcome, lanes: np.ndarray) -> Any:
        driver, space = self._driver, self.single_observation_space
        if self._kind == "jax" and isinstance(space, LEAF_SPACES):
            # One array is indexed by lane just as well, and a JAX array for each lane is slow.
            return driver.arrays.batch(space, outcome.results.final_obs)
        return self._column(driver.final_observations(outcome, lanes), lanes)

    def _columns(self, *reports: Report) -> Info:
        wholes = {lane: own for report in reports for lane, own in report.whole.items() if own}
        info = columns_of(wholes, self.num_envs) if wholes else {}
        for report in reports:
            add_columns(info, report.arrays, report.lanes)
        return info

    def _converted(self, info: Any) -> Any:
        if self._kind == "numpy":
            return info
        if isinstance(info, dict):
            return {name: self._converted(value) for name, value in info.items()}
        is_numeric = isinstance(info, np.ndarray) and info.dtype.kind in "biuf"
        # JAX would wrap a 64-bit integer around.
        is_safe = is_numeric and (self._kind != "jax" or fits_jax(info))
        return self._driver.arrays.convert(info) if is_safe else info
