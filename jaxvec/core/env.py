"""What the author of a pure env writes."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from jaxvec.core.timestep import Info, ResetResult
from jaxvec.support.layout import ONE_NUMBER
from jaxvec.support.pytrees import Struct, fields_of, is_traced


class _Default:
    """An attribute of instances alone, so that a subclass can still have a field of its name."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __get__(self, env: Any, _: type | None = None) -> Any:
        if env is None:
            raise AttributeError
        return self.read(env)


def agents_of(env: Any) -> tuple[Any, ...]:
    """Return the env's `agents`, if they are names that its spaces go by."""
    agents = env.agents
    if not (isinstance(agents, tuple | list) and all(isinstance(x, str | int) for x in agents)):
        return ()
    own = (env.observation_space, env.action_space) if agents else ()
    go_by_them = all(isinstance(space, Dict) and set(space) == set(agents) for space in own)
    return tuple(dict.fromkeys(agents)) if go_by_them else ()


def _one_number_each(env: Any) -> Space:
    return (
        Dict([(name, ONE_NUMBER) for name in agents]) if (agents := agents_of(env)) else ONE_NUMBER
    )


class Env(Struct):
    """One episode, unbatched. A subclass is a frozen dataclass and a pytree.

    Give it an `observation_space` and an `action_space`, as attributes or properties. Likewise
    give it a `reward_space` if the reward is not one number, and `agents`, a tuple of names, if
    several act together.
    """

    agents = _Default(lambda _: ())
    reward_space = _Default(_one_number_each)

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> Space: ...

        @property
        def action_space(self) -> Space: ...

    def reset(self, key: jax.Array) -> ResetResult:
        """Return `state, obs, info`."""
        raise NotImplementedError(f"{type(self).__name__} needs a reset(self, key) method.")

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Any, Any, Any, Any, Info]:
        """Return `state, obs, reward, terminated, truncated, info`."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a step(self, key, state, action) method."
        )

    def render(self, state: Any) -> np.ndarray:
        """Return a `uint8[H, W, 3]` picture. This runs on the host."""
        raise NotImplementedError(f"{type(self).__name__} has no render(self, state) method.")

    def _untraced(self) -> Self:
        """Return the env whose spaces count: this one, with each traced field at its default."""
        changes = {}
        for field in fields_of(self):
            value = getattr(self, field.name)
            if not is_traced(value):
                continue
            if isinstance(value, Env):
                changes[field.name] = value._untraced()
            elif field.default is not dataclasses.MISSING:
                changes[field.name] = field.default
            elif field.default_factory is not dataclasses.MISSING:
                changes[field.name] = field.default_factory()
        return self.replace(**changes) if changes else self

    def _read_options(self, options: Any) -> Any:
        """Return a reset's options as numbers, if `reset` takes them as a second argument."""
        raise TypeError(
            f"{type(self).__name__} takes no options=. Give a pure env its task with "
            "fields={name: array[num_envs]}."
        )

    def _in_play(self) -> "Env":
        """Return the env that plays an episode, if that has other fields than this one."""
        return self
