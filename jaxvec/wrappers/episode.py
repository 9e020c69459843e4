"""The short way to write a wrapper that remembers something for the length of an episode."""

from typing import Any

import jax

from jaxvec.core import Request, ResetResult, TimeStep, Wrapper
from jaxvec.support.pytrees import PyTree, conform, has_lane_axis, select


class EpisodeWrapper(Wrapper):
    """A wrapper with a per-lane `memory`, which is made afresh for each episode.

    Override any of the three methods below. They see whole batches, and never a mask: the
    memory of a lane that did not move, or did not restart, is kept for you.
    """

    def on_reset(self, obs: PyTree, request: Request) -> tuple[PyTree, PyTree]:
        """Return the `memory, obs` that start an episode."""
        return None, obs

    def on_action(self, memory: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        """Return the `memory, action` to step the inner env with."""
        return memory, action

    def on_step(self, memory: PyTree, ts: TimeStep) -> tuple[PyTree, TimeStep]:
        """Return the `memory, ts` after the inner env's step."""
        return memory, ts

    def start(self, request: Request) -> ResetResult:
        inner, obs, info = self.env.start(request)
        memory, obs = self.on_reset(obs, request)
        if not has_lane_axis(memory, self.num_envs):
            raise ValueError(
                f"{type(self).__name__}.on_reset must give each array of its memory a leading "
                f"axis of {self.num_envs} lanes."
            )
        return (inner, memory), obs, info

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        inner, old = state
        memory, action = self.on_action(old, action)
        inner, ts = self.env.advance(inner, action, active)
        memory, ts = self.on_step(memory, ts)
        return (inner, self._keep(active, memory, old)), ts

    def finish(self, state: Any, done: jax.Array) -> Any:
        inner, memory = state
        return self.env.finish(inner, done), memory

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        inner, old = state
        inner, obs, info = self.env.restart(inner, mask, request)
        memory, obs = self.on_reset(obs, request)
        return (inner, self._keep(mask, memory, old)), obs, info

    def _keep(self, changed: jax.Array, memory: PyTree, old: PyTree) -> PyTree:
        return select(changed, conform(memory, old, f"{type(self).__name__}'s memory"), old)
