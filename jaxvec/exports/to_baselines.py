"""Any `VecEnv` with the four-value interface of OpenAI Baselines and old gym."""

import copy
import operator
import secrets
from typing import Any, Self

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from jaxvec.backends.host import HostEnv
from jaxvec.core import Info, State, VecEnv, spaces
from jaxvec.core.seeds import HOST_SEEDS
from jaxvec.exports.arrays import Kind
from jaxvec.exports.call_order import CallOrderError, Pending
from jaxvec.exports.driver import Driver
from jaxvec.pictures.tiling import tile
from jaxvec.pictures.window import Window
from jaxvec.support.arguments import check_choice

Step = tuple[Any, Any, Any, list[Info]]

_RENDER_MODES = ("human", "rgb_array")
_OWN_NAMES = ("terminal_observation", "last_observation")


def to_baselines(
    env: VecEnv,
    arrays: Kind = "numpy",
    device: Any = None,
    allow_early_resets: bool = True,
    *,
    batched_spaces: bool = False,
) -> "BaselinesVecEnv":
    """Return `env` as a vector env whose `step` gives `obs, rewards, dones, infos`.

    Args:
        arrays: "numpy", "jax" or "torch". With "torch", observations are float tensors, rewards
            have the shape (N, 1), discrete actions may too, and `dones` stays a NumPy array.
        device: Where JAX arrays or tensors are put; by default, where the env runs.
        allow_early_resets: If false, a reset while any lane is in mid-episode is an error.
        batched_spaces: Give the spaces a lane axis, as old gym does and Baselines does not.
    """
    return BaselinesVecEnv(env, arrays, device, allow_early_resets, batched_spaces)


