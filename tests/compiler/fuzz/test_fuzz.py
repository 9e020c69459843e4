"""A few of the cases that `python run.py fuzz` runs by the thousand."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("first", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_tuning_changes_no_random_envs_results(first):
    script = Path(__file__).with_name("fuzz.py")
    command = [sys.executable, script, "4", f"--first={first}", "--jobs=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "0 of 4 cases failed.\n", result.stdout + result.stderr
