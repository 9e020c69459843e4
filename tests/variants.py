"""Leaves out the cases that only vary others, unless `--all-cases` is given."""

from collections import defaultdict
from itertools import combinations

import pytest


def by_family(ids, family):
    """Mark as a variant each id whose family has come already: it differs in sizes or data."""
    firsts = {}
    return [
        pytest.param(
            id, marks=() if firsts.setdefault(family(id), id) == id else pytest.mark.variant
        )
        for id in ids
    ]


def find(items, in_pairs):
    """Return the variants, with the cases that a sample of each `sampled` test does not need."""
    variants, tests = [], defaultdict(list)
    for item in items:
        if item.get_closest_marker("variant"):
            variants.append(item)
        elif item.get_closest_marker("sampled"):
            tests[item.path, item.originalname].append(item)
    return variants + [item for cases in tests.values() for item in _not_needed(cases, in_pairs)]


def _not_needed(cases, in_pairs):
    """The rest have each parameter value. With `in_pairs` and three parameters, every pair."""
    covers = {}
    for case in cases:
        values = [(name, repr(value)) for name, value in case.callspec.params.items()]
        covers[case] = set(combinations(values, 2 if in_pairs and len(values) > 2 else 1))
    missing = set().union(*covers.values())
    while missing:
        missing -= covers.pop(max(covers, key=lambda case: len(covers[case] & missing)))
    return list(covers)
