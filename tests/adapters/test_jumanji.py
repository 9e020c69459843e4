import jax
import jumanji
import numpy as np
import pytest
from jumanji import wrappers
from parity import assert_close, assert_draws, assert_traces, play

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")


def as_dicts(obs):
    return {k: as_dicts(v) for k, v in obs._asdict().items()} if isinstance(obs, tuple) else obs


@pytest.mark.parametrize("id", ["Maze-v0", "Snake-v1", "LevelBasedForaging-v0"])
def test_transitions_are_jumanjis(id):
    native = jumanji.make(id, time_limit=5)
    states, actions, ts = play(jv.from_jumanji(wrappers.VmapAutoResetWrapper(native)), 12)
    _, theirs = jax.jit(jax.vmap(native.step))(states, actions)
    assert_close(
        (ts.final_obs, ts.reward, ts.done, ts.info),
        (as_dicts(theirs.observation), theirs.reward, theirs.last(), theirs.extras),
    )
    _, unlimited = jax.jit(jax.vmap(jumanji.make(id).step))(states, actions)
    np.testing.assert_array_equal(ts.terminated, unlimited.last())
    np.testing.assert_array_equal(ts.truncated, states.step_count == 4)
    assert ts.done.sum() >= 8 and (ts.truncated & ~ts.terminated).any()
    # Each episode has a key of its own.
    assert (
        len(np.unique(states.key[states.step_count == 0], axis=0)) == (states.step_count == 0).sum()
    )


def test_a_task_that_ends_at_the_limit_sets_both_flags():
    _, _, ts = play(jv.from_jumanji(jumanji.make("Tetris-v0", time_limit=1)), 12, legal=False)
    assert ts.truncated.all() and 0 < ts.terminated.mean() < 1


def test_an_adapted_env_passes_the_check_under_wrappers():
    model = jv.from_jumanji(jumanji.make("Minesweeper-v0"))
    jv.check_env(jv.TimeLimit(jv.vectorize(model, 2), 5), steps=10)


def test_a_reward_for_each_agent_is_a_vector_unless_its_wrapper_adds_them():
    native = jumanji.make("LevelBasedForaging-v0")
    assert jv.from_jumanji(native).reward_space.shape == (2,)
    assert jv.from_jumanji(wrappers.MultiToSingleWrapper(native)).reward_space.shape == ()


@pytest.mark.parametrize("id", ["Maze-v0", "Snake-v1"])
def test_it_draws(id):
    assert_draws(jv.from_jumanji(jumanji.make(id)))


# Sokoban downloads its levels.
@pytest.mark.parametrize("id", sorted(jumanji.registered_environments() - {"Sokoban-v0"}))
def test_every_env_fits_the_engine(id):
    assert_traces(jv.from_jumanji(jumanji.make(id)))
