"""Opens only the lanes that this process turns out to own."""

from collections.abc import Callable

from jaxvec.errors import ClosedError
from jaxvec.workers.link import Link


class Shares:
    """One of several processes learns its lanes only when the env is sharded, or first used."""

    def __init__(self, open_lanes: Callable[[range], Link], guess: range) -> None:
        self._open_lanes: Callable[[range], Link] | None = open_lanes
        self._links = {guess: open_lanes(guess)}
        self._unused: range | None = guess

    def peek(self) -> Link:
        """Return any share, to read what all have in common."""
        return next(iter(self._links.values()))

    def take(self, lanes: range) -> Link:
        if lanes not in self._links:
            if self._open_lanes is None:
                raise ClosedError("This env is closed. Make a new one with jv.from_gym.")
            self._links[lanes] = self._open_lanes(lanes)
            if self._unused is not None:
                self._links.pop(self._unused).shut()
        self._unused = None
        return self._links[lanes]

    def shut(self) -> None:
        self._open_lanes = None
        for link in self._links.values():
            link.shut()
