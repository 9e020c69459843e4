"""A Navix env as an `Env`."""

from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Discrete

from jaxvec.adapters.common import ImportedEnv, Spaces, as_picture, box, detached, raw_key
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.doors import check_door


def from_navix(env: Any) -> Env:
    """Return a Navix env, without its autoreset."""
    needed = ("reset", "_step", "max_steps")
    check_door("from_navix", env, needed, 'jv.from_navix(navix.make("Navix-Empty-8x8-v0"))')
    obs = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).observation
    declared = env.observation_space
    observation_space = box(obs, declared.minimum, declared.maximum)
    return NavixEnv(env, Spaces(observation_space, Discrete(int(env.action_space.maximum) + 1)))


class NavixEnv(ImportedEnv):
    def reset(self, key: jax.Array) -> ResetResult:
        timestep = self.env.reset(raw_key(key))
        return timestep, timestep.observation, {}

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        # `step` is this under the library's own autoreset.
        timestep = self.env._step(detached(state), action)
        flags = timestep.is_termination(), timestep.t >= self.env.max_steps
        return timestep, timestep.observation, timestep.reward, *flags, {}

    def render(self, state: Any) -> np.ndarray:
        with extras.needs("navix"):
            from navix import observations

        return as_picture(jax.jit(observations.rgb)(state.state))
