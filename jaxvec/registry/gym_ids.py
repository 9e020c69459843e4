"""Tells Gymnasium the ids of pure envs. Entry points are strings, so JAX is imported only later."""

from contextlib import suppress

import gymnasium

from jaxvec.registry.catalog import BUILT_IN, REWARD_THRESHOLDS


def name_of(id: str) -> str:
    """Return Gymnasium's id for one of jaxvec's. It can have only one namespace."""
    return f"jaxvec/{id.replace('/', '.')}"


def announce(id: str, max_episode_steps: int | None) -> None:
    """Register `id` with Gymnasium, unless its rules for ids, which are stricter, forbid it."""
    gymnasium.registry.pop(name_of(id), None)
    with suppress(gymnasium.error.Error):
        gymnasium.register(
            name_of(id),
            entry_point="jaxvec.exports.gym_makers:GymEnv",
            vector_entry_point="jaxvec.exports.gym_makers:make_vector",
            max_episode_steps=max_episode_steps,
            reward_threshold=REWARD_THRESHOLDS.get(id),
            kwargs={"jaxvec_id": id},
        )


def announce_built_in() -> None:
    for id, (_, max_episode_steps, _) in BUILT_IN.items():
        announce(id, max_episode_steps)
