"""Tuning for the CPU changes no result, and makes no env fail."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from jax.sharding import NamedSharding, PartitionSpec
from kit import Shuffle, play, scan

import jaxvec as jv
from jaxvec.compiler import sum_lanes, tuned, update_masked
from jaxvec.compiler.internal import costs

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.optimized]


def shuffled_return(scale, actions):
    env = jv.vectorize(Shuffle(scale), 37)
    state, _ = env.reset(0, fields={"length": 1 + np.arange(37) % 9})
    state, ts = jax.lax.scan(env.step, state, actions)
    return ts.reward.sum() + ts.obs.sum(), (state, ts.obs, ts.reset_info["top"] * ts.first)


def test_gathered_resets_equal_selected_ones(monkeypatch):
    def results():
        actions = jnp.ones((20, 37)) / 2
        return (
            jax.jit(lambda *args: shuffled_return(*args))(2.0, actions),
            jax.jit(jax.grad(shuffled_return, (0, 1), has_aux=True))(2.0, actions),
            jax.jit(jax.vmap(shuffled_return, (0, None)))(jnp.array([1.0, 2.0]), actions),
        )

    gathered = results()
    monkeypatch.setattr(costs, "LISTING", np.inf)
    jax.clear_caches()
    chex.assert_trees_all_equal(gathered, results())
    assert gathered[1][0][0] == gathered[0][0] / 2 > 0


def test_a_costly_reset_runs_on_a_few_lanes_and_a_cheap_one_in_no_loop():
    def lowered(fn, length):
        update = jax.jit(lambda mask, x: update_masked(fn, mask, x, None))
        return update.lower(jnp.zeros(1000, bool), jnp.zeros((1000, length))).as_text()

    # A sort this long has no rule for tiles.
    sorts = [line for line in lowered(jnp.sort, 200).splitlines() if "call @sort" in line]
    # The whole batch is sorted only in the branch for when most lanes have ended.
    assert sorted(re.findall(r"-> tensor<(\d+)x200xf32>", "".join(sorts))) == ["1000", "8"]
    # A short one is counted out, for one lane at a time.
    assert "tensor<9x1xi32>" in (short := lowered(jnp.sort, 9)) and "9x1000xi32" not in short
    assert "while" not in lowered(lambda x: x + 1, 1)


@pytest.mark.parametrize("lanes", [1, 7, 8, 9, 33, 300, 4099])
def test_update_masked_is_a_select(lanes):
    keys, rng = jax.random.split(jax.random.key(0), lanes), np.random.default_rng(0)

    def draw(words):
        return jax.random.bits(jax.random.wrap_key_data(words), (3,))

    words, old = jax.random.key_data(keys), jnp.ones((lanes, 3), jnp.uint32)
    update = jax.jit(lambda mask: update_masked(draw, mask, words, old))
    for share in (0, 0.1, 0.5, 0.9, 1):
        mask = rng.random(lanes) < share
        np.testing.assert_array_equal(
            update(mask), np.where(mask[:, None], jax.vmap(draw)(words), 1)
        )


@pytest.mark.parametrize("shape", [(), (5,), (3, 1000), (2**18,)])
def test_random_bits_are_jaxs_own(shape):
    def draw(key):
        key = jax.random.fold_in(jax.random.split(key, 3)[1], 9)
        return jax.random.bits(key, shape), jax.random.bits(key, shape, jnp.uint8)

    chex.assert_trees_all_equal(jax.jit(tuned(draw))(jax.random.key(1)), draw(jax.random.key(1)))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_right_everywhere(name):
    quick, exact = jax.jit(tuned(getattr(jnp, name))), getattr(np, name)
    for reach in (1e-20, 1e-3, 4, 6400, 1e5, 1e30):
        x = np.linspace(-reach, reach, 100_001, dtype=np.float32)
        np.testing.assert_allclose(
            quick(x), exact(x.astype(float)), rtol=2e-7, atol=1e-10 * min(reach, 1)
        )
        assert np.abs(quick(x)).max() <= 1
    assert np.isnan(quick(np.array([np.inf, np.nan] * 8, np.float32))).all()
    assert np.isnan(quick(np.full(16, np.nan, np.float32))).all()
    np.testing.assert_array_equal(quick(np.zeros(16, np.float32)), exact(0.0))


@pytest.mark.parametrize("lanes", [2, 16])
def test_the_sine_of_zero_keeps_its_sign(lanes):
    angle = jax.jit(tuned(lambda x: jnp.arctan2(jnp.sin(x), -1.0)))
    zeros = np.resize(np.float32([0.0, -0.0]), lanes)
    np.testing.assert_allclose(angle(zeros), np.copysign(np.pi, zeros), 1e-6)


LOOPS = {
    "one changes": lambda a, b: (a * 2 + b, b),
    "one is dropped": lambda a, b: (a * 2 + 1, b + 1),
    "both are one": lambda a, b: (a * 2 + 1,) * 2,
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_wide_loop_with_an_idle_carry_compiles(name):
    def grow(x):
        return jax.lax.while_loop(lambda c: c[0][0, 0] < 50, lambda c: LOOPS[name](*c), (x, x + 1))[
            0
        ]

    def by_lane(x):
        return jax.vmap(lambda row: grow(row[None]))(x)

    x = jnp.linspace(0.1, 1, 102_400).reshape(1024, 100)
    for fn in (grow, by_lane):
        np.testing.assert_allclose(jax.jit(tuned(fn))(x), jax.jit(fn)(x), 1e-5)


def test_the_callers_own_code_is_left_alone():
    x = jnp.linspace(-3, 3, 1000)
    _, outside = jax.jit(lambda x: (tuned(jnp.sin)(x), jnp.sin(x)))(x)
    np.testing.assert_array_equal(outside, jnp.sin(x))


def test_a_step_is_one_kernel_on_a_cpu_and_plain_elsewhere():
    env = jv.Monitor(jv.make("CartPole-v1", 16))
    traced = jax.jit(env.step).trace(env.reset(0)[0], env.sample_action(0))
    assert traced.lower().as_text().count("xla_cpu_small_call") == 1
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "xla_cpu_small_call" not in text
        assert "stablehlo.sine" in text


def chained(key, x):
    for _ in range(6):
        key, sub = jax.random.split(key)
        x += jax.random.uniform(jax.random.key(jax.random.randint(sub, (), 0, 1000)))
    return x


def grow(x):
    return jax.lax.while_loop(
        lambda y: y.sum() < 4000, lambda y: y * 2 + 1, jnp.full(400, x)
    ).mean()


def add_row(i, total):
    return total + jnp.asarray(TABLE)[i * 2000]


TABLE = np.linspace(0, 1, 20_000, dtype=np.float32)
MATHS = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.tanh, jnp.sqrt, jax.lax.rsqrt, jax.nn.sigmoid]
MATHS += [jnp.sign, jnp.ceil, jax.lax.round, lambda x: jnp.arctan2(x, 2) + x**x + x % 0.3]
ODD_CODE = {
    "sort": lambda key, x: jnp.sort(jnp.array([x, 1, -x]))[1],
    "scatter": lambda key, x: jnp.zeros(3).at[x.astype(int) % 3].add(x)[0],
    "lapack": lambda key, x: jnp.linalg.solve(jnp.eye(2) * (2 + x * x), jnp.ones(2))[0],
    "matmul": lambda key, x: (jnp.full((8, 8), x) @ jnp.eye(8)).sum(),
    "reduce": lambda key, x: jnp.exp(jnp.full(400, x) * jnp.linspace(0, 1, 400)).mean(),
    "argmax": lambda key, x: jax.random.categorical(key, jnp.zeros(40)) / 40,
    "cumsum": lambda key, x: jnp.cumsum(jnp.full(40, x))[-1] / 40,
    "poisson": lambda key, x: jax.random.poisson(key, 3.0) / 3,
    "gamma": lambda key, x: jax.random.gamma(key, 2.0),
    "normal": lambda key, x: jax.random.normal(key),
    "stock key": lambda key, x: jax.random.uniform(jnp.where(x > 0.5, key, jax.random.key(1))),
    "chained keys": chained,
    "while": lambda key, x: grow(abs(x)),
    "dead input": lambda key, x: jnp.where(jnp.arange(2)[0] == 0, 1.0, x),
    "same twice": lambda key, x: tuned(lambda a, b: a * b)(x, x),
    "constant": lambda key, x: tuned(lambda a, b: (a + b, b))(x, jnp.float32(2))[0],
    "big table": lambda key, x: x + jax.jit(lambda: jax.lax.fori_loop(0, 9, add_row, 0.0))(),
    "table row": lambda key, x: jax.lax.fori_loop(0, 9, add_row, x),
    "empty": lambda key, x: x + jnp.full(0, x).sum(),
    "pad": lambda key, x: jnp.pad(jnp.full((2, 3), x), 1).T[::-1].max(),
    "switch": lambda key, x: x + jax.lax.switch(1, [jnp.sin, jnp.cos], jnp.ones(20))[0],
    "maths": lambda key, x: sum(f(x + 0.5) for f in MATHS),
    "bytes": lambda key, x: jax.lax.bitcast_convert_type(x, jnp.uint8)[3] / 255,
    "half": lambda key, x: jnp.sin(x.astype(jnp.bfloat16)).astype(float),
    "complex": lambda key, x: jnp.sin(x * 1j).imag,
    "columns": lambda key, x: (jnp.stack([x, -x, x * x]) * jnp.array([x, 2, 3])).sum(),
    "stacked keys": lambda key, x: jax.random.uniform(jnp.stack([key, key])[1]),
    "nonzero": lambda key, x: jnp.nonzero(jnp.arange(4) > 3 * x, size=2)[0].sum() / 4,
    "search": lambda key, x: jnp.searchsorted(jnp.linspace(0, 1, 9), x) / 9,
    "einsum": lambda key, x: jnp.einsum("i,ij->", jnp.full(2, x), jnp.eye(2)),
    "remat": lambda key, x: jax.checkpoint(jax.nn.relu)(x) + jax.grad(jnp.sin)(x),
    "ref": lambda key, x: jax.new_ref(jnp.full(2, x))[1],
    "callback": lambda key, x: jax.pure_callback(np.negative, x, x, vmap_method="broadcast_all"),
    "print": lambda key, x: jax.debug.callback(lambda: None) or x,
}


@pytest.mark.parametrize("name", ODD_CODE)
@pytest.mark.parametrize("lanes", [3, 300])
def test_any_code_gives_what_it_gives_untuned(name, lanes):
    def fn(keys, x):
        return jax.vmap(ODD_CODE[name])(keys, x)

    keys, x = jax.random.split(jax.random.key(0), lanes), jnp.linspace(0, 1, lanes)
    np.testing.assert_allclose(jax.jit(tuned(fn))(keys, x), jax.jit(fn)(keys, x), 1e-5, 1e-6)


@pytest.mark.parametrize("name", ["poisson", "lapack", "callback", "print", "stock key", "nonzero"])
def test_any_code_works_in_an_env(name):
    class Odd(jv.Env):
        observation_space = Box(-np.inf, np.inf, ())
        action_space = Discrete(2)

        def reset(self, key):
            value = ODD_CODE[name](key, jax.random.uniform(key))
            return (value, key), value, {}

        def step(self, key, state, action):
            value = ODD_CODE[name](state[1], state[0])
            return (value, key), value, 0.0, jax.random.bernoulli(key), False, {}

    few, many = (play(jv.vectorize(Odd(), lanes), 6)[1] for lanes in (2, 20))
    np.testing.assert_allclose(few.obs, many.obs[:, :2], 1e-5)


@pytest.mark.parametrize(
    "lanes", [1, 1365, 1366, pytest.param(4096, marks=pytest.mark.variant), 50_000]
)
def test_a_stack_compiles_at_every_size_and_from_a_constant_state(lanes):
    env = jv.NormalizeObservation(jv.Monitor(jv.make("Pendulum-v1", lanes)))
    (state, _), action = env.reset(0), env.sample_action(0)
    chex.assert_trees_all_close(
        jax.jit(lambda: env.step(state, action)[1])(), env.step(state, action)[1], atol=1e-4
    )


def test_gradients_flow_through_fields_and_actions():
    def total(g, torque):
        env = jv.make("Pendulum-v1", 16, g=g, max_episode_steps=4)
        return jax.lax.scan(env.step, env.reset(0)[0], jnp.full((10, 16, 1), torque))[
            1
        ].reward.mean()

    total = jax.jit(total)
    slopes = jax.grad(total, (0, 1))(9.0, 0.5)
    differences = (total(9.1, 0.5) - total(8.9, 0.5), total(9.0, 0.6) - total(9.0, 0.4))
    np.testing.assert_allclose(slopes, np.array(differences) / 0.2, 0.02)


def test_sharded_lanes_give_the_same_results():
    env = jv.Monitor(jv.make("CartPole-v1", 32))
    mesh = jax.make_mesh((2,), ("lanes",), (jax.sharding.AxisType.Auto,))
    state, actions = env.reset(0)[0], np.zeros((30, 32), np.int32)
    sharded = jax.device_put(state, NamedSharding(mesh, PartitionSpec("lanes")))
    np.testing.assert_allclose(
        scan(env, sharded, actions)[1].obs, scan(env, state, actions)[1].obs, atol=1e-5
    )


@pytest.mark.parametrize("shape", [(4096,), (70_001,), (1500, 3), (17, 255)])
def test_a_folded_sum_is_the_sum(shape):
    x = np.random.default_rng(0).integers(100, size=shape).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(sum_lanes)(x), x.sum(0))


def test_an_eager_step_equals_a_compiled_one_in_any_setting():
    env = jv.Monitor(jv.make("CartPole-v1", 200, max_episode_steps=1))
    (state, _), action = env.reset(0), env.sample_action(0)
    expected = jax.jit(env.step)(state, action)
    chex.assert_trees_all_close(env.step(state, action), expected, atol=1e-6)
    with jax.disable_jit():
        chex.assert_trees_all_close(env.step(state, action), expected, atol=1e-6)
