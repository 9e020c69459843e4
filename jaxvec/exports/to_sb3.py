"""Any `VecEnv` as a Stable-Baselines3 `VecEnv`."""

from typing import Any

from jaxvec.core import VecEnv
from jaxvec.support import extras


def to_sb3(env: VecEnv) -> Any:
    """Return `env` as a `stable_baselines3.common.vec_env.VecEnv`."""
    with extras.needs("sb3"):
        from jaxvec.exports.sb3_env import SB3VecEnv

    return SB3VecEnv(env)
