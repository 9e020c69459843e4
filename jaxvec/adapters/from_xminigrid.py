"""An XLand-MiniGrid env as an `Env`."""

from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Discrete

from jaxvec.adapters.common import ImportedEnv, Spaces, as_picture, raw_key, unbounded, without
from jaxvec.core import Env, ResetResult
from jaxvec.support import extras
from jaxvec.support.doors import check_door

_EXAMPLE = 'jv.from_xminigrid(*xminigrid.make("MiniGrid-DoorKey-8x8"))'


def from_xminigrid(env: Any, params: Any = None) -> Env:
    """Return an XLand-MiniGrid env, without its autoreset. Its other wrappers stay.

    `params`, which holds the ruleset, is a field: lanes can differ in it.
    """
    check_door("from_xminigrid", env, ("reset", "step", "num_actions"), _EXAMPLE)
    if params is None:
        raise TypeError(f"from_xminigrid needs the env's params too, as in `{_EXAMPLE}`.")
    with extras.needs("xminigrid"):
        from xminigrid import wrappers

    env = without(env, (wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper), "_env")
    obs = jax.eval_shape(env.reset, params, jax.random.PRNGKey(0)).observation
    return XLandEnv(env, Spaces(unbounded(obs), Discrete(env.num_actions(params))), params)


class XLandEnv(ImportedEnv):
    params: Any = None

    def reset(self, key: jax.Array) -> ResetResult:
        timestep = self.env.reset(self.params, raw_key(key))
        return timestep, timestep.observation, {}

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        timestep = self.env.step(self.params, state, action)
        flags = timestep.discount == 0, timestep.state.step_num >= self.params.max_steps
        return timestep, timestep.observation, timestep.reward, *flags, {}

    def render(self, state: Any) -> np.ndarray:
        return as_picture(self.env.render(self.params.replace(render_mode="rgb_array"), state))
