"""Two real processes on the loopback interface."""

import csv
import os
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import chex
import cluster
import jax
import pytest
from kit import gone


@contextmanager
def launched(script, arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    on_cpus = os.environ | {"JAX_PLATFORMS": "cpu"}
    with ExitStack() as stack:
        processes = []
        for index in range(2):
            command = [sys.executable, script, *map(str, arguments(address, index))]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=on_cpus)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def episodes(directory):
    lines = [path.read_text().splitlines()[2:] for path in sorted(directory.glob("*monitor.csv"))]
    return [[row[:2] for row in csv.reader(log)] for log in lines]


@pytest.mark.slow
@pytest.mark.parametrize("devices", [pytest.param(1, marks=pytest.mark.variant), 2])
def test_two_processes_match_one_and_neither_outlives_the_other(devices, tmp_path):
    with launched(cluster.__file__, lambda *me: (*me, devices, tmp_path)) as processes:
        reports = [next(x for x in p.stdout if x.startswith("workers")) for p in processes]
        victim, survivor = processes if devices == 1 else reversed(processes)
        rows = episodes(tmp_path / "pure")
        victim.kill()
        assert survivor.wait(30) != 0
    workers = [int(pid) for report in reports for pid in report.split()[1:]]
    assert len(workers) == 2 and gone(workers)

    found = [pickle.loads((tmp_path / f"{index}.pickle").read_bytes()) for index in range(2)]
    assert [own["own envs"] for own in found] == [cluster.LANES // 2] * 2
    for name, make in cluster.MAKERS.items():
        expected, env = cluster.play(make, lambda env: env, tmp_path / "alone" / name)
        env.close()
        chex.assert_trees_all_close(
            jax.device_get(expected), *(own[name] for own in found), atol=1e-4, rtol=1e-4
        )
    assert len(rows) == len(episodes(tmp_path / "host")) == 2 and all(rows)
    assert sorted(rows[0] + rows[1]) == sorted(*episodes(tmp_path / "alone" / "pure"))


@pytest.mark.slow
def test_data_parallel_ppo_learns(tmp_path):
    def arguments(address, index):
        where = ["--coordinator", address, "--processes", 2, "--index", index]
        return [*where, "--lanes", 128, "--steps", 82_000, "--plot", tmp_path / "curve.png"]

    with launched(Path(__file__).parents[2] / "examples/data_parallel.py", arguments) as processes:
        report = processes[0].communicate(timeout=200)[0]
        assert [process.wait(30) for process in processes] == [0, 0]
    assert float(report.split("episodes: ")[1].split()[0]) > 50  # Random play gets 22.
