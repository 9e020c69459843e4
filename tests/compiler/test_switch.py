"""Without tuning, nothing that uses JAX's insides is imported, and an untested JAX is named."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

USE = """
import sys, numpy as np, jaxvec as jv
for name in jv.__all__:
    if name not in ("check_env", "EnvCheckError"):
        getattr(jv, name)
for env in (jv.make("CartPole-v1", 2), jv.from_gym("CartPole-v1", 2, workers=0)):
    export = jv.to_gym(jv.Monitor(env, history=2))
    export.reset(seed=0)
    assert export.step([0, 1])[1].tolist() == [1, 1]
    assert jv.evaluate(env, lambda key, obs: obs[:, 2] > 0, 0, 2).returns.min() > 9
print(any(name.startswith("jaxvec.compiler.internal") for name in sys.modules))
"""
FUTURE = "import future_jax; future_jax.pretend()"


def run(tuning, prelude=""):
    variables = os.environ | {"JAXVEC_TUNING": tuning, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-W", "always::UserWarning", "-c", prelude + USE]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("tuning", "prelude", "is_tuned", "warnings"),
    [("", "", True, 0), ("0", "", False, 0), ("", FUTURE, False, 1), ("0", FUTURE, False, 0)],
    ids=["default", "off", "untested", "untested and off"],
)
def test_the_insides_are_used_only_where_tested(tuning, prelude, is_tuned, warnings):
    result = run(tuning, prelude)
    assert result.stdout == f"{is_tuned}\n", result.stderr
    assert result.stderr.count("has not been tested with JAX 9.0.0") == warnings


def test_another_spelling_is_refused():
    assert "JAXVEC_TUNING must be 0 or 1, got 'off'" in run("off").stderr
