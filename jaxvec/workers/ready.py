"""Runs a ready vector env, Gymnasium's or EnvPool's, which does its own autoreset."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from jaxvec.errors import HostEnvError
from jaxvec.support.layout import map_space
from jaxvec.support.screenless import allow_drawing
from jaxvec.workers import gym_api
from jaxvec.workers.buffers import ALL_LANES, Buffers, Observed, Plan
from jaxvec.workers.group import EachLane, failure
from jaxvec.workers.runner import NO_LANE_CONTROL, Factory, Infos, LaneSpaces, Runner


class ReadyVector(Runner):
    controls_lanes = takes_lane_seeds = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_envpool = any(
            c.__module__.startswith("envpool.") for c in type(env.unwrapped).__mro__
        )
        self.has_single_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self.takes_lane_seeds |= self.has_single_envs
        if self.is_envpool and env.unwrapped.is_async:
            raise ValueError("EnvPool must be synchronous: make it with no batch_size.")
        # The metadata can be a dict that all vector envs of one id share, so the attribute leads.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        if mode is AutoresetMode.DISABLED:
            raise ValueError(
                "A ready vector env must autoreset, in same-step or next-step mode. For "
                'autoreset="disabled", pass from_gym an id or a factory.'
            )
        self.same_step = mode is AutoresetMode.SAME_STEP
        self.mode: Any = "same_step" if self.same_step else "next_step"
        self._idle = np.zeros(env.num_envs, bool)
        # The bytes of the mask that the next step must have.
        self._expected = (~self._idle).tobytes()
        # Gymnasium's wrapper reports an episode that has ended beside the next one's first info.
        self._about_ends: set[str] = set()
        while isinstance(env, VectorWrapper):
            if isinstance(env, RecordEpisodeStatistics):
                self._about_ends |= {env._stats_key, f"_{env._stats_key}"}
            env = env.env

    def spaces(self) -> list[LaneSpaces]:
        env = self.env
        # A wrapper that reduces MO-Gymnasium's rewards has no `reward_space` of its own.
        reward = gym_api.declared_reward(getattr(env, "reward_space", None))
        return [
            LaneSpaces(env.single_observation_space, env.single_action_space, reward)
        ] * env.num_envs

    def time_limit(self) -> int | None:
        return gym_api.time_limit(self.env)

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        raise TypeError("A ready vector env has no factory.")

    def attach(self, plan: Plan) -> Buffers:
        self.buffers = Buffers(plan, bytearray(plan.nbytes))
        return self.buffers

    def info_names(self) -> dict[str, bool]:
        return self.buffers.info_names()

    def settle(self) -> None:
        pass

    def step(self, keep_infos: bool) -> Infos | None:
        return self.begin_step(keep_infos)()

    def begin_step(self, keep_infos: bool) -> Callable[[], Infos | None]:
        buffers = self.buffers
        if buffers.mask.tobytes() != self._expected:
            raise HostEnvError(NO_LANE_CONTROL)
        receive = self._guarded("in a step", self._send, buffers.action)
        infos: Infos | None = ({}, {}) if keep_infos else None
        return partial(self._guarded, "in a step", self._end_step, receive, infos)

    def reset(self, seeds: Sequence[int] | None, options: Any, keep_infos: bool) -> Infos | None:
        if isinstance(options, EachLane):
            raise TypeError("A ready vector env takes the same options for all of its lanes.")
        seed = seeds if seeds is None or self.takes_lane_seeds else seeds[0]
        return self._guarded(
            "in a reset", self._reset, seed, options, ({}, {}) if keep_infos else None
        )

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        if name in ("render", gym_api.picture):
            allow_drawing()
            results = self.env.render()
        elif not callable(name):
            results = self._method("call")(name, *args, **kwargs)
        elif isinstance(self.env.unwrapped, SyncVectorEnv):
            return [name(self.env.unwrapped.envs[lane]) for lane in lanes]
        else:
            raise TypeError(
                f"{type(self.env.unwrapped).__name__} gives no access to one env. "
                "Pass from_gym an id or a factory instead."
            )
        return [None if results is None else results[lane] for lane in lanes]

    def get_attr(self, name: str) -> list[Any]:
        return list(self._method("get_attr")(name))

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        self._method("set_attr")(name, list(values))

    def close(self) -> None:
        self.env.close()

    def _restart(self, seed: Any, options: Any) -> Any:
        return self.env.reset(seed=seed, options=copy.deepcopy(options))

    def _send(self, action: Any) -> Callable[[], Any]:
        """Return the call that gives the step's results."""
        own = map_space(lambda _, __, x: x.copy(), self.buffers.plan.action_space, action)
        return partial(self.env.step, own)

    def _reset(self, seed: Any, options: Any, infos: Infos | None) -> Infos | None:
        obs, info = self._restart(seed, options)
        self._leave_idle(np.zeros_like(self._idle))
        self.buffers.after_reset.write_obs(ALL_LANES, obs)
        self._start_episodes(info, ~self._idle, infos)
        return infos

    def _end_step(self, receive: Callable[[], Any], infos: Infos | None) -> Infos | None:
        buffers = self.buffers
        obs, reward, *flags, info = receive()
        buffers.write_reward(ALL_LANES, reward)
        for name, values in zip(("terminated", "truncated"), flags, strict=True):
            if (shape := np.shape(values)) != self._idle.shape:
                raise ValueError(f"step gave {name} the shape {shape}, not {self._idle.shape}.")
            getattr(buffers, name)[:] = values
        self._take_obs(obs)
        done = buffers.terminated | buffers.truncated
        started = done if self.same_step else self._idle
        self._write_infos(buffers.after_step, info, ~started, infos and infos[0])
        if started.any():
            own = {k: v for k, v in gym_api.as_info(info).items() if k not in self._about_ends}
            sides = buffers.after_reset.obs, buffers.after_step.obs
            map_space(partial(_copy_lanes, started), buffers.plan.observation_space, *sides)
            self._start_episodes(own, started, infos)
        if not self.same_step:
            self._leave_idle(done)
        elif done.any():
            for lane in np.flatnonzero(done):
                buffers.after_step.write_obs(lane, info["final_obs"][lane])
            self._write_infos(buffers.after_step, self._last_info(info), done, infos and infos[0])
        return infos

    def _take_obs(self, obs: Any) -> None:
        self.buffers.after_step.write_obs(ALL_LANES, obs)

    def _leave_idle(self, lanes: np.ndarray) -> None:
        self._idle, self._expected = lanes, (~lanes).tobytes()

    def _last_info(self, info: Any) -> Any:
        """ALE has no `final_info`. Its one info is for both the last step and the reset."""
        if "final_info" not in info:
            return info
        return info["final_info"] | {k: v for k, v in info.items() if k in self._about_ends}

    def _start_episodes(self, info: Any, mask: np.ndarray, infos: Infos | None) -> None:
        self.buffers.waiting[mask] = True
        self._write_infos(self.buffers.after_reset, info, mask, infos and infos[1])

    def _write_infos(self, observed: Observed, info: Any, mask: np.ndarray, kept: Any) -> None:
        if kept is None and not self.buffers.plan.info_spaces:
            return
        for lane in np.flatnonzero(mask).tolist():
            own = _lane_info(gym_api.as_info(info), lane)
            observed.write_info(lane, own)
            if kept is not None:
                kept[lane] = copy.deepcopy(own)

    def _method(self, name: str) -> Any:
        if not self.has_single_envs:
            raise TypeError(f"{type(self.env.unwrapped).__name__} has no single envs for `{name}`.")
        return getattr(self.env.unwrapped, name)

    def _guarded(self, doing: str, fn: Callable[..., Any], *args: Any) -> Any:
        try:
            return fn(*args)
        except Exception as error:
            raise failure("a lane of the vector env", doing, error) from error


def _copy_lanes(mask: np.ndarray, _: Any, __: str, target: np.ndarray, source: np.ndarray) -> None:
    target[mask] = source[mask]


def _lane_info(info: Mapping[str, Any], lane: int) -> dict[str, Any]:
    """Pick one lane out of a dict of arrays in which `_name` says who reported `name`."""
    return {
        name: _lane_info(value, lane) if isinstance(value, Mapping) else value[lane]
        for name, value in info.items()
        if name not in ("final_obs", "final_info")
        and not (str(name).startswith("_") and name[1:] in info)
        and (f"_{name}" not in info or info[f"_{name}"][lane])
    }
