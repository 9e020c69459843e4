"""The callback that a GPU or TPU uses, run here on a CPU."""

import jax
import numpy as np
import pytest
from kit import build, play
from reference import LENGTHS, SCRIPT, WRAPPERS, check_against_model, make_echoes

import jaxvec as jv
from jaxvec.compiler.internal import callback


@pytest.fixture(autouse=True)
def io_callback(monkeypatch):
    monkeypatch.setattr(callback, "BUFFER_PLATFORMS", set())


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_wrapper_follows_the_model(name, mode):
    check_against_model(make_echoes("host", mode, LENGTHS), [name], LENGTHS, SCRIPT)


def test_the_pool_and_the_log_use_it(tmp_path):
    with jv.Monitor(build("pool", num_envs=2), log_dir=tmp_path) as env:
        state, _ = play(env, 6)
        text = jax.jit(env.step).lower(state, np.zeros(2, np.int32)).as_text()
    assert "xla_ffi_python_cpu_callback" in text and "buffer_python" not in text
    assert (tmp_path / "monitor.csv").read_text().count("\n3.0,3,") == 4
