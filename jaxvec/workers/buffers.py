"""The arrays through which a batch's actions and results pass, in one block of memory."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete

from jaxvec.support.layout import LEAF_SPACES, leaves, map_space
from jaxvec.support.opaque import opaque_parts

Writer = Callable[[Any, Any], None]

ALL_LANES = slice(None)

_CACHE_LINE = 64


@dataclass(frozen=True)
class Plan:
    """All that is needed to lay out the buffers, in this process or in a worker."""

    num_envs: int
    observation_space: Space
    action_space: Space
    reward_space: Space
    info_spaces: Mapping[str, Space]
    x64: bool
    resets_at_once: bool
    # Whether each step may bring back the new episodes' starts, however large they are.
    spares_calls: bool

    def narrow(self, dtype: Any) -> np.dtype:
        """Return the dtype that JAX would hold `dtype` in."""
        dtype = np.dtype(dtype)
        return dtype if self.x64 or dtype.itemsize < 8 else np.dtype(f"{dtype.kind}4")

    @cached_property
    def opaque_parts(self) -> list[tuple[str, Space]]:
        observed = opaque_parts(self.observation_space, "observation_space")
        return observed + opaque_parts(self.action_space, "action_space")

    @property
    def nbytes(self) -> int:
        return Buffers(self, None).nbytes


class Buffers:
    """Views of `memory`. With `None` they are only measured."""

    def __init__(self, plan: Plan, memory: Any) -> None:
        self.plan, self._memory, self.nbytes = plan, memory, 0
        # The lanes that a command applies to.
        self.mask = self.take(bool)
        # Actions keep the env's own dtypes.
        self.action = map_space(
            lambda leaf, _: self.take(leaf.dtype, leaf.shape), plan.action_space
        )
        self.reward = map_space(
            lambda leaf, _: self.take(plan.narrow(float), leaf.shape), plan.reward_space
        )
        self.write_reward = _writer(plan.reward_space, self.reward, "The reward")
        self.terminated, self.truncated = self.take(bool), self.take(bool)
        # The last value of each entry of the infos that this process has written.
        self.seen_infos: dict[Any, Any] = {}
        self.after_step, self.after_reset = Observed(self), Observed(self)
        # The lanes whose next episode already waits in `after_reset`.
        self.waiting = self.take(bool)

    def info_names(self) -> dict[str, bool]:
        numbers = int | float | np.number | np.bool_
        return {
            str(name): isinstance(value, numbers) or getattr(value, "shape", None) == ()
            for name, value in self.seen_infos.items()
        }

    def take(self, dtype: Any, shape: Any = ()) -> np.ndarray:
        shape, offset = (self.plan.num_envs, *shape), self.nbytes
        lines = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / _CACHE_LINE)
        self.nbytes += lines * _CACHE_LINE
        if self._memory is None:
            return np.broadcast_to(np.zeros((), dtype), shape)
        return np.ndarray(shape, dtype, self._memory, offset)


class Observed:
    """An observation and an info for each lane."""

    def __init__(self, buffers: Buffers) -> None:
        def take(leaf: Space, _: str) -> np.ndarray:
            return buffers.take(buffers.plan.narrow(leaf.dtype), leaf.shape)

        def take_whole(leaf: Any, path: str) -> np.ndarray:
            """Floats are rounded only as they cross into JAX, which an export can do without."""
            return buffers.take(leaf.dtype, leaf.shape) if leaf.dtype == float else take(leaf, path)

        plan = buffers.plan
        self.obs = map_space(take_whole, plan.observation_space)
        self.write_obs = _writer(plan.observation_space, self.obs, "The observation")
        # The leaves of the observation, and then of each info and its mask.
        self.arrays = leaves(plan.observation_space, self.obs)
        self.info: dict[str, Any] = {}
        self._info_writers, self._seen = [], buffers.seen_infos
        for name, space in plan.info_spaces.items():
            arrays, reported = map_space(take, space), buffers.take(bool)
            self.info |= {name: arrays, f"_{name}": reported}
            write = _writer(space, arrays, f"info[{name!r}]", exact=True)
            self._info_writers.append((name, write, reported, leaves(space, arrays)))
            self.arrays += [*leaves(space, arrays), reported]

    def adopt(self, obs: np.ndarray) -> None:
        """Use this array, which nothing else does, in place of a Box's own. That saves a copy."""
        self.obs = self.arrays[0] = obs
        self.write_obs = obs.__setitem__

    def write_info(self, lane: int, info: Mapping[str, Any]) -> None:
        self._seen.update(info)
        for name, write, reported, arrays in self._info_writers:
            reported[lane] = name in info
            if name in info:
                write(lane, info[name])
            else:
                for array in arrays:
                    array[lane] = 0