class BaselinesVecEnv:
    def __init__(
        self, env: VecEnv, arrays: Kind, device: Any, allow_early_resets: bool, batched_spaces: bool
    ) -> None:
        self._driver = driver = Driver(
            "to_baselines", env, arrays, device, four_values=True, own_names=_OWN_NAMES
        )
        self.num_envs, self.allow_early_resets = driver.num_envs, allow_early_resets
        self.single_observation_space = self.observation_space = driver.observation_space
        self.single_action_space = self.action_space = driver.action_space
        # Old gym's wrappers read this.
        self.is_vector_env = batched_spaces
        if batched_spaces:
            self.observation_space = spaces.batched(driver.observation_space, self.num_envs)
            self.action_space = spaces.batched(driver.action_space, self.num_envs)
        facts = driver.lanes.facts
        self.spec, self.reward_range = facts["spec"], facts["reward_range"]
        # The key was renamed in gym 0.22.
        modes = {key: list(_RENDER_MODES) for key in ("render.modes", "render_modes")}
        self.metadata = dict(facts["metadata"], **modes)

        self._kind, self._pending, self._window = arrays, Pending(), Window()
        self._next_seeds: Any = None
        # The seed and options of the last `reset_async`.
        self._asked: tuple[Any, Any] = None, None
        self._is_mid_episode = False

    @property
    def state(self) -> State:
        """The jaxvec state, as `Monitor.stats` and the like take it."""
        return self._idle("state").state

    @property
    def closed(self) -> bool:
        return self._driver.closed

    @property
    def unwrapped(self) -> Self:
        return self

    def seed(self, seed: Any = None) -> Any:
        """Seed the next reset, lane i with `seed + i` or `seed[i]`, and return the seeds."""
        self._driver.check_open()
        self._next_seeds = self._driver.lane_seeds(
            secrets.randbelow(HOST_SEEDS) if seed is None else seed
        )
        return self._next_seeds

    def reset(self, *, seed: Any = None, options: Any = None, return_info: bool = False) -> Any:
        """Start every lane afresh, and drop any pending call. Running statistics are kept."""
        self._allow_reset()
        obs, infos = self._reset(seed, options)
        return (obs, infos) if return_info else obs

    def reset_async(self, seed: Any = None, return_info: bool = False, options: Any = None) -> None:
        self._allow_reset()
        self._asked = seed, options
        self._pending.begin("reset", lambda: (*self._reset(seed, options), return_info))

    def reset_wait(
        self,
        timeout: float | None = None,
        return_info: bool = False,
        *,
        seed: Any = None,
        options: Any = None,
    ) -> Any:
        """Old gym gives `seed` and `options` to both halves, or only to this one."""
        given = zip((seed, options), self._asked, strict=True)
        is_new = any(x is not None and not data_equivalence(x, old, True) for x, old in given)
        if is_new and self._pending.name == "reset":
            seed = self._asked[0] if seed is None else seed
            self.reset_async(seed, self._collect("reset", timeout)[2], options or self._asked[1])
        obs, infos, was_asked = self._collect("reset", timeout)
        return (obs, infos) if return_info or was_asked else obs

    def step(self, actions: Any) -> Step:
        return self._step(self._idle("step").read_action(actions))

    def step_async(self, actions: Any) -> None:
        """Begin a step, which runs while the caller does other work."""
        self._driver.check_started("step_async")
        self._pending.check_none("step_async")
        # The caller may reuse its array at once.
        action = copy.deepcopy(self._driver.read_action(actions))
        self._pending.begin("step", self._step, action)

    def step_wait(self, timeout: float | None = None) -> Step:
        return self._collect("step", timeout)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(self._idle("call").call(name, args, kwargs))

    def call_async(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._driver.check_open()
        self._pending.begin("call", self._driver.call, name, args, kwargs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return tuple(self._collect("call", timeout))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self._idle("get_attr").get_attr(name))

    def set_attr(self, name: str, values: Any) -> None:
        self._idle("set_attr").set_attr(name, values)

    def get_images(self) -> list[np.ndarray]:
        return list(self._idle("render").render())

    def render(self, mode: str = "human") -> Any:
        """Return the lanes' pictures as one grid, or show it and say whether the window is open."""
        check_choice("mode", mode, _RENDER_MODES)
        grid = tile(self.get_images())
        return grid if mode == "rgb_array" else self._window.show(grid)

    def close(self, timeout: float | None = None, terminate: bool = False) -> None:
        """The arguments are old gym's. Here it is `from_gym`'s `timeout` that bounds the wait."""
        self._pending.close()
        self._window.close()
        self._driver.close()

    def __len__(self) -> int:
        return self.num_envs

    def __getitem__(self, lane: int | slice) -> Any:
        if isinstance(lane, slice):
            return [self[i] for i in range(self.num_envs)[lane]]
        return self._host().lane_env(self._game_of(lane))

    def __setitem__(self, lane: int, env: Any) -> None:
        self._host().replace_lane_env(self._game_of(lane), env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"to_baselines({self._driver.env!r})"

    def _allow_reset(self) -> None:
        self._driver.check_open()
        self._pending.settle()
        if self._is_mid_episode and not self.allow_early_resets:
            raise CallOrderError(
                "reset() was called in mid-episode, and allow_early_resets is False. Lanes reset "
                "themselves when they are done; to reset sooner, pass allow_early_resets=True."
            )
        self._pending.discard()

    def _reset(self, seed: Any, options: Any) -> tuple[Any, list[Info]]:
        planned, self._next_seeds = self._next_seeds, None
        outcome = self._driver.reset(planned if seed is None else seed, options)
        self._is_mid_episode = False
        return outcome.obs, self._driver.lane_infos(outcome.reset_infos)

    def _step(self, action: Any) -> Step:
        driver = self._driver
        outcome = driver.step(action)
        terminated, truncated = map(np.asarray, outcome.results[2:4])
        infos, dones = driver.lane_infos(outcome.step_infos), terminated | truncated
        lanes = dones.nonzero()[0]
        self._is_mid_episode = len(lanes) < self.num_envs
        if len(lanes):
            for lane, obs in zip(lanes, driver.final_observations(outcome, lanes), strict=True):
                info = infos[lane]
                info["terminal_observation"] = info["last_observation"] = obs
                if truncated[lane]:
                    info["TimeLimit.truncated"] = not terminated[lane]
                    if not terminated[lane]:
                        info["bad_transition"] = True
        if self._kind == "torch":
            return outcome.obs, outcome.reward.float()[:, None], dones, infos
        return outcome.obs, outcome.reward, driver.arrays.convert(dones), infos

    def _collect(self, name: str, timeout: float | None) -> Any:
        self._driver.check_open()
        return self._pending.collect(name, timeout)

    def _idle(self, user: str) -> Driver:
        self._pending.check_none(user)
        return self._driver

    def _game_of(self, lane: int) -> int:
        return range(self.num_envs)[operator.index(lane)] // self._driver.env.lineup.lanes_a_game

    def _host(self) -> HostEnv:
        driver = self._idle("env[i]")
        driver.check_open()
        if driver.host is None:
            raise TypeError(
                "A pure env's lanes are not objects: env[i] needs jv.from_gym(..., workers=0). "
                "Use get_attr and set_attr for their fields."
            )
        return driver.host
