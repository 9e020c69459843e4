"""Takes the last action again, by chance."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvec.core import Request, TimeStep, VecEnv, spaces
from jaxvec.core.seeds import STEP_STRIDE, Streams
from jaxvec.support.arguments import check_real
from jaxvec.support.pytrees import select, zeros_like
from jaxvec.wrappers.episode import EpisodeWrapper


class StickyAction(EpisodeWrapper):
    """With this `probability`, takes the episode's previous action in place of the new one.

    Each agent's action sticks on its own.
    """

    def __init__(self, env: VecEnv, probability: float) -> None:
        super().__init__(env)
        self.probability = check_real("probability", probability, 0, 1)
        if self.probability == 1:
            raise ValueError("probability must be below 1, or only the first action would count.")
        self._actors = (
            self.lineup.agents if self.lineup.is_by_agent(env.single_action_space) else ()
        )

    def on_reset(self, obs: Any, request: Request) -> tuple[Any, Any]:
        nothing = zeros_like(spaces.shapes(self.single_action_space, self.num_envs))
        has_acted = jnp.zeros((self.num_envs, *self._each), bool)
        return (Streams.from_keys(request.keys(self)), has_acted, nothing), obs

    def on_action(self, memory: Any, action: Any) -> tuple[Any, Any]:
        streams, has_acted, previous = memory
        draws = jax.vmap(lambda key: jax.random.uniform(key, self._each, jnp.float32))
        sticks = has_acted & (draws(streams.keys()) < self.probability)
        if self._actors:
            sticks = dict(zip(self._actors, sticks.T, strict=True))
        action = select(sticks, previous, action)
        return (streams.moved(STEP_STRIDE), jnp.ones_like(has_acted), action), action

    def on_step(self, memory: Any, ts: TimeStep) -> tuple[Any, TimeStep]:
        streams, has_acted, previous = memory
        if self._actors:
            has_acted = ~jnp.stack([ts.info["agent_joined"][name] for name in self._actors], 1)
        return (streams, has_acted, previous), ts

    @property
    def _each(self) -> tuple[int, ...]:
        """The shape of a lane's flags and draws."""
        return (len(self._actors),) if self._actors else ()
