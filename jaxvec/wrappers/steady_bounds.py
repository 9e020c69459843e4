"""Guards the wrappers that read their env's bounds once, when they are made."""

from collections.abc import Mapping

from jaxvec.core import Side, Wrapper
from jaxvec.pytrees import PyTree


class ReadsBounds(Wrapper):
    """Refuses an env whose fields make the bounds that it read untrue."""

    # The space that was read, and what a user can do instead.
    _read: tuple[Side, str] | None = None

    def rely_on_bounds(self, side: Side, remedy: str) -> None:
        self._read = side, remedy
        self._check_bounds({})

    def check_fields(self, fields: Mapping[str, PyTree]) -> None:
        super().check_fields(fields)
        self._check_bounds(fields)

    def _check_bounds(self, fields: Mapping[str, PyTree]) -> None:
        if self._read and self.env.bounds_move(self._read[0], fields):
            side, remedy = self._read
            cause = f"the per-lane {' or '.join(fields)}" if fields else "a traced or drawn field"
            raise ValueError(
                f"{type(self).__name__} reads the {side} space's bounds once, but they depend on "
                f"{cause}, so it would use the wrong ones. {remedy}"
            )
