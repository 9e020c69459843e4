"""The `jaxvec` command."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from jaxvec.cli import main
from jaxvec.cli.tables import format_report
from jaxvec.registry.catalog import BUILT_IN

pytestmark = pytest.mark.slow


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_help_needs_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxvec.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("list", "check", "bench", "record"))
    assert "jax" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_list_shows_every_id():
    assert {line.split()[0] for line in run("list").stdout.splitlines()} >= set(BUILT_IN)


def test_check_finds_a_class_in_the_working_directory(tmp_path):
    (tmp_path / "my_own.py").write_text("from kit import Counter as Mine")
    result = run("check my_own:Mine --set length=2 --steps 5")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "no fault" in result.stdout


def test_bench_gives_json_for_scripts():
    report = json.loads(run("bench CliffWalking-v1 -n 1,2 --seconds 0.01 --json").stdout)
    settings = [(row["num_envs"], row["devices"]) for row in report["results"]]
    assert settings == [(1, 1), (2, 1), (2, 2)]
    assert all(row["compile_seconds"] > 0 for row in report["results"])
    assert report["best"]["steps_per_second"] == max(
        r["steps_per_second"] for r in report["results"]
    )


def test_bench_compares_workers_with_gymnasium_and_ends_with_the_best():
    _, _, *rows, last = run("bench CartPole-v1 --gym -n 1 --seconds 0.01").stdout.splitlines()
    rows = [row.split() for row in rows]
    settings = [("jaxvec", "0"), ("jaxvec", "1"), ("gymnasium-sync", "0"), ("gymnasium-async", "1")]
    assert [(row[0], row[2]) for row in rows] == settings
    best = max(rows, key=lambda row: int(row[4].replace(",", "")))
    assert last.startswith(f"Best: {best[0]} with num_envs=1") and best[4] in last


def test_bench_makes_a_device_a_core_and_says_how_to_use_them():
    command = [sys.executable, "-m", "jaxvec.cli", "bench", "CliffWalking-v1", "-n2"]
    report = json.loads(subprocess.check_output([*command, "--seconds=0.01", "--json"]))
    assert [row["devices"] for row in report["results"]] == [1, 2]
    text = format_report(report | {"best": report["results"][1]})
    assert "jv.shard(env) and JAX_NUM_CPU_DEVICES=2" in text.splitlines()[-1]


def test_record_writes_a_film():
    assert run("record Blackjack-v1 out.gif --steps 3 -n 2").exit_code == 0
    with Image.open("out.gif") as film:
        assert film.n_frames == 4


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("lsit", "list"),
        ("--fast", "No such option"),
        ("check", "Missing argument 'ENV'"),
        ("check CartPole-v2", "Did you mean 'CartPole-v1'"),
        ("check Ant-v5", "add --gym"),
        ("check Nothing-v0 --gym", "Nothing"),
        ("check nowhere:Env", "No module named 'nowhere'"),
        ("check nowhere.py:Env", "no file nowhere.py"),
        ("check kit:Countr", "Did you mean 'Counter'"),
        ("check math:pi", "must be a jv.Env"),
        ("check test_check_env:Branches", "Python control flow"),
        ("check Maze-v0 --set size", "NAME=VALUE"),
        ("check Maze-v0 --set sise=5", "Did you mean 'size'"),
        ("check CartPole-v1 --gym --set speed=2", "speed"),
        ("bench Maze-v0 -n 0", "--num-envs"),
        ("bench Maze-v0 --workers 2", "needs --gym"),
        ("record Maze-v0 out.txt", ".gif"),
        ("record kit:Counter out.gif", "no render"),
    ],
)
def test_a_mistake_gets_one_line(line, words):
    result = run(line)
    assert result.exit_code != 0 and not result.stdout
    (message,) = result.stderr.splitlines()
    assert words in message and "Traceback" not in message


def test_the_traceback_can_be_asked_for():
    with pytest.raises(ModuleNotFoundError):
        run("--traceback check nowhere:Env")
