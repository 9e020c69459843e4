"""The code that a GPU or TPU gets, run here on any device."""

import random

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from as_accelerator import pretend
from kit import Shuffle, build, play

import jaxvec as jv
from jaxvec.compiler import append_masked, host_call, plain, tuned
from jaxvec.compiler.internal import costs, light

pytestmark = pytest.mark.usefixtures("lenient")


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    pretend(monkeypatch.setattr)


def test_the_pool_and_the_log_cross_in_one_array_each_way(tmp_path):
    with jv.Monitor(build("pool", num_envs=2), log_dir=tmp_path) as env:
        state, _ = play(env, 6)
        text = jax.jit(env.step).lower(state, np.zeros(2, np.int32)).as_text()
    calls = [line for line in text.splitlines() if "custom_call" in line and "callback" in line]
    assert len(calls) == 3 and "buffer_python" not in text
    assert all(line.count("xui32>") == line.count("tensor<") - 2 == 2 for line in calls), calls
    assert (tmp_path / "monitor.csv").read_text().count("\n3.0,3,") == 4


def test_arrays_of_any_type_cross_unchanged():
    types = [bool, np.int8, np.uint16, jnp.bfloat16, np.float32, np.complex64]
    shapes = [(), (3,), (0, 2), (2, 5), (1,), (2,)]
    arrays = [jnp.arange(np.prod(s)).reshape(s).astype(t) for t in types for s in shapes]
    cross = jax.jit(lambda *xs: host_call(lambda *ys: ys, arrays, *xs, why_not_vmap=""))
    chex.assert_trees_all_equal(cross(*arrays), arrays, strict=True)


@pytest.mark.parametrize("lengths", [1 + np.arange(37) % 9, np.ones(37, int), np.full(37, 3)])
def test_groups_give_what_select_gives_however_many_lanes_end(lengths, monkeypatch):
    def paid(scale):
        env = jv.vectorize(Shuffle(scale), 37)
        state, _ = env.reset(0, fields={"length": lengths})
        state, ts = jax.lax.scan(env.step, state, jnp.ones((10, 37)) / 2)
        return ts.reward.sum() + ts.obs.sum(), (state, ts.obs, ts.reset_info["top"] * ts.first)

    def results():
        slopes, runs = jax.grad(paid, has_aux=True), jax.vmap(paid)
        return jax.jit(lambda x: (paid(x), slopes(x), runs(jnp.array([1.0, x]))))(2.0)

    assert "tensor<1x256xi32>" in jax.jit(paid).lower(2.0).as_text()
    grouped = results()
    monkeypatch.setattr(costs, "LISTING", np.inf)
    jax.clear_caches()
    chex.assert_trees_all_equal(grouped, results())


@pytest.mark.parametrize(("lanes", "size"), [(1, 3), (10, 3), (130, 200), (40_000, 100)])
def test_a_history_takes_the_last_episodes_in_order(lanes, size):
    rng, rings = np.random.default_rng(0), [jnp.zeros((size, 2)), jnp.zeros(size, int)]
    values = [jnp.asarray(rng.random((lanes, 2)), float), jnp.arange(lanes)]
    for share in (0, 0.002, 0.5, 1):
        args = jnp.int32(2), rings, jnp.asarray(rng.random(lanes) < share), values
        chex.assert_trees_all_equal(
            jax.jit(append_masked)(*args), jax.jit(plain.append_masked)(*args)
        )


def rescan(x):
    def turn(total, row):
        return total * 0.5 + row, total - row

    return jax.lax.scan(turn, x.ravel()[0], x.ravel(), reverse=True)[1]


# Each takes a key and two arrays of a few numbers, for one lane.
THIN = [
    lambda key, x, y: x * y.ravel()[-1] + jnp.sin(x),
    lambda key, x, y: jnp.where(x > y.mean(), x, 0.25),
    lambda key, x, y: jnp.concatenate([x.ravel()[:2], y.ravel()[::2]]),
    lambda key, x, y: jnp.stack([x.max(), y.min(), x.prod()]),
    lambda key, x, y: jnp.outer(x.ravel()[:2], jnp.array([1.0, -2.0, 3.0])),
    lambda key, x, y: x.T,
    lambda key, x, y: jnp.atleast_1d(x).sum(-1),
    lambda key, x, y: jnp.split(x.ravel(), [1])[-1].sum() + jnp.unstack(y.ravel())[0],
    lambda key, x, y: x + jax.random.uniform(key, x.shape),
    lambda key, x, y: jax.random.normal(jax.random.split(key, 3)[2], (2, 2)),
    lambda key, x, y: x.ravel()[jax.random.randint(key, (), 0, 9)],
    lambda key, x, y: x.ravel().at[(y.sum() > 1).astype(int)].set(0.5),
    lambda key, x, y: jnp.cumsum(x.ravel())[::-1],
    lambda key, x, y: jnp.sort(x.ravel()) + x.argmax(),
    lambda key, x, y: x + (y > 0.3).all() - (x < 0.5).any(),
    lambda key, x, y: x + jax.lax.bitcast_convert_type(jnp.sign(y.sum()), jnp.uint8)[3] / 99,
    lambda key, x, y: rescan(x),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_light_step_gives_what_it_gives_untuned(seed):
    lanes = random.Random(seed).choice([9, 50])

    def step(keys, *arrays):
        rng, arrays = random.Random(seed), list(arrays)
        for _ in range(5):
            x = jax.vmap(rng.choice(THIN))(keys, arrays[-1], rng.choice(arrays))
            arrays.append(x - x.mean(0) if rng.random() < 0.2 else x)
        return arrays, arrays[-1].max(0), jnp.moveaxis(arrays[-2], 0, -1)

    draws = np.random.default_rng(seed)
    arrays = (draws.random((lanes, *shape), np.float32) for shape in [(), (4,), (2, 3)])
    args = jax.random.split(jax.random.key(seed), lanes), *arrays
    assert light.rewritten(jax.make_jaxpr(step)(*args))
    chex.assert_trees_all_close(jax.jit(tuned(step))(*args), jax.jit(step)(*args), atol=1e-4)
