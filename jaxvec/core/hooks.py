"""Finds the hooks that the author of a wrapper forgot, or overrode in the wrong place."""

import copy
from typing import Any

import jax

from jaxvec.support.pytrees import same_structure

_HOOK_FOR = {"step": "advance", "reset": "start and restart", "reset_where": "restart"}


def check_overrides(cls: type) -> None:
    for method, hook in _HOOK_FOR.items():
        if method in vars(cls):
            raise TypeError(
                f"{cls.__name__} overrides {method}(), which autoreset and outer wrappers never "
                f"call. Override {hook} instead."
            )


def check_complete(wrapper: Any, base: Any, request: Any) -> None:
    """Trace `start`, and ask for the hooks that must match what it changed."""
    cls = type(wrapper)
    missing = [
        hook
        for hook in ("advance", "finish", "restart")
        if getattr(cls, hook) is getattr(base, hook)
    ]
    if cls.start is base.start or not missing or cls.start.__module__.startswith("jaxvec."):
        return

    def probe() -> None:
        state, obs, _ = inner = wrapper.env.start(request)
        spy = copy.copy(wrapper)
        spy.env = copy.copy(wrapper.env)
        spy.env.start = lambda _: inner
        own_state, own_obs, _ = spy.start(request)
        if not same_structure(own_state, state):
            raise TypeError(
                f"{cls.__name__}.start adds state of its own, so it must also override "
                f"{' and '.join(missing)}, to hand self.env the inner state alone. "
                "jv.EpisodeWrapper does that for state that lasts one episode."
            )
        same_obs = [*map(id, jax.tree.leaves(own_obs))] == [*map(id, jax.tree.leaves(obs))]
        if "restart" in missing and not same_obs:
            raise TypeError(
                f"{cls.__name__}.start changes the observation, so it must also override restart, "
                "which starts every later episode."
            )

    jax.eval_shape(probe)
