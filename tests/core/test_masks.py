"""`sample_action` with a mask."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from scipy.stats import chisquare

import jaxvec as jv
from jaxvec.cli.benchmark import measure

LANES = 3000


def draw(space, mask):
    env = jv.VecEnv(LANES, "same_step", Box(0, 1, ()), space)
    rows = jax.tree.map(lambda x: np.broadcast_to(x, (LANES, *x.shape)), mask)
    return jax.device_get(env.sample_action(0, rows))


def assert_even(drawn, expected):
    values, counts = np.unique(drawn, return_counts=True, axis=0)
    assert values.tolist() == expected and chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_legal_actions_are_equally_likely(dtype):
    assert_even(draw(Discrete(5, start=-1), np.array([1, 0, 1, 0, 1], dtype)), [-1, 1, 3])


def test_a_lane_with_no_legal_action_gets_any():
    assert_even(draw(Discrete(3), np.zeros(3, bool)), [0, 1, 2])
    assert_even(draw(MultiDiscrete([1, 3]), np.zeros((2, 3), bool)), [[0, 0], [0, 1], [0, 2]])


@pytest.mark.parametrize(
    "mask",
    [
        (np.array([0, 1, 0]), np.array([1, 0, 0, 1])),
        np.array([[0, 1, 0, 1], [1, 0, 0, 1]]),
        np.outer([0, 1, 0], [1, 0, 0, 1]),
    ],
    ids=["a tuple", "a row a part", "joint"],
)
def test_each_spelling_of_a_multi_discrete_mask(mask):
    assert_even(draw(MultiDiscrete([3, 4], start=[5, 0]), mask), [[6, 0], [6, 3]])


def test_parts_with_no_mask_are_drawn_as_ever():
    space = Dict(a=Tuple((Box(0, 1, ()), Discrete(3))), b=Discrete(4))
    masked, free = draw(space, {"a": (None, np.array([0, 1, 1]))}), draw(space, None)
    assert_even(masked["a"][1], [1, 2])
    np.testing.assert_array_equal((masked["a"][0], masked["b"]), (free["a"][0], free["b"]))


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(3), np.ones(4), r"shape \(3000, 4\).*takes \(3000, 3\)"),
        (Box(0, 1, (2,)), np.ones(2), "does not fit"),
        (Dict(left=Discrete(2)), {"lef": np.ones(2)}, "Did you mean 'left'"),
        (MultiDiscrete([2, 2]), np.ones((2, 2)), "Give a tuple"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(space, mask, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(space, mask)


class Tightrope(jv.Env):
    """An illegal move pays NaN, and is noted."""

    observation_space, action_space = Box(0, 8, (), int), Discrete(9)
    slips = []  # noqa: RUF012

    def reset(self, key):
        spot = jax.random.randint(key, (), 0, 9)
        return spot, spot, {"action_mask": jnp.arange(9) == spot}

    def step(self, key, state, action):
        jax.debug.callback(self.slips.append, state != action)
        spot, obs, info = self.reset(key)
        return spot, obs, jnp.where(state == action, 0, jnp.nan), spot == 0, False, info


def test_check_env_and_bench_play_legal_moves():
    jv.check_env(Tightrope(), steps=10)
    measure(f"{__name__}:Tightrope", {}, False, [1], None, 0.001)
    jax.effects_barrier()
    assert len(Tightrope.slips) > 1000 and not any(Tightrope.slips)
