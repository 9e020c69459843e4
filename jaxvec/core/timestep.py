"""What a step or a reset gives."""

from typing import Any

import jax

from jaxvec.support.pytrees import PyTree, Struct, select_shared

Info = dict[str, Any]
# `state, obs, info`
ResetResult = tuple[PyTree, PyTree, Info]


class TimeStep(Struct):
    """What a step gave, with a leading lane axis on every array.

    Hooks fill the first five fields; the engine derives the others.
    """

    obs: PyTree
    reward: PyTree
    terminated: jax.Array
    truncated: jax.Array
    info: Info
    final_obs: PyTree = None
    first: Any = None
    valid: Any = None
    reset_info: Any = None

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    @property
    def obs_info(self) -> Info:
        """The keys that `info` and `reset_info` share, from the one that goes with `obs`."""
        return select_shared(self.first, self.reset_info, self.info)
