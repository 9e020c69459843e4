"""What `gymnasium.make` and `gymnasium.make_vec` call for an id in the `jaxvec/` namespace."""

from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode

from jaxvec.core import Info, State, VecEnv
from jaxvec.exports.arrays import Kind
from jaxvec.exports.driver import Driver
from jaxvec.exports.lanes import RENDER_FPS
from jaxvec.exports.to_gym import GymVectorEnv
from jaxvec.registry import entries
from jaxvec.support.arguments import check_choice
from jaxvec.support.layout import map_space

_THE_LANE = np.ones(1, bool)


class GymEnv(gymnasium.Env):
    """One lane of a registered env. Gymnasium puts its own time limit around it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(self, jaxvec_id: str, render_mode: str | None = None, **fields: Any) -> None:
        self._driver = driver = Driver("gymnasium.make", _one_lane(jaxvec_id, fields))
        self.observation_space, self.action_space = driver.observation_space, driver.action_space
        self.metadata = driver.lanes.facts["metadata"]
        self.render_mode = _checked_render_mode(render_mode, self.metadata)
        # The flags of the episode's last step, which any further step repeats.
        self._flags = (False, False)
        self._has_started = False

    @property
    def state(self) -> State:
        return self._driver.state

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        # A masked reset with no seed is one compiled call.
        mask = _THE_LANE if self._has_started and seed is None else None
        outcome = self._driver.reset(seed, options, mask)
        self._flags, self._has_started = (False, False), True
        return self._observation(outcome.obs), self._driver.lane_infos(outcome.reset_infos)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        driver = self._driver
        batch = map_space(
            lambda _, __, part: np.asarray(part)[None], self.action_space, action, path="action"
        )
        outcome = driver.step(driver.read_action(batch))
        if not any(self._flags):
            self._flags = outcome.terminated.item(), outcome.truncated.item()
        info = driver.lane_infos(outcome.step_infos)[0]
        return self._observation(outcome.obs), outcome.reward.item(), *self._flags, info

    def render(self) -> Any:
        if self.render_mode is None:
            gymnasium.logger.warn('There is no picture: make the env with render_mode="rgb_array".')
            return None
        return self._driver.render()[0]

    def close(self) -> None:
        self._driver.close()

    def __getattr__(self, name: str) -> Any:
        if not self._is_the_models(name):
            raise AttributeError(f"This env has no attribute {name!r}.")
        return self._driver.lanes.get(name, [0])[0]

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_the_models(name):
            self._driver.set_attr(name, [value])
        else:
            super().__setattr__(name, value)

    def _is_the_models(self, name: str) -> bool:
        """The `Env`'s attributes are also this object's, but for those that Gymnasium defines."""
        is_own = name.startswith("_") or name.endswith("_space") or hasattr(GymEnv, name)
        return not is_own and "_driver" in vars(self) and hasattr(self._driver.env.model, name)

    def _observation(self, batch: Any) -> Any:
        return map_space(
            lambda leaf, _, part: part.item() if isinstance(leaf, Discrete) else part[0, ...],
            self.observation_space,
            batch,
        )


def make_vector(
    jaxvec_id: str,
    num_envs: int,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    render_mode: str | None = None,
    arrays: Kind = "numpy",
    device: Any = None,
    **make_kwargs: Any,
) -> GymVectorEnv:
    make_kwargs.setdefault("autoreset", AutoresetMode(autoreset_mode).name.lower())
    env = GymVectorEnv(entries.make(jaxvec_id, num_envs, **make_kwargs), arrays, device)
    _checked_render_mode(render_mode, env.metadata)
    return env


def _checked_render_mode(mode: Any, metadata: Info) -> str | None:
    choices: list[Any] = [None, *metadata["render_modes"]]
    check_choice("render_mode", mode, choices)
    return mode


def _one_lane(id: str, fields: dict[str, Any]) -> VecEnv:
    """Give equal requests one `VecEnv`, so that a list of single envs is compiled once."""
    is_plain = all(isinstance(value, int | float | str) for value in fields.values())
    make = _shared_lane if is_plain else _shared_lane.__wrapped__
    return make(id, entries.registry.get(id), **fields)


@lru_cache(32, typed=True)
def _shared_lane(id: str, _: entries.Entry | None, /, **fields: Any) -> VecEnv:
    """The entry is part of the key because an id can be registered again."""
    return entries.make(id, 1, autoreset="disabled", max_episode_steps=-1, **fields)
