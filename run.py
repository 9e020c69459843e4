"""Runs one of the project's tasks in a virtual environment, which it sets up on first use."""

import argparse
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent

PYTEST = "pytest -n auto --dist worksteal"
APART = "--ignore tests/adapters --ignore tests/gpu_compiler"
LIGHT = f"{PYTEST} {APART} --ignore tests/exports/with_torch"
CONTRACT = "tests/core/test_contract.py tests/core/test_episodes.py"
SETTINGS = ("users", "future", "accelerator")
UNTUNED = "tests/core tests/exports tests/loops tests/sharding tests/stored"
QUICK = "-m 'not slow and not tuning' -k 'not random_stacks'"
API = "python docs/write_api.py"
DOCS = "sphinx-build --quiet --fail-on-warning docs build/docs"

# For each task: the extras that it needs, and its commands. Arguments go to the last command.
TASKS = {
    "train": ("examples", ["python examples/ppo.py"]),
    "test": ("test,test-torch", [f"{PYTEST} {APART} -m 'not slow'"]),
    "test-slow": ("test", [f"{LIGHT} -k 'slow or test_compiler'"]),
    "test-settings": (
        "test",
        [f"{PYTEST} --setting {name} {CONTRACT} {QUICK}" for name in SETTINGS],
    ),
    "test-untuned": ("test,test-torch", [f"{LIGHT} --setting untuned {UNTUNED} {QUICK}"]),
    "fuzz": ("test", ["python tests/compiler/fuzz/fuzz.py"]),
    "test-adapters": ("test-adapters", [f"{PYTEST} tests/adapters"]),
    "test-h100": ("test-adapters", [f"{PYTEST} tests/gpu_compiler"]),
    "launches": ("test-adapters", ["python bench launches"]),
    "lint": (
        "lint",
        ["ruff check", "ruff format --check", "mypy", "lint-imports", f"{API} --check", DOCS],
    ),
    "api": ("lint", [API]),
    "bench": ("bench", ["python bench"]),
    "gpu": ("bench,cuda,test", [LIGHT, "python bench accelerator policy resets host exports"]),
}


def set_up(extras):
    """Return the directory of the programs of an environment with these extras."""
    task = next(name for name, (own, _) in TASKS.items() if own == extras)
    home = ROOT / ".venvs" / f"{task}-{sys.version_info.major}.{sys.version_info.minor}"
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    stamp, wanted = home / "installed.toml", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Setting up {home.relative_to(ROOT)}", flush=True)
        venv.create(home, with_pip=True, clear=True)
        install = ["-m", "pip", "install", "--quiet", "--no-compile", "--editable", f".[{extras}]"]
        subprocess.run([programs / "python", *install], cwd=ROOT, check=True)
        stamp.write_bytes(wanted)
    return programs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the task")
    chosen = parser.parse_args()
    extras, lines = TASKS[chosen.task]
    *commands, last = map(shlex.split, lines)
    # Otherwise the first of several processes would take most of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if extras == "test-adapters":
        # That environment has the GPU's compiler, but not the libraries to run on one.
        os.environ["JAX_PLATFORMS"] = "cpu"
    # Packages are installed without bytecode, and each process would compile them again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        programs = set_up(extras)
        for program, *arguments in [*commands, last + chosen.arguments]:
            subprocess.run([programs / program, *arguments], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
