"""What only the innermost env of a stack has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxvec.core.env import Env
from jaxvec.core.seeds import Seeds, Streams
from jaxvec.core.state import State
from jaxvec.support.pytrees import PyTree

Side = Literal["observation", "action"]

_PURE = "a pure env (from jv.make or jv.vectorize)"
_HOST = "a host env (from jv.from_gym)"


class Backend:
    """A backend inherits from this and then from `VecEnv`, and overrides what it has."""

    # False where single lanes cannot be held or reset.
    controls_lanes = True
    # False where seeding was done for good when the env was made.
    takes_seeds = True
    # True where `run` waits for its results.
    run_waits = False
    # True where the env was built from traced values.
    has_traced_fields = False
    # Where rewards or episodes are not the game's own: the infos that a `Monitor` reads instead.
    score_key: str | None = None
    game_over_key: str | None = None

    def run(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call compiled code that uses this env, and raise a host env's error as itself."""
        return fn(*args)

    def begin_step(self, state: State, advance: Callable[[State], Any]) -> State:
        """Start the work that `advance(state)` asks for, if it can run while the caller goes on.

        Return the state whose step then ends that work.
        """
        return state

    def before_recv(self, state: State) -> State:
        """Return the state that `begin_step` gave, once the caller's own work has been done."""
        return state

    def check_usable(self) -> None:
        """Refuse a call at its start, where JAX itself might hang."""

    def check_compilable(self) -> None:
        """Refuse spaces that only an export can serve."""

    def traced_options(self, options: Any) -> PyTree:
        """Return a reset's options as arguments of compiled code, or None if they cannot be."""
        return None

    def accept_reset(self, seed: Seeds | None, options: Any, fields: Any) -> Any:
        """Refuse the arguments that this backend cannot take, and return `fields` as arrays."""
        return fields

    def unseeded_streams(self) -> Streams:
        raise ValueError(
            "reset() needs a seed, as in reset(0), or a state= with as many lanes, whose streams "
            "it continues."
        )

    def bounds_move(self, side: Side, fields: Mapping[str, PyTree]) -> bool:
        """Say whether the true bounds can differ from the space's, given these per-lane fields."""
        return False

    def require_lane_control(self, user: str) -> None:
        """Refuse `user`, which ends, repeats or restarts single lanes, if the backend cannot."""
        if not self.controls_lanes:
            raise TypeError(
                f"{user} needs control of single lanes, which from_atari and a ready vector env do "
                "not give. Pass from_gym an id or a factory instead."
            )

    @property
    def model(self) -> Env:
        raise self._lacks("model", _PURE)

    def env_state(self, state: State) -> PyTree:
        raise self._lacks("env_state", _PURE)

    def render(self, state: State, lanes: Sequence[int] | None = None) -> np.ndarray:
        raise self._lacks("render", "a backend that draws")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        raise self._lacks("call", _HOST)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        raise self._lacks("get_attr", _HOST)

    def set_attr(self, name: str, values: Any) -> None:
        raise self._lacks("set_attr", _HOST)

    def _lacks(self, name: str, needed: str) -> TypeError:
        return TypeError(f"`{name}` needs {needed}, and this is {self._described()}.")

    def _described(self) -> str:
        return "an env with only the four hooks" if type(self) is Backend else repr(self)


def describe_batch(env: Any) -> str:
    """Return the part of a backend's `repr` that all backends share."""
    return f"num_envs={env.num_envs}, autoreset={env.autoreset!r}{env.placement.label}"
