"""Random functions of one lane, by tiles and under `vmap`. This is quicker than whole envs."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_envs import Program, indexing, scatters, totals, windows
from tile_plans import plan_at_random

from jaxvec.compiler import map_lanes

FIRST, LAST = map(int, os.environ.get("LANE_CASES", "0-28").split("-"))


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_tiles_give_what_vmap_gives(seed, monkeypatch, lenient):
    plan_at_random(seed, monkeypatch.setattr)
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    lanes, table = rng.choice([2, 5, 41, 64, 131]), jnp.asarray(draws.integers(0, 99, 50))

    def lane(key, *values):
        p = Program(seed, key, [table, *values])
        for operation in random.Random(seed).choices(
            [indexing, scatters, totals, windows] * 2, k=3
        ):
            p.add(operation(p))
        return p.exact[-5:], p.real[-3:]

    args = (
        jax.random.split(jax.random.key(seed), lanes),
        draws.uniform(-1, 1, (lanes, 7)).astype(np.float32),
        draws.integers(0, 999, (lanes, 11), np.int32),
    )
    found, expected = (
        jax.jit(lambda *xs: map_lanes(lane, *xs))(*args),
        jax.jit(jax.vmap(lane))(*args),
    )
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for ours, theirs in zip(found[0], expected[0], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)
