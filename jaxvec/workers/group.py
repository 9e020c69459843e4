"""Steps consecutive lanes one after another: the whole batch, or one worker's share."""

import copy
import math
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxvec.errors import HostEnvError
from jaxvec.support.layout import is_one_number, widest
from jaxvec.workers import gym_api
from jaxvec.workers.buffers import Buffers, Plan, action_splitter
from jaxvec.workers.parallel_game import GameInfo, ParallelGame
from jaxvec.workers.passing import Passing
from jaxvec.workers.runner import Factory, Infos, LaneSpaces, Runner

_IMMUTABLE = (float, int, str, np.number, np.bool_)


@dataclass(frozen=True)
class EachLane:
    """Reset options that differ between lanes."""

    options: Sequence[Any]


class Group(Runner):
    controls_lanes = True

    def __init__(self, factories: Sequence[Factory], first: int = 0, busy: Any = None) -> None:
        """`busy[0]` is kept at the lane being run, so that another process can name it."""
        self.lanes = range(first, first + len(factories))
        self.busy = [first] if busy is None else busy
        self.envs: dict[int, Any] = {}
        self.adapted: dict[int, Any] = {}
        self._spares: list[Any] = []

        def build(lane: int) -> None:
            env = factories[lane - first]()
            if any(env is other for other in self.envs.values()):
                raise ValueError("The factory returned an env that is already another lane's.")
            self.adapted[lane], self.envs[lane] = gym_api.adapt(env), env

        try:
            self._each(self.lanes, build, "while it was made")
        except BaseException:
            with suppress(HostEnvError):
                self.close()
            raise
        self.suits_any_thread = all(map(gym_api.suits_any_thread, self.envs.values()))

    def spaces(self) -> list[LaneSpaces]:
        return [gym_api.spaces_of(env, self.adapted[lane]) for lane, env in self.envs.items()]

    def time_limit(self) -> int | None:
        return gym_api.longest(map(gym_api.time_limit, self.envs.values()))

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        """It stays open as long as the others: closing an env can shut down what they share."""

        def ask(_: int) -> Any:
            env = factory()
            if not any(env is other for other in self.envs.values()):
                self._spares.append(env)
            return fn(env)

        return self._each(self.lanes[:1], ask, "while a spare one was tried")[0]

    def attach(self, plan: Plan, memory: Any = None) -> Buffers:
        self.buffers = buffers = Buffers(plan, bytearray(plan.nbytes) if memory is None else memory)
        share = slice(self.lanes.start, self.lanes.stop)
        self._read_actions = action_splitter(plan.action_space, buffers.action, share)
        # Memoryviews read and store a Python number several times quicker than NumPy does.
        self._flags: Any = buffers.mask.data, buffers.terminated.data, buffers.truncated.data
        self._rewards: Any = buffers.reward.data if is_one_number(plan.reward_space) else None
        self.adapted = {lane: _fitted(env, plan) for lane, env in self.adapted.items()}
        return self.buffers

    def give_objects(self, rows: Sequence[Any]) -> None:
        for lane, env in self.adapted.items():
            env.objects = rows[lane]

    def info_names(self) -> dict[str, bool]:
        return self.buffers.info_names()

    def settle(self) -> None:
        pass

    def step(self, keep_infos: bool) -> Infos | None:
        buffers, plan, busy = self.buffers, self.buffers.plan, self.busy
        (active, terminations, truncations), rewards = self._flags, self._rewards
        write_obs, envs = buffers.after_step.write_obs, self.adapted
        infos: Infos | None = ({}, {}) if keep_infos else None
        try:
            for lane, action in enumerate(self._read_actions(), self.lanes.start):
                if not active[lane]:
                    continue
                busy[0] = lane
                result = envs[lane].step(action)
                if type(result) is not tuple or len(result) != 5:
                    result = gym_api.as_five(result)
                obs, reward, terminated, truncated, info = result
                write_obs(lane, obs)
                if rewards is None:
                    buffers.write_reward(lane, reward)
                else:
                    rewards[lane] = reward if type(reward) is float else _as_reward(reward)
                terminations[lane], truncations[lane] = terminated, truncated
                if plan.info_spaces:
                    buffers.after_step.write_info(lane, gym_api.as_info(info))
                if infos and (type(info) is not dict or info):
                    infos[0][lane] = _copied(info)
                if (terminated or truncated) and plan.resets_at_once:
                    self._reset_lane(lane, None, None, infos)
        except Exception as error:
            raise failure(f"lane {busy[0]}", "in a step", error) from error
        return infos if infos and any(infos) else None

    def reset(self, seeds: Sequence[int] | None, options: Any, keep_infos: bool) -> Infos | None:
        infos: Infos | None = ({}, {}) if keep_infos else None

        def reset_lane(lane: int) -> None:
            own = (options.options[lane] or None) if isinstance(options, EachLane) else options
            self._reset_lane(
                lane, None if seeds is None else seeds[lane], copy.deepcopy(own), infos
            )

        self._each((i for i in self.lanes if self.buffers.mask[i]), reset_lane, "in a reset")
        return infos

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        """Call each env's method of this name. A function in place of a name is given the env."""

        def call_lane(lane: int) -> Any:
            if callable(name):
                return name(self.envs[lane])
            found = self._attribute(lane, name)
            return found(*args, **kwargs) if callable(found) else found

        doing = "outside a step" if callable(name) else f"in call({name!r})"
        return self._each((i for i in lanes if i in self.lanes), call_lane, doing)

    def get_attr(self, name: str) -> list[Any]:
        return self._each(self.lanes, lambda i: self._attribute(i, name), f"in get_attr({name!r})")

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        def set_lane(lane: int) -> None:
            gym_api.assign(self.envs[lane], name, values[lane])

        self._each(self.lanes, set_lane, f"in set_attr({name!r})")

    def replace(self, lane: int, env: Any) -> None:
        """Put `env` in a lane. The old one stays open: the new one may be a wrapper of it."""
        if any(env is other for i, other in self.envs.items() if i != lane):
            raise ValueError("This env is already another lane's.")
        adapted, plan = gym_api.adapt(env), self.buffers.plan
        old = plan.observation_space, plan.action_space
        new = gym_api.spaces_of(env, adapted)[:2]
        if (widest(old[0], new[0]), new[1]) != old:
            raise ValueError(f"A lane's spaces cannot change, from {old} to {new}.")
        self.adapted[lane], self.envs[lane] = _fitted(adapted, plan), env
        self.suits_any_thread &= gym_api.suits_any_thread(env)

    def close(self) -> None:
        envs = [*self.envs.items(), *((self.lanes.start, env) for env in self._spares)]
        self.envs, self.adapted, self._spares = {}, {}, []
        # The stack closes every env, even after one of them raises.
        with ExitStack() as stack:
            for lane, env in envs:
                if hasattr(env, "close"):
                    stack.callback(self._each, [lane], partial(_close, env), "in close()")

    def _reset_lane(self, lane: int, seed: int | None, options: Any, infos: Infos | None) -> None:
        arguments = {} if seed is None else {"seed": seed}
        if options is not None:
            arguments["options"] = options
        obs, info = gym_api.as_two(self.adapted[lane].reset(**arguments))
        self.buffers.after_reset.write_obs(lane, obs)
        if self.buffers.plan.info_spaces:
            self.buffers.after_reset.write_info(lane, gym_api.as_info(info))
        self.buffers.waiting[lane] = True
        if infos and (type(info) is not dict or info):
            infos[1][lane] = _copied(info)

    def _attribute(self, lane: int, name: str) -> Any:
        return gym_api.attribute(self.envs[lane], name)

    def _each(self, lanes: Iterable[int], fn: Callable[[int], Any], doing: str) -> list[Any]:
        results = []
        for lane in lanes:
            self.busy[0] = lane
            try:
                results.append(fn(lane))
            except Exception as error:
                raise failure(f"lane {lane}", doing, error) from error
        return results


