"""Saves work in a parallel env that PettingZoo has converted from turns, as most of its own are.

The converter observes each agent before its move, and drops the result. That is a fifth of a step.
Another tenth goes to a wrapper which only checks that a reset came first.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gymnasium.utils.env_checker import data_equivalence


def skip_needless_work(env: Any, first_obs: Mapping[Any, Any]) -> None:
    """Call after each reset."""
    if type(env).__name__ != "aec_to_parallel_wrapper":
        return
    if _only_checks_order(env.aec_env):
        env.aec_env = env.aec_env.env
    _skip_dropped_observations(env.aec_env, first_obs)


def _only_checks_order(turns: Any) -> bool:
    own = {"env", "_has_reset", "_has_updated"}
    return type(turns).__name__ == "OrderEnforcingWrapper" and vars(turns).keys() <= own


def _skip_dropped_observations(turns: Any, first_obs: Mapping[Any, Any]) -> None:
    """An episode's first step shows whether observing has any effect."""
    last: Callable[..., Any] = partial(type(turns).last, turns)
    unseen = copy.deepcopy(dict(first_obs))

    def watch() -> Any:
        result = last()
        if not data_equivalence(result[0], unseen.pop(turns.agent_selection, None), exact=True):
            turns.last = last
        elif not unseen:
            turns.last = _nothing
        return result

    turns.last = watch


def _nothing() -> tuple[None, ...]:
    return (None,) * 5
