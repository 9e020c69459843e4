"""Every backend, wrapper and autoreset mode is held to one model of an episode."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import WRAPPERS, check_against_model

import jaxvec as jv

STEP = None
SCRIPT = [STEP] * 4 + [[True, False, True]] + [STEP] * 6 + [[False, True, False]] + [STEP] * 3


def test_every_wrapper_is_in_the_suite():
    exported = {name: getattr(jv, name) for name in jv.__all__}
    wrappers = {n for n, x in exported.items() if isinstance(x, type) and issubclass(x, jv.Wrapper)}
    assert wrappers - {"EpisodeWrapper"} == set(WRAPPERS)


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("backend", ["pure", "host", "pool"])
def test_wrapper_follows_the_model(backend, name, mode):
    check_against_model(backend, mode, [name], [1, 3, 5], SCRIPT)


@settings(max_examples=25)
@given(
    mode=st.sampled_from(["same_step", "next_step", "disabled"]),
    names=st.lists(st.sampled_from(list(WRAPPERS)), min_size=2, max_size=5),
    lengths=st.lists(st.integers(1, 7), min_size=3, max_size=3),
    script=st.lists(
        st.one_of(st.none(), st.none(), st.lists(st.booleans(), min_size=3, max_size=3)),
        min_size=12,
        max_size=30,
    ),
)
@pytest.mark.parametrize("backend", ["pure", "host"])
def test_random_stacks_follow_the_model(backend, mode, names, lengths, script):
    check_against_model(backend, mode, names, lengths, script)
