"""What the first release stored still opens, whole."""

import csv
import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from runs import STACKS, layout, run, start

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

FILES = Path(__file__).parent / "format1"


def arrays(name):
    with np.load(FILES / f"{name}.npz") as saved:
        return list(saved.values())


def load(name, env):
    return jax.tree.unflatten(jax.tree.structure(start(name, env)), arrays(name))


def read_rows(path):
    header, *lines = path.read_text().splitlines()
    return json.loads(header.removeprefix("#")), list(csv.DictReader(lines))


@pytest.mark.parametrize("name", STACKS)
def test_a_saved_run_goes_on_to_the_same_steps(name, tmp_path):
    env = STACKS[name](tmp_path)
    assert layout(start(name, env)) == json.loads((FILES / "layouts.json").read_text())[name]
    resumed = jax.tree.leaves(run(env, load(name, env), 2))
    for ours, saved in zip(resumed, arrays(f"{name}.next"), strict=True):
        if saved.dtype.kind == "f":
            np.testing.assert_allclose(ours, saved, 1e-4, 1e-4, strict=True)
        else:
            np.testing.assert_array_equal(ours, saved, strict=True)


def test_a_saved_monitor_gives_its_statistics():
    stats = jv.Monitor.stats(load("ppo", STACKS["ppo"](None))[0])
    assert (stats["count"], stats["lengths"].tolist()) == (3, [7, 7, 7, 0, 0])
    np.testing.assert_allclose(np.nanmean(stats["returns"]), stats["mean_return"], 1e-6)


@pytest.mark.parametrize("name", ["ppo", "nested"])
def test_saved_statistics_scale_as_they_did(name):
    env = STACKS[name](None)
    state, _ = load(name, env)
    inner = next(x for x in env.layers() if isinstance(x, jv.NormalizeObservation)).env
    # `np.savez` pickled the statistics of a Dict.
    stats = np.load(FILES / f"{name}.stats.npz", allow_pickle=name == "nested")
    served = jv.NormalizeObservation(inner, stats, frozen=True)
    chex.assert_trees_all_close(
        served.reset(5)[1].obs, env.frozen().reset(5, state=state)[1].obs, rtol=1e-6
    )


def test_load_stats_reads_a_boxs_and_converts_a_dicts(tmp_path):
    def stats_of(name):
        return jax.device_get(jv.NormalizeObservation.stats(load(name, STACKS[name](None))[0]))

    chex.assert_trees_all_equal(jv.load_stats(FILES / "ppo.stats.npz"), stats_of("ppo"))
    path = shutil.copy(FILES / "nested.stats.npz", tmp_path)
    with pytest.raises(ValueError, match="allow_pickle=True"):
        jv.load_stats(path)
    jv.save_stats(path, np.load(path, allow_pickle=True))
    chex.assert_trees_all_equal(jv.load_stats(path), stats_of("nested"))


def test_saved_reward_statistics_load():
    stats = np.load(FILES / "ppo.reward.npz")
    env = jv.NormalizeReward(jv.make("CartPole-v1"), stats=stats, frozen=True)
    np.testing.assert_allclose(env.step(env.reset(0)[0], [0])[1].reward, stats["var"] ** -0.5, 1e-6)


def test_a_log_is_left_whole_and_the_next_has_its_format(tmp_path):
    old = Path(shutil.copy(FILES / "monitor.csv", tmp_path))
    with STACKS["logged"](tmp_path) as env:
        run(env, run(env, start("logged", env), 1)[0], 2)
    assert old.read_bytes() == (FILES / "monitor.csv").read_bytes()
    (old_header, old_rows), (header, rows) = map(read_rows, (old, tmp_path / "1.monitor.csv"))
    assert header | {"t_start": 0} == old_header | {"t_start": 0}
    assert [[*(row | {"t": 0}).items()] for row in rows] == [
        [*(row | {"t": 0}).items()] for row in old_rows
    ]
