"""What the bridge needs of whatever runs the real envs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from gymnasium import Space

from jaxvec.workers.buffers import Buffers, Plan

Factory = Callable[[], Any]
# By lane: the whole info of the step, and of the reset. An empty one may be left out.
Infos = tuple[dict[int, Any], dict[int, Any]]

NO_LANE_CONTROL = (
    "A wrapper ended, held or repeated steps of single lanes, which a ready vector env cannot do. "
    "Pass from_gym an id or a factory instead."
)


class LaneSpaces(NamedTuple):
    observation: Space
    action: Space
    reward: Space
    # The names that the three go by, in an env of several agents.
    agents: tuple[Any, ...] = ()


class Runner(Protocol):
    """`step` and `reset` apply to the lanes in `Buffers.mask`, and write into the buffers."""

    controls_lanes: bool

    def spaces(self) -> list[LaneSpaces]:
        """Return what each lane declares."""

    def time_limit(self) -> int | None:
        """Return the limit in the envs' spec, if they have one."""

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        """Return `fn(env)`, for one more env that is no lane's."""

    def attach(self, plan: Plan) -> Buffers: ...

    def info_names(self) -> dict[str, bool]:
        """Return the infos' keys so far, if any crosses into JAX, and which hold one number."""

    def settle(self) -> None:
        """Wait until nothing that an interrupted command started still uses the buffers."""

    def step(self, keep_infos: bool) -> Infos | None: ...

    def begin_step(self, keep_infos: bool) -> Callable[[], Infos | None]:
        """Start a step, if it can run while the caller goes on. Return the call that ends it."""
        return partial(self.step, keep_infos)

    def reset(
        self, seeds: Sequence[int] | None, options: Any, keep_infos: bool
    ) -> Infos | None: ...

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]: ...

    def get_attr(self, name: str) -> list[Any]: ...

    def set_attr(self, name: str, values: Sequence[Any]) -> None: ...

    def close(self) -> None: ...
