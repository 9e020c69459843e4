import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kit import Dice, play, scan
from scipy import stats

import jaxvec as jv
from jaxvec.core.seeds import STEP_STRIDE, Streams


def draws(seed, lanes=4, steps=6, length=2):
    """Return the draws of the steps, and of the resets that followed them."""
    _, ts = play(jv.vectorize(Dice(length), lanes), steps, seed)
    return np.stack([ts.final_obs, ts.obs])


def test_every_spelling_of_a_seed_agrees():
    env = jv.vectorize(Dice(), 4)
    for seed in (7, 2**32 - 1):
        spellings = [seed, np.int64(seed), np.array(seed), jax.random.key(np.uint32(seed))]
        spellings.append(jax.random.key_data(spellings[-1]))
        assert len({tuple(env.reset(s)[1].obs.tolist()) for s in spellings}) == 1
    np.testing.assert_array_equal(jax.jit(env.reset)(7)[1].obs, env.reset(7)[1].obs)
    assert len(set(env.reset(jax.random.key(7, impl="rbg"))[1].obs.tolist())) == 4


def test_equal_entries_give_identical_lanes():
    values = draws([5, 6, 5, 7])
    np.testing.assert_array_equal(values[..., 0], values[..., 2])
    assert not np.isin(values[..., 0], values[..., 1]).any()


@pytest.mark.parametrize(
    ("seed", "message"),
    [
        (np.arange(2), "array of seeds"),
        (jnp.zeros((2, 2), jnp.uint32), "array of seeds"),
        (1.5, "one JAX key or one int"),
        (-1, "from 0 to"),
        (2**32, "from 0 to"),
        ([1], "one int a lane"),
        (None, "needs a seed"),
    ],
)
def test_bad_seeds(seed, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jv.vectorize(Dice(), 2).reset(seed)


def test_an_array_of_keys_is_refused():
    with pytest.raises(TypeError, match="array of seeds or keys"):
        jv.vectorize(Dice(), 2).reset(jax.random.split(jax.random.key(0)))


def test_a_lane_does_not_depend_on_the_batch():
    np.testing.assert_array_equal(draws(3, lanes=3), draws(3, lanes=300)[..., :3])


def test_a_lane_does_not_depend_on_the_others_resets_or_on_wrappers():
    env = jv.vectorize(Dice(), 2)
    _, alone = play(env, 8, fields={"length": [2, 1]})
    _, beside = play(jv.Monitor(env), 8, fields={"length": [2, 3]})
    np.testing.assert_array_equal(alone.obs[:, 0], beside.obs[:, 0])


def test_a_seed_restarts_the_streams_and_none_continues_them():
    env = jv.vectorize(Dice(3), 4)
    state, first = play(env, 4)
    actions = np.zeros((4, 4), int)
    np.testing.assert_array_equal(
        scan(env, env.reset(0, state=state)[0], actions)[1].obs, first.obs
    )
    state, ts = env.reset(None, state=state)
    assert not np.isin([ts.obs, *scan(env, state, actions)[1].obs], first.obs).any()


def test_streams_are_uniform_and_unrelated():
    env = jv.vectorize(Dice(), 256)

    def run(seed):
        ts = jax.lax.scan(env.step, env.reset(seed)[0], jnp.zeros((128, 256), int))[1]
        return jnp.stack([ts.final_obs, ts.obs])

    # Axes: neighbouring seeds, step or reset, time, lane.
    values = np.asarray(jax.jit(jax.vmap(run))(jnp.arange(7, 15)), float)
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    for axis in range(4):
        ordered = np.moveaxis(values, axis, 0)
        pairs = np.histogram2d(ordered[:-1].ravel(), ordered[1:].ravel(), 16, [[0, 1]] * 2)[0]
        assert stats.chisquare(pairs.ravel()).pvalue > 1e-3
    # No stream is a shifted copy of another: consecutive pairs of draws never repeat.
    pairs = values[:, :, :-1] + 1j * values[:, :, 1:]
    assert len(np.unique(pairs)) == pairs.size


def test_keys_step_with_a_carry():
    starts = [0, 2**32 - 1, 2**64 - 1, 2**63 + 2**31]
    words = np.array([divmod(start, 2**32) for start in starts], np.uint32)
    moved = Streams(jnp.asarray(words[:, 0]), jnp.asarray(words[:, 1])).moved(STEP_STRIDE)
    actual = [
        h * 2**32 + low for h, low in zip(moved.high.tolist(), moved.low.tolist(), strict=True)
    ]
    assert actual == [(start + STEP_STRIDE) % 2**64 for start in starts]


def test_each_wrapper_gets_keys_of_its_own():
    class Noisy(jv.EpisodeWrapper):
        def on_reset(self, obs, request):
            return None, obs - jax.vmap(jax.random.uniform)(request.keys(self))

    bare = jv.vectorize(Dice(), 4)
    plain, once, twice = (play(e, 5)[1].obs for e in (bare, Noisy(bare), Noisy(Noisy(bare))))
    assert len(np.unique(np.round([plain, plain - once, once - twice], 5))) == 60
