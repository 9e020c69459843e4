"""Wrappers that take an action again."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvec import spaces, varying
from jaxvec.arguments import check_count, check_real
from jaxvec.core import Request, TimeStep, VecEnv, Wrapper
from jaxvec.pytrees import select, strong, zeros_like
from jaxvec.seeds import STEP_STRIDE, Streams
from jaxvec.wrappers.episode import EpisodeWrapper


class ActionRepeat(Wrapper):
    """Takes each action `repeats` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: VecEnv, repeats: int) -> None:
        super().__init__(env)
        self.require_lane_control("ActionRepeat")
        self.repeats = check_count("repeats", repeats)
        if env.max_episode_steps:
            self.max_episode_steps = -(-env.max_episode_steps // self.repeats)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        # One trace serves both for the shapes and for the loop.
        advance = jax.jit(lambda state, moving: strong(self.env.advance(state, action, moving)))

        def repeat(_: Any, carry: tuple[Any, TimeStep]) -> tuple[Any, TimeStep]:
            state, total = carry
            moving = active & ~total.done
            state, ts = advance(state, moving)
            total = select(moving, ts.replace(reward=total.reward + ts.reward), total)
            return varying.alike((state, total))

        nothing = zeros_like(jax.eval_shape(advance, state, active)[1])
        return jax.lax.fori_loop(0, self.repeats, repeat, varying.alike((state, nothing)))


class StickyAction(EpisodeWrapper):
    """With this `probability`, takes the episode's previous action in place of the new one."""

    def __init__(self, env: VecEnv, probability: float) -> None:
        super().__init__(env)
        self.probability = check_real("probability", probability, 0, 1)
        if self.probability == 1:
            raise ValueError("probability must be below 1, or only the first action would count.")

    def on_reset(self, obs: Any, request: Request) -> tuple[Any, Any]:
        nothing = zeros_like(spaces.shapes(self.single_action_space, self.num_envs))
        has_acted = jnp.zeros(self.num_envs, bool)
        return (Streams.from_keys(request.keys(self)), has_acted, nothing), obs

    def on_action(self, memory: Any, action: Any) -> tuple[Any, Any]:
        streams, has_acted, previous = memory
        draws = jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(streams.keys())
        action = select(has_acted & (draws < self.probability), previous, action)
        return (streams.moved(STEP_STRIDE), jnp.ones_like(has_acted), action), action