def action_splitter(space: Space, batch: Any, lanes: slice) -> Callable[[], list[Any]]:
    """Return what reads each lane's action, into memory that the env may keep or change."""
    if isinstance(space, Discrete):
        return batch[lanes].tolist
    if isinstance(space, LEAF_SPACES):
        rows = batch[lanes]
        return lambda: list(rows.copy()) if rows.ndim > 1 else list(map(np.array, rows))
    parts = [action_splitter(part, batch[key], lanes) for key, part in _parts(space)]

    def split() -> list[Any]:
        columns = [read() for read in parts]
        joined = zip(*columns, strict=True) if columns else [()] * (lanes.stop - lanes.start)
        if isinstance(space, Dict):
            return [dict(zip(space.spaces, row, strict=True)) for row in joined]
        return list(joined)

    return split


def _parts(space: Any) -> Iterable[tuple[Any, Space]]:
    return space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)


def _writer(space: Space, arrays: Any, name: str, exact: bool = False) -> Writer:
    """Return `write(lanes, value)`, which checks and copies a value for one lane or for all.

    With `exact`, an integer must not be rounded to fit a float.
    """
    if isinstance(space, LEAF_SPACES):
        return _leaf_writer(arrays, name, exact)
    writers = {k: _writer(part, arrays[k], f"{name}[{k!r}]", exact) for k, part in _parts(space)}
    is_dict = isinstance(space, Dict)

    def write(lane: Any, value: Any) -> None:
        if not (is_dict and type(value) is dict and value.keys() == writers.keys()):
            map_space(lambda *_: None, space, value, path=name)  # This checks the structure.
        for key, write_part in writers.items():
            write_part(lane, value[key])

    return write


def _leaf_writer(array: np.ndarray, name: str, exact: bool) -> Writer:
    shape, dtype = array.shape[1:], array.dtype
    # A tuple finds the very object at once, where a set would hash it.
    harmless = (dtype, np.dtype(float), np.dtype(np.float32)) if dtype.kind == "f" else (dtype,)
    takes_float = dtype.kind == "f" and not shape

    def write(lane: Any, value: Any) -> None:
        is_ready = type(value) is np.ndarray and value.shape == shape and value.dtype in harmless
        if (is_ready or (takes_float and isinstance(value, float))) and lane is not ALL_LANES:
            array[lane] = value
        else:
            array[lane] = _checked(value, array[lane].shape, dtype, name, exact)

    return write


def _checked(
    value: Any, shape: tuple[int, ...], dtype: np.dtype, name: str, exact: bool
) -> np.ndarray:
    array = np.asarray(value)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but its space calls for {shape}.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers that fit {dtype}, got {value!r}.")
    if exact and dtype.kind == "f" and array.dtype.kind in "iu":
        if (rounded := array.astype(dtype).tolist()) != array.tolist():
            raise ValueError(
                f"{name} is {array}, which {dtype} would round to {rounded}. Give info_keys an "
                "integer space for it, as in {name: Box(0, 2**31 - 1, (), int)}."
            )
    elif dtype.kind != "f" and array.dtype != dtype:
        with np.errstate(invalid="ignore"):
            lost = array.astype(dtype) != array
        if lost.any():
            hint = " Turn on jax_enable_x64 for 64-bit integers." if dtype.itemsize == 4 else ""
            raise ValueError(f"{name} holds {array[lost][0]}, which does not fit {dtype}.{hint}")
    return array