def _fitted(adapted: Any, plan: Plan) -> Any:
    if isinstance(adapted, ParallelGame):
        adapted.wanted = plan.info_spaces
    return Passing(adapted, plan) if plan.opaque_parts else adapted


def _close(env: Any, _: int) -> None:
    env.close()


def _copied(info: Any) -> Any:
    """Copy an info in depth. Most hold only numbers, for which `deepcopy` is slow."""
    if type(info) is not dict:
        return copy.deepcopy(info.by_agent if isinstance(info, GameInfo) else gym_api.as_info(info))
    return {k: v if isinstance(v, _IMMUTABLE) else copy.deepcopy(v) for k, v in info.items()}


def _as_reward(reward: Any) -> float:
    if isinstance(reward, float | int):
        return float(reward)
    if math.prod(getattr(reward, "shape", [0])) != 1:
        raise TypeError(
            f"The reward must be one number, got {reward!r}. For several, give the env a "
            "`reward_space`, or pass one to from_gym."
        )
    return float(reward.item())


def failure(where: str, doing: str, error: Exception) -> HostEnvError:
    """Carry the traceback as text, which survives pickling and JAX's re-raising."""
    trace = "".join(traceback.format_exception(error))
    return HostEnvError(f"The env in {where} failed {doing}: {error}\n\n{trace}")
