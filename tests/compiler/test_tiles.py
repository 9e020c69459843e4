"""Steps that index, sort and branch run by tiles. `fuzz/` tries each rule in many more ways."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from jax import lax

import jaxvec as jv
from jaxvec.compiler import map_lanes
from jaxvec.compiler.internal import costs

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.optimized, pytest.mark.tuning]

LANES = 67


class Painter(jv.Env):
    """Walks over a ring of cells, and adds a random amount of paint to each."""

    pay: float = 1.0
    observation_space, action_space = Box(0, 1, (4, 5, 7)), Discrete(3)

    def reset(self, key):
        state = jnp.zeros(20).at[jax.random.randint(key, (), 0, 20)].set(1.0), 0, jnp.zeros(0)
        return state, self.draw(state), {}

    def step(self, key, state, action):
        cells, place, nothing = state
        place = (place + action) % 20
        state = cells.at[place].add(jax.random.uniform(key) * self.pay), place, nothing
        info = {"costly": jnp.log1p(jnp.sort(cells))}
        return state, self.draw(state), cells[place] * self.pay, place > 6, False, info

    def draw(self, state):
        return jnp.zeros((20, 7), bool).at[state[1], 3].set(True).reshape(4, 5, 7).astype(float)


@pytest.fixture(autouse=True)
def always_by_tiles(monkeypatch):
    monkeypatch.setattr(costs, "favours_tiles", lambda *_: True)


def play(env, seed=0, steps=12):
    actions = jax.vmap(env.sample_action)(jax.random.split(jax.random.key(1), steps))
    return lax.scan(env.step, env.reset(seed)[0], actions)[1]


def assert_as_vmap(fn, *args):
    tiled = jax.jit(lambda *args: map_lanes(fn, *args))
    assert "small_call" in (text := tiled.lower(*args).as_text())
    assert not any(
        name in text for name in ("stablehlo.scatter", "stablehlo.sort", "reduce_window")
    )
    chex.assert_trees_all_equal(tiled(*args), jax.jit(jax.vmap(fn))(*args))


def test_the_whole_step_is_one_kernel_on_a_cpu_and_plain_elsewhere():
    env = jv.vectorize(Painter(), LANES)
    traced = jax.jit(env.step).trace(env.reset(0)[0], env.sample_action(0))
    assert "stablehlo.scatter" not in traced.lower().as_text()
    assert "stablehlo.scatter" in (text := traced.lower(lowering_platforms=("cuda",)).as_text())
    assert "small_call" not in text


def test_a_lane_is_the_same_in_turn_across_lanes_and_under_a_further_vmap():
    few, many = (play(jv.vectorize(Painter(), lanes), jax.random.key(0)) for lanes in (3, 131))
    assert many.done.any() and (many.obs.sum((2, 3, 4)) == 1).all()
    chex.assert_trees_all_close(few.obs, many.obs[:, :3])
    keys = jnp.stack([jax.random.key(5), jax.random.key(0)])
    runs = jax.jit(jax.vmap(lambda key: play(jv.vectorize(Painter(), 131), key)))(keys)
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[1], runs), many, atol=1e-6)


def test_gradients_pass_through():
    def paid(pay):
        return play(jv.vectorize(Painter(pay), LANES), steps=4).reward.sum()

    slope = jax.jit(jax.grad(paid))(1.0)
    np.testing.assert_allclose(slope, (jax.jit(paid)(1.5) - jax.jit(paid)(0.5)), 1e-4)


def test_an_info_that_nobody_reads_is_not_computed():
    def compiled(read):
        return (
            jax.jit(lambda: read(play(jv.vectorize(Painter(), LANES)))).lower().compile().as_text()
        )

    assert "log-plus-one" in compiled(lambda ts: ts.info)
    assert "log-plus-one" not in compiled(lambda ts: ts.reward)


@pytest.mark.parametrize("lanes", [2, LANES])
@pytest.mark.parametrize("length", [16, 17, 300])
def test_running_totals_round_as_xlas_do(lanes, length):
    """`jax.random.choice` turns them into an integer."""
    weights = np.random.default_rng(0).random((lanes, length), np.float32)
    assert_as_vmap(jnp.cumsum, weights)


def test_a_false_flag_times_infinity_is_zero_as_under_jit():
    def fn(x, i):
        flag = x[i] < 0
        return x[i] * flag, x[0] * flag, x[1] * flag

    assert_as_vmap(fn, np.full((LANES, 30), np.inf, np.float32), np.arange(LANES) % 30)


@pytest.mark.parametrize("lanes", [2, LANES])
def test_64_bit_values_and_indices(lanes, x64):
    def fn(x, i):
        return x.at[i].add(2**40)[i[::-1]], jnp.argsort(x), lax.top_k(x / 3, 2), x.max()

    draws = np.random.default_rng(0)
    assert_as_vmap(fn, draws.integers(0, 2**50, (lanes, 12)), draws.integers(-20, 20, (lanes, 3)))


def test_what_no_rule_covers_is_left_to_vmap():
    x = np.random.default_rng(0).random((LANES, 200), np.float32)
    tiled = jax.jit(lambda x: map_lanes(jnp.sort, x))
    assert "stablehlo.sort" in tiled.lower(x).as_text()
    np.testing.assert_array_equal(tiled(x), np.sort(x))


def test_a_step_behind_a_guard_costs_as_much_as_without_it(monkeypatch):
    def step(x):
        return jnp.cumsum(jnp.sort(x))

    def guarded(x):
        return lax.cond(x[0] < 0, lambda: x, lambda: step(x))

    estimates = []
    monkeypatch.setattr(costs, "favours_tiles", lambda cycles, *_: estimates.append(cycles))
    for fn in (step, guarded):
        map_lanes(fn, jnp.ones((8, 50)))
    assert estimates[1] >= estimates[0] > 0


def test_flags_that_become_floats_are_right_without_tiles(monkeypatch):
    monkeypatch.setattr(costs, "favours_tiles", lambda *_: False)
    flags = np.random.default_rng(0).random((LANES, 4, 7)) < 0.5
    found = jax.jit(lambda x: map_lanes(lambda one: one.astype(jnp.float32), x))(flags)
    np.testing.assert_array_equal(found, flags.astype(np.float32), strict=True)


class Detour(jv.Wrapper):
    """Restarts inside a branch of its own, or with a mask of its own."""

    def __init__(self, env, how):
        super().__init__(env)
        self.how = how

    def restart(self, state, mask, request):
        if self.how == "mask":
            return self.env.restart(state, mask | False, request)
        restart = lambda: self.env.restart(state, mask, request)  # noqa: E731
        return lax.cond(mask[0], restart, restart)


@pytest.mark.parametrize("how", ["mask", "branch"])
def test_a_wrapper_may_restart_in_its_own_way(how):
    def doubled(env):
        return jv.TransformObservation(env, lambda obs: 2 * obs)

    bare = jv.vectorize(Painter(), 5)
    expected = play(bare)
    np.testing.assert_array_equal(play(Detour(bare, how)).obs, expected.obs)
    found = play(doubled(Detour(doubled(bare), how)))
    chex.assert_trees_all_equal(
        (found.obs, found.final_obs), (4 * expected.obs, 4 * expected.final_obs)
    )
