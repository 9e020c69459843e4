"""The examples that use a pure env's model and its per-lane fields."""

import curriculum
import pytest
import tree_search

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.slow]


def test_tree_search_balances_the_pole():
    # Random actions last about 22 steps.
    assert tree_search.main(steps=100) > 90


def test_replaying_hard_maps_solves_more_of_them():
    solved = curriculum.main()
    assert solved["curriculum"][-1] > 0.95
    assert solved["curriculum"].mean() > solved["uniform"].mean() + 0.1
