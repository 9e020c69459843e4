"""The base of every wrapper."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import jax

from jaxvec.core import hooks
from jaxvec.core.backend import Side
from jaxvec.core.bounds import BoundsReading
from jaxvec.core.placement import Placement
from jaxvec.core.state import Request
from jaxvec.core.timestep import ResetResult, TimeStep
from jaxvec.core.vec_env import VecEnv, check_vec_env


class Wrapper(VecEnv):
    """Changes a `VecEnv` by overriding hooks. Those not overridden pass through to `self.env`."""

    # True in the copy that `frozen()` makes: such a wrapper learns nothing and writes nothing.
    is_frozen = False
    # The space whose bounds this wrapper gives itself, and the one whose bounds it read from its
    # env. See `bounds`.
    sets_bounds: Side | None = None
    reads_bounds: BoundsReading | None = None

    def __init__(self, env: VecEnv) -> None:
        check_vec_env(type(self).__name__, env)
        spaces_of_env = (
            env.single_observation_space,
            env.single_action_space,
            env.single_reward_space,
        )
        super().__init__(env.num_envs, env.autoreset, *spaces_of_env)
        self.env, self.placement = env, env.placement
        self.agents, self.lineup = env.agents, env.lineup
        self.done_keys = env.done_keys
        self.max_episode_steps = env.max_episode_steps

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hooks.check_overrides(cls)

    def start(self, request: Request) -> ResetResult:
        return self.env.start(request)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        return self.env.advance(state, action, active)

    def finish(self, state: Any, done: jax.Array) -> Any:
        return self.env.finish(state, done)

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        return self.env.restart(state, mask, request)

    def layers(self) -> Iterator[VecEnv]:
        yield self
        yield from self.env.layers()

    def frozen(self) -> Self:
        return self._frozen_copy

    def placed(self, placement: Placement) -> Self:
        twin = super().placed(placement)
        twin.env = self.env.placed(placement)
        return twin

    def close(self) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env!r})"

    @cached_property
    def _frozen_copy(self) -> Self:
        twin = copy.copy(self)
        twin.env, twin.is_frozen = self.env.frozen(), True
        return twin

    def check_hooks(self, request: Request) -> None:
        hooks.check_complete(self, Wrapper, request)
