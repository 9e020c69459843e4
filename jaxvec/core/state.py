"""The state of a whole stack, and the request that a reset passes down it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax

from jaxvec.core import spaces
from jaxvec.core.masks import Canvas
from jaxvec.core.seeds import LAYER_STRIDE, Seeds, Streams
from jaxvec.support.pytrees import PyTree, Struct, static

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


class Request(Struct):
    """Why episodes are being started: a call's arguments, or an autoreset."""

    streams: Streams
    seed: Seeds | None = None
    fields: Mapping[str, PyTree] | None = None
    options: Any = static(None)
    auto: bool = static(False)
    every_lane: bool = static(False)
    # True in a `start` that only builds a state, which a `restart` of every lane then resets.
    draft: bool = static(False)
    canvas: Canvas | None = static(None)
    # In an autoreset, the state of the whole stack before this step.
    before_step: PyTree = None

    def canvas_for(self, layer: "VecEnv", mask: jax.Array) -> Canvas | None:
        """Return the canvas, if `layer` may write the masked lanes' observations onto it."""
        like = spaces.shapes(layer.single_observation_space, layer.num_envs)
        return self.canvas if self.canvas and self.canvas.takes(mask, like) else None

    def keys(self, layer: "VecEnv") -> jax.Array:
        """Return a key a lane that no other layer, and no other episode, is given."""
        depth = len(list(layer.layers())) - 1
        return self.streams.moved(depth * LAYER_STRIDE).keys()


class State(Struct):
    """The state of a whole stack. Pass it on as it is; `X.stats` and `env_state` read it."""

    inner: PyTree
    streams: Streams
    # The lanes that wait for a reset. None in same-step mode, where no lane ever does.
    idle: Any
    # The last `(obs, obs_info)`, which idle lanes go on showing when autoreset is disabled.
    shown: Any
    made_by: str = static()

    @property
    def num_envs(self) -> int:
        return self.streams.low.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap` or `scan` has added, if any."""
        return self.streams.low.shape[:-1]


class Pending(Struct):
    """A step that `send` has begun. Pass it to `recv` as it is."""

    state: State
    action: PyTree
