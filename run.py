"""Runs one of the project's tasks in a virtual environment, which it sets up on first use."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent

# For each task: the extras that it needs, and its commands. Arguments go to the last command.
TASKS = {
    "train": ("examples", [["python", "examples/ppo.py"]]),
    "test": ("test,test-torch", [["pytest", "-n", "auto"]]),
    "test-light": ("test", [["pytest", "-n", "auto", "--ignore", "tests/test_sb3.py"]]),
    "lint": (
        "lint",
        [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    ),
    "bench": ("bench", [["python", "bench"]]),
}


def set_up(task, extras):
    """Return the directory of the environment's programs."""
    home = ROOT / ".venvs" / f"{task}-{sys.version_info.major}.{sys.version_info.minor}"
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    stamp, wanted = home / "installed.toml", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Setting up {home.relative_to(ROOT)}", flush=True)
        venv.create(home, with_pip=True, clear=True)
        install = ["-m", "pip", "install", "--quiet", "--editable", f".[{extras}]"]
        subprocess.run([programs / "python", *install], cwd=ROOT, check=True)
        stamp.write_bytes(wanted)
    return programs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the task")
    chosen = parser.parse_args()
    extras, commands = TASKS[chosen.task]
    try:
        programs = set_up(chosen.task, extras)
        for program, *arguments in [*commands[:-1], commands[-1] + chosen.arguments]:
            subprocess.run([programs / program, *arguments], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
