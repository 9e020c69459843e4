"""Each example runs. A score that is asserted is one that random play is far from."""

import os
import re
import subprocess
import sys
from pathlib import Path

import atari
import dqn
import gradients
import halfcheetah
import legacy
import numpy as np
import ppo
import pytest
import recurrent
import resume
import shared_policy
import sweep
import two_halves

import jaxvec as jv

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.optimized]

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "arguments", "least"),
    [
        (ppo, "", 475),
        (ppo, "--env Pendulum-v1", -200),
        pytest.param(ppo, "--gym --steps 60000", 100, marks=pytest.mark.variant),
        (legacy, "--steps 60000", 100),
    ],
    ids=["CartPole", "Pendulum", "bridged", "legacy"],
)
def test_ppo_learns(example, arguments, least, tmp_path):
    assert example.main([*arguments.split(), "--plot", str(tmp_path / "curve.png")]) >= least
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.variant  # `test_data_parallel_ppo_learns` trains the same code over devices.
def test_ppo_learns_with_a_device_a_core(tmp_path):
    command = [sys.executable, ppo.__file__, "--shard", "--steps=60000"]
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    report = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert float(report.split("episodes: ")[1].split()[0]) > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "steps"),
    [pytest.param(halfcheetah, 20_000, marks=pytest.mark.variant), (atari, 2048)],
)
def test_ppo_runs_on_simulators_that_take_too_long_to_learn_here(example, steps, tmp_path):
    assert np.isfinite(example.main([f"--steps={steps}", f"--plot={tmp_path / 'curve.png'}"]))
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_two_halves_learn():
    assert two_halves.main(60_000) > 100


@pytest.mark.slow
@pytest.mark.variant  # The adapters' tests train the same example on JaxMARL.
def test_a_shared_policy_learns_on_pettingzoo(tmp_path):
    arguments = ["--pettingzoo", "--steps=200000", f"--plot={tmp_path / 'curve.png'}"]
    score, chance = shared_policy.main(arguments)
    assert score > chance + 3


@pytest.mark.slow
def test_dqn():
    assert dqn.main() > -200


@pytest.mark.slow
def test_recurrent():
    assert recurrent.main() > 400


def test_sweep():
    returns = sweep.main()
    assert returns.shape == (5, 8)
    np.testing.assert_allclose(returns[2, 3], sweep.mean_return(0.5, 3), 0.05)


def test_gradients():
    found = gradients.main()
    np.testing.assert_allclose([found["g"], found["m"]], [3.7, 1.5], 0.01)


@pytest.mark.slow
def test_resume():
    assert jv.Monitor.stats(resume.main()[0])["count"] > 400


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
