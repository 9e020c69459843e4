"""A Pgx game as an `Env`, whose players take turns."""

from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxvec.adapters.common import ImportedEnv, Spaces, box, raw_key
from jaxvec.core import Env, Info, ResetResult
from jaxvec.support.doors import check_door


def from_pgx(env: Any) -> Env:
    """Return a Pgx game. The observation, the action and `obs_info` are the mover's.

    The reward is a vector by player id, or one number in a game of one player.
    """
    check_door("from_pgx", env, ("init", "step"), 'jv.from_pgx(pgx.make("connect_four"))')
    first = jax.eval_shape(env.init, jax.random.PRNGKey(0))
    reward = Box(-np.inf, np.inf, first.rewards.shape if first.rewards.size > 1 else ())
    moves = Discrete(len(first.legal_action_mask))
    return PgxEnv(env, Spaces(box(first.observation), moves, reward))


class PgxEnv(ImportedEnv):
    def reset(self, key: jax.Array) -> ResetResult:
        state = self.env.init(raw_key(key))
        return state, state.observation, _turn(state)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        state = self.env.step(state, action, raw_key(key))
        reward = state.rewards.reshape(self.reward_space.shape)
        return state, state.observation, reward, state.terminated, state.truncated, _turn(state)

    def render(self, state: Any) -> np.ndarray:
        raise NotImplementedError(
            "Pgx draws SVG, not arrays. Use env.env_state(state).save_svg(path)."
        )


def _turn(state: Any) -> Info:
    return {"player": state.current_player, "action_mask": state.legal_action_mask}
