"""A MuJoCo Playground env as an `Env`."""

from typing import Any

from jaxvec.adapters.common import without
from jaxvec.adapters.from_brax import BraxEnv, episode_length, refuse_batched_models
from jaxvec.core import Env
from jaxvec.support import extras
from jaxvec.support.doors import check_door

_LOAD = 'mujoco_playground.registry.load(name, config_overrides={"impl": "jax"})'


def from_playground(env: Any) -> Env:
    """Return a Playground env, without its autoreset and batching.

    An env with no `EpisodeWrapper` gets the `episode_length` and `action_repeat` of its config.
    """
    check_door("from_playground", getattr(env, "unwrapped", env), ("mjx_model", "step"), _LOAD)
    with extras.needs("playground"):
        from brax.envs.wrappers.training import EpisodeWrapper, VmapWrapper
        from mujoco_playground import wrapper

    if (impl := env.mjx_model.impl.value) != "jax":
        raise ValueError(
            f"This env uses MJX's {impl!r} implementation, whose state has arrays that all lanes "
            f"share, so one lane cannot be reset alone. Load it with `{_LOAD}`."
        )
    refuse_batched_models(env, wrapper.BraxDomainRandomizationVmapWrapper)
    env = without(env, (wrapper.BraxAutoResetWrapper, VmapWrapper), "env")
    config = getattr(env.unwrapped, "_config", {})
    if episode_length(env, EpisodeWrapper) is None and "episode_length" in config:
        env = EpisodeWrapper(env, config["episode_length"], config.get("action_repeat", 1))
    return BraxEnv.of(env, EpisodeWrapper)
