"""Carries running statistics from a state into a new one, which may have other lanes."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxvec.support.pytrees import PyTree, children

_REMEDY = (
    "To carry statistics to another stack, build its normalizers with "
    "`stats=jv.NormalizeObservation.stats(state)` or `stats=jv.NormalizeReward.stats(state)`."
)


@dataclass(frozen=True)
class Loan:
    """Merges a new state of `own_lanes` lanes with one of the same stack and `lent_lanes` lanes."""

    own_lanes: int
    lent_lanes: int

    def merge(self, own: PyTree, lent: PyTree) -> PyTree:
        """Take each array from `lent`, unless it has one row a lane and the lanes differ.

        A state that needs other rules has a method `borrow(lent, loan)`.
        """
        if type(own) is type(lent) and hasattr(own, "borrow"):
            return own.borrow(lent, self)
        (ours, structure), (theirs, lent_structure) = children(own), children(lent)
        if structure != lent_structure:
            raise refusal("its wrappers keep other things")
        if jax.tree_util.treedef_is_leaf(structure) and ours:
            return self._merge_arrays(own, lent)
        return structure.unflatten(map(self.merge, ours, theirs))

    def _merge_arrays(self, own: Any, lent: Any) -> jax.Array:
        if own.shape == lent.shape:
            return lent
        row = own.shape[1:]
        if (own.shape, lent.shape) != ((self.own_lanes, *row), (self.lent_lanes, *row)):
            raise refusal(f"it has an array of shape {lent.shape} where this env has {own.shape}")
        return own


def refusal(reason: str) -> ValueError:
    return ValueError(f"This state belongs to another env: {reason}. {_REMEDY}")
