"""Guards the wrappers that read their env's bounds once, against fields that move those bounds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxvec.core.backend import Side
from jaxvec.support.pytrees import PyTree

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


class BoundsReading(NamedTuple):
    side: Side
    # What a user can do instead.
    remedy: str


def rely_on_bounds(wrapper: Any, side: Side, remedy: str) -> None:
    """Refuse traced and drawn fields now, and per-lane fields when they are given."""
    wrapper.reads_bounds = BoundsReading(side, remedy)
    _check_layer(wrapper, {})


def check_fields(env: "VecEnv", fields: Mapping[str, PyTree]) -> None:
    for layer in list(env.layers())[-2::-1]:
        _check_layer(layer, fields)


def bounds_move(env: "VecEnv", side: Side, fields: Mapping[str, PyTree]) -> bool:
    is_set = any(getattr(layer, "sets_bounds", None) == side for layer in env.layers())
    return not is_set and env.backend.bounds_move(side, fields)


def _check_layer(wrapper: Any, fields: Mapping[str, PyTree]) -> None:
    if wrapper.reads_bounds and bounds_move(wrapper.env, wrapper.reads_bounds.side, fields):
        side, remedy = wrapper.reads_bounds
        cause = f"the per-lane {' or '.join(fields)}" if fields else "a traced or drawn field"
        raise ValueError(
            f"{type(wrapper).__name__} reads the {side} space's bounds once, but they depend on "
            f"{cause}, so it would use the wrong ones. {remedy}"
        )
