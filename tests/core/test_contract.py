"""Every backend, wrapper and autoreset mode is held to one model of an episode."""

from contextlib import ExitStack
from functools import cache

import agents_model
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import LENGTHS, SCRIPT, WRAPPERS, check_against_model, make_echoes

import jaxvec as jv

MODES = ["same_step", "next_step", "disabled"]


def test_every_wrapper_is_in_the_suite():
    exported = {name: getattr(jv, name) for name in jv.__all__}
    wrappers = {n for n, x in exported.items() if isinstance(x, type) and issubclass(x, jv.Wrapper)}
    assert wrappers - {"AgentsAsLanes", "EpisodeWrapper"} == set(WRAPPERS)


@pytest.fixture(scope="module")
def pools(copies):
    """Workers take a while to start, so each mode's serve every wrapper."""
    with ExitStack() as stack:
        yield cache(lambda mode: stack.enter_context(make_echoes("pool", mode, LENGTHS * copies)))


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("backend", ["pure", "host", pytest.param("pool", marks=pytest.mark.slow)])
def test_wrapper_follows_the_model(backend, name, mode, pools, copies):
    lengths = LENGTHS * copies
    env = pools(mode) if backend == "pool" else make_echoes(backend, mode, lengths)
    check_against_model(env, [name], lengths, SCRIPT)


REWARD_STACKS = {
    "bare": [],
    "summed": ["ActionRepeat", "TimeLimit", "Monitor"],
    "changed": ["TransformReward", "NormalizeReward", "ClipReward", "Monitor", "FrameStack"],
}


@pytest.mark.sampled
@pytest.mark.parametrize("stack", REWARD_STACKS)
@pytest.mark.parametrize("kind", ["vector", "dict"])
def test_rewards_of_several_parts_follow_the_model(backend, kind, stack, mode, copies):
    lengths = LENGTHS * copies
    # A vector as long as the batch hides a wrong broadcast from the shapes.
    parts = len(lengths) if kind == "vector" else (None, len(lengths))
    env = make_echoes(backend, mode, lengths, parts)
    check_against_model(env, REWARD_STACKS[stack], lengths, SCRIPT, parts)


@pytest.mark.sampled
@pytest.mark.parametrize("stack", agents_model.STACKS)
@pytest.mark.parametrize("view", ["dicts", "lanes over the stack", "lanes under the stack"])
def test_agents_that_come_and_go_follow_the_model(backend, view, stack, mode, copies):
    lengths = agents_model.LENGTHS * copies
    env = agents_model.make_relays(backend, mode, lengths)
    if (view, stack) == ("lanes under the stack", "repeated"):
        with pytest.raises(TypeError, match="put ActionRepeat under AgentsAsLanes"):
            agents_model.check_against_model(env, view, stack, lengths, SCRIPT)
    else:
        agents_model.check_against_model(env, view, stack, lengths, SCRIPT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", ["same_step", *(pytest.param(x, marks=pytest.mark.variant) for x in MODES[1:])]
)
def test_agents_and_their_rewards_cross_from_the_pool(mode):
    with agents_model.make_relays("pool", mode, agents_model.LENGTHS) as env:
        for view in ("dicts", "lanes under the stack"):
            agents_model.check_against_model(env, view, "changed", agents_model.LENGTHS, SCRIPT)
    with make_echoes("pool", mode, LENGTHS, (None, 3)) as env:
        check_against_model(env, ["Monitor"], LENGTHS, SCRIPT, (None, 3))


@settings(max_examples=25)
@given(
    mode=st.sampled_from(MODES),
    names=st.lists(st.sampled_from(list(WRAPPERS)), min_size=2, max_size=5),
    lengths=st.lists(st.integers(1, 7), min_size=3, max_size=3),
    script=st.lists(
        st.one_of(st.none(), st.none(), st.lists(st.booleans(), min_size=3, max_size=3)),
        min_size=12,
        max_size=30,
    ),
)
@pytest.mark.parametrize("backend", ["pure", pytest.param("host", marks=pytest.mark.slow)])
def test_random_stacks_follow_the_model(backend, copies, mode, names, lengths, script):
    lengths = lengths * copies
    check_against_model(make_echoes(backend, mode, lengths), names, lengths, script)
