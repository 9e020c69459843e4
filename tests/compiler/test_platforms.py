"""Everything lowers for a GPU and a TPU, with nothing in it that was tuned for a CPU."""

import jax
import numpy as np
import pytest
from jax.interpreters import mlir
from kit import Echo, Shuffle, build
from reference import WRAPPERS

import jaxvec as jv
from jaxvec.core import spaces
from jaxvec.registry.catalog import BUILT_IN

pytestmark = pytest.mark.usefixtures("lenient")


def exported(env, platforms):
    def use(key, action):
        state, ts = env.step(env.reset(key)[0], action)
        return env.reset_where(state, ts, ts.done)

    action = spaces.shapes(env.single_action_space, env.num_envs)
    return jax.export.export(jax.jit(use), platforms=platforms)(jax.random.key(0), action)


def check(env):
    assert "jaxvec_kernel" not in exported(env, ["cuda", "tpu"]).mlir_module()


@pytest.mark.parametrize("id", BUILT_IN)
def test_each_env(id):
    check(jv.make(id, 16))


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_wrapper(name):
    check(WRAPPERS[name].ours(jv.vectorize(Echo(), 16)))


def test_costly_resets_and_running_statistics(mode):
    env = jv.vectorize(Shuffle(), 16, autoreset=mode)
    check(jv.NormalizeReward(jv.NormalizeObservation(env)))


def test_a_sharded_stack():
    check(jv.shard(jv.Monitor(jv.make("CartPole-v1", 16), history=1)))


def test_one_export_serves_a_cpu_and_the_others():
    env, action = jv.make("Pendulum-v1", 16), np.ones((16, 1), np.float32)
    program = exported(env, [jax.export.default_export_platform(), "tpu"])
    _, ts = program.call(jax.random.key(0), action)
    np.testing.assert_allclose(ts.obs, env.step(env.reset(0)[0], action)[1].obs, atol=1e-6)


@pytest.mark.parametrize(
    ("platform", "callback"),
    [("cuda", "xla_ffi_python_gpu_callback"), ("tpu", "stablehlo.send")],
)
def test_host_envs_and_the_log_use_io_callback(backend, platform, callback, monkeypatch, tmp_path):
    # A callback is registered with a client, and the only one here is the CPU's.
    monkeypatch.setattr(mlir.ModuleContext, "get_backend", lambda *_, **__: jax.devices()[0].client)
    env = jv.Monitor(build(backend), log_dir=tmp_path if backend == "pure" else None)
    traced = jax.jit(env.step).trace(env.reset(0)[0], np.zeros(1, np.int32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert callback in text and "buffer_python" not in text
