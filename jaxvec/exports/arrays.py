"""Turns results into the caller's kind of array, and the caller's actions into JAX's."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from jaxvec.core import spaces
from jaxvec.support import extras
from jaxvec.support.arguments import check_choice
from jaxvec.support.layout import LEAF_SPACES, map_space
from jaxvec.support.pytrees import PyTree

Kind = Literal["numpy", "jax", "torch"]

_MAX_COPIED = 2**15


class NumpyArrays:
    """Every result is the caller's own, to keep or to write to."""

    # Whether the caller cannot change an array that it is given.
    immutable = False

    def takes_jax(self, platform: str, obs: PyTree) -> bool:
        """Say whether results are better given as JAX's own arrays than through the host."""
        return False

    def convert(self, array: Any, dtype: Any = None) -> Any:
        """Take over a JAX or NumPy array that nothing else uses."""
        return np.asarray(array, dtype) if type(array) is np.ndarray else np.array(array, dtype)

    def rows(self, array: Any, lanes: np.ndarray, dtype: Any) -> list[Any]:
        return list(np.asarray(array).take(lanes, 0).astype(dtype, copy=False))

    def batch(self, space: Space, obs: PyTree) -> PyTree:
        """Convert observations, to the space's own dtypes where the kind has them."""
        if type(space) is Box:
            return self.convert(obs, space.dtype)
        return map_space(lambda leaf, _, part: self.convert(part, leaf.dtype), space, obs)

    def split(self, space: Space, obs: PyTree, lanes: np.ndarray) -> list[PyTree]:
        """Convert the observation of each of `lanes`."""
        if isinstance(space, LEAF_SPACES):
            return self.rows(obs, lanes, space.dtype)
        parts = map_space(lambda leaf, _, part: self.rows(part, lanes, leaf.dtype), space, obs)
        return [
            map_space(lambda _, __, rows, i=i: rows[i], space, parts) for i in range(len(lanes))
        ]


class JaxArrays(NumpyArrays):
    immutable = True

    def __init__(self, device: Any) -> None:
        self.device = jax.devices(device)[0] if isinstance(device, str) else device

    def takes_jax(self, platform: str, obs: PyTree) -> bool:
        return True

    def convert(self, array: Any, dtype: Any = None) -> Any:
        is_ready = self.device is None and isinstance(array, jax.Array)
        return array if is_ready else jax.device_put(array, self.device)

    def rows(self, array: Any, lanes: np.ndarray, dtype: Any) -> list[Any]:
        return jax.device_put(super().rows(array, lanes, dtype), self.device)


class TorchArrays(NumpyArrays):
    def __init__(self, device: Any, as_float: bool) -> None:
        with extras.needs("torch"):
            import torch

        self._torch, self._as_float = torch, as_float
        self.device = None if device is None else torch.device(device)
        # Fail now, and not at the first step, if there is no such device.
        torch.empty(0, device=self.device)
        self._shares = False

    def takes_jax(self, platform: str, obs: PyTree) -> bool:
        if platform == "cpu":
            # A small array is copied sooner than DLPack can describe it.
            self._shares = any(leaf.size > _MAX_COPIED for leaf in jax.tree.leaves(obs))
        else:
            wanted = self.device is None or self.device.type == "cuda"
            self._shares = platform == "gpu" and wanted and self._torch.cuda.is_available()
        return self._shares

    def convert(self, array: Any, dtype: Any = None) -> Any:
        if self._shares and isinstance(array, jax.Array):
            tensor = self._torch.from_dlpack(array)
            if dtype is not None and dtype != array.dtype:
                tensor = tensor.to(getattr(self._torch, np.dtype(dtype).name))
        else:
            tensor = self._torch.from_numpy(super().convert(array, dtype))
        if self._as_float and dtype is not None:
            tensor = tensor.float()
        return tensor if self.device is None else tensor.to(self.device)

    def rows(self, array: Any, lanes: np.ndarray, dtype: Any) -> list[Any]:
        if self._shares:
            return list(self.convert(jax.device_put(array), dtype)[lanes])
        return list(self.convert(np.asarray(array).take(lanes, 0), dtype))


def choose(kind: Kind, device: Any, float_tensors: bool) -> NumpyArrays:
    check_choice("arrays", kind, get_args(Kind))
    if kind == "torch":
        return TorchArrays(device, float_tensors)
    if kind == "jax":
        return JaxArrays(device)
    if device is not None and str(device) != "cpu":
        raise ValueError(f'NumPy arrays cannot be on {device!r}: pass arrays="torch" or "jax".')
    return NumpyArrays()


def action_reader(space: Space, num_envs: int, is_lenient: bool) -> Callable[[Any], PyTree]:
    """Return a function that checks a batch of actions, and gives NumPy or JAX arrays.

    If it `is_lenient`, actions may have a first axis of 1, and a Discrete's a last one.
    """

    def plain(leaf: Space, _: str, part: Any) -> Any:
        if hasattr(part, "detach"):
            # NumPy has no bfloat16.
            part = (part.double() if part.is_floating_point() else part).numpy(force=True)
        if not isinstance(part, jax.Array):
            part = np.asarray(part)
        shape = (num_envs, *(leaf.shape or ()))
        columns = [(num_envs, 1), (1, num_envs, 1)] * isinstance(leaf, Discrete)
        if is_lenient and part.shape in ((1, *shape), *columns):
            part = part.reshape(shape)
        # SB3 gives floats for several discrete choices, as for any array.
        is_many = not (isinstance(leaf, Discrete) or spaces.is_float(leaf))
        if (
            is_many
            and part.dtype.kind == "f"
            and (abs(part) < 2**31).all()
            and not (part % 1).any()
        ):
            return part.astype(np.int32)
        return part

    def read_any(action: Any) -> PyTree:
        if _is_by_lane(space, action, num_envs):
            action = map_space(lambda _, __, *rows: np.stack(rows), space, *action, path="action")
        return spaces.as_action(space, map_space(plain, space, action, path="action"), num_envs)

    is_usual = spaces.usual_action_test(space, num_envs)
    is_one_array = isinstance(space, LEAF_SPACES)

    def read(action: Any) -> PyTree:
        if is_one_array and type(action) is not np.ndarray:
            action = plain(space, "action", action)
        return action if type(action) is np.ndarray and is_usual(action) else read_any(action)

    return read


def _is_by_lane(space: Space, action: Any, num_envs: int) -> bool:
    """Say whether actions of several parts come as SB3 has them, in a list with one a lane."""
    if not (isinstance(action, list | np.ndarray) and isinstance(space, Dict | Tuple)):
        return False
    if isinstance(space, Tuple) and len(action) == len(space):
        if len(space) == num_envs and all(isinstance(entry, tuple) for entry in action):
            raise ValueError("This list could be by lane or by part. Pass a tuple of arrays.")
        return False
    return len(action) == num_envs
