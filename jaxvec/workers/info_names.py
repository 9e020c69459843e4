"""Tells a misspelt name in `info_keys`, which would read as zeros, from one that is only rare."""

import difflib
import warnings
from collections.abc import Collection

from jaxvec.workers.runner import Runner

# How alike two names must be, from 0 to 1, for one to be taken as a slip for the other.
_SLIP = 0.75
# A name that is like no other gets a warning after this many episodes without it.
_PATIENCE = 64


class InfoNames:
    def __init__(self, runner: Runner, wanted: Collection[str]) -> None:
        self._runner, self._wanted = runner, wanted
        self.unseen = list(wanted)
        self._episodes, self._next_check, self._has_warned = 0, 1, False

    def check(self, ended: int) -> None:
        """Count ended episodes, and ask the envs for their names each time the count doubles."""
        self._episodes += ended
        if self._episodes < self._next_check:
            return
        is_number = self._runner.info_names()
        names = sorted(is_number)
        self.unseen = [name for name in self.unseen if name not in names]
        others = {
            name.lower(): name for name in names if is_number[name] and name not in self._wanted
        }
        for name in self.unseen:
            problem = f"info_keys has {name!r}, which the env has not reported. It reports {names}."
            if near := difflib.get_close_matches(name.lower(), others, 1, _SLIP):
                raise ValueError(
                    f"{problem} Did you mean {others[near[0]]!r}? If the env has both, and "
                    f"{name!r} is only rare, put both in info_keys."
                )
            if self._episodes >= _PATIENCE and not self._has_warned:
                self._has_warned = True
                warnings.warn(f"{problem} It has played {self._episodes} episodes.", stacklevel=1)
        self._next_check = 2 * self._episodes
