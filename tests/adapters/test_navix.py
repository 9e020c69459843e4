import re

import navix
import numpy as np
import pytest
from parity import assert_close, assert_draws, assert_traces, beside_own_loop
from variants import by_family

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")


def family(id):
    return re.match(r"Navix-([A-Z][a-z]+)+", id)[0]


@pytest.mark.parametrize("id", by_family(sorted(navix.registry()), family))
def test_every_env_fits_the_engine(id):
    assert_traces(jv.from_navix(navix.make(id)))


@pytest.mark.parametrize("id", ["Navix-Dynamic-Obstacles-5x5-v0", "Navix-LavaGapS5-v0"])
def test_steps_are_navixs_own(id):
    env = navix.make(id, max_steps=12)

    def reset(key):
        first = env.reset(key)
        return first, first.observation

    def step(_, state, action):
        new = env.step(state, action)
        results = new.observation, new.reward, new.is_termination(), new.is_truncation(), new.t
        return new, new.observation, new.is_done(), results

    ts, obs, (*results, t) = beside_own_loop(jv.from_navix(env), 60, reset, step)
    assert_close(
        (ts.obs, ts.final_obs, ts.reward, ts.terminated, ts.truncated & ~ts.terminated),
        (obs, *results),
    )
    np.testing.assert_array_equal(ts.truncated, t == 12)
    assert ts.terminated.any() and results[-1].any()


def test_it_passes_the_check_and_draws():
    model = jv.from_navix(navix.make("Navix-Empty-5x5-v0"))
    jv.check_env(model, steps=10)
    assert_draws(model)
