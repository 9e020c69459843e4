"""Workers: their faults, their lifetime and what they cost."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import gymnasium
import jax
import loky
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box
from host_envs import Counter, Faulty, Launcher, Saver, Scripted
from kit import gone, play

import jaxvec as jv
from jaxvec.backends import factories
from jaxvec.workers.board import PoolSide


def pool(fault=None, **arguments):
    return jv.from_gym([Faulty] * 3 + [partial(Faulty, fault)], workers=2, **arguments)


def start_script(tmp_path, code):
    path = tmp_path / "script.py"
    path.write_text("import jax, jaxvec as jv, host_envs\n" + code)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-u", path], env=variables, text=True, **pipes)


def test_the_default_is_a_worker_a_core_with_no_jax_and_one_thread():
    with jv.from_gym(Faulty, loky.cpu_count()) as env:
        assert len(set(env.call("pid")) - {os.getpid()}) == env.num_envs
        assert not any(env.call("has_jax"))
        assert set(env.call("variable", "OPENBLAS_NUM_THREADS")) == {"1"}
        play(env, 100)
        assert env.call("cores") == (os.sched_getaffinity(0),) * env.num_envs


def test_an_idle_pool_uses_no_cpu():
    with pool() as env:
        play(env, 100)
        workers = [psutil.Process(pid) for pid in set(env.call("pid"))]
        before = sum(sum(worker.cpu_times()[:2]) for worker in workers)
        time.sleep(1)
        assert sum(sum(worker.cpu_times()[:2]) for worker in workers) - before < 0.05


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("die", "exit code 7; it last ran lane 3"),
        ("hang", "lane 3 gave no answer within 1 seconds"),
        ("unpicklable", "(?s)lane 3.*Unpicklable: cannot travel"),
    ],
)
@pytest.mark.slow
def test_a_fault_names_its_lane_and_leaves_nothing(fault, message):
    env = pool(fault, timeout=1)
    pids, (state, _) = env.call("pid"), env.reset(0)
    with pytest.raises(jv.HostEnvError, match=message):
        env.step(state, [1] * 4)
    env.close()
    assert gone(pids, 0)
    with pool() as env:
        assert play(env, 2)[1].obs[-1].tolist() == [2] * 4


def test_many_hung_workers_are_given_up_together():
    env = jv.from_gym(partial(Faulty, "hang"), 6, workers=6, timeout=2)
    state, _ = env.step(env.reset(0)[0], [0] * 6)
    started = time.monotonic()
    with pytest.raises(jv.HostEnvError, match="no answer"):
        env.step(state, [1] * 6)
    assert time.monotonic() - started < 11  # One after another, they would take 12 seconds.


def test_an_env_can_be_made_while_its_module_is_imported(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium, jaxvec\nfrom host_envs import Counter\n"
        "gymnasium.register('Mine-v0', 'mine:Counter')\nenv = jaxvec.from_gym('Mine-v0', workers=0)"
    )
    code = "import signal; signal.alarm(60); import mine; print(mine.env.get_attr('length'))"
    assert start_script(tmp_path, code).communicate()[0] == "(3,)\n"


def test_a_killed_worker_is_reported():
    with pool() as env:
        state, _ = env.reset(0)
        os.kill(env.call("pid")[0], signal.SIGKILL)
        with pytest.raises(jv.HostEnvError, match="lanes 0 to 1 died with signal 9"):
            env.step(state, [0] * 4)
        with pytest.raises(jv.HostEnvError, match="make a new one"):
            env.reset(0)


def test_what_cannot_be_pickled_is_an_error_and_the_env_goes_on():
    with pool() as env:
        state, _ = env.reset(0)
        with pytest.raises(jv.HostEnvError, match="could not pickle"):
            env.get_attr("lock")
        with pytest.raises(TypeError, match="cannot be pickled"):
            env.set_attr("lock", threading.Lock())
        assert env.step(state, [0] * 4)[1].obs.tolist() == [1] * 4


def test_a_factory_can_share_a_managers_objects():
    with multiprocessing.get_context("spawn").Manager() as manager:
        made = manager.list()
        with jv.from_gym(lambda: made.append(os.getpid()) or Counter(), 2, workers=2):
            assert len(set(made)) == 2


def test_a_ctrl_c_just_before_an_order_leaves_the_pool_usable(monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with pool() as env:
        state, _ = env.reset(0)
        env.call("pid")
        monkeypatch.setattr(PoolSide, "post", interrupt)
        with pytest.raises(KeyboardInterrupt):
            env.step(state, [0] * 4)
        assert play(env, 2)[1].obs[-1].tolist() == [2] * 4


@pytest.mark.parametrize("workers", [0, 2])
def test_a_ctrl_c_while_a_step_is_pending_leaves_the_env_usable(workers):
    with jv.from_gym(partial(Faulty, "slow"), 2, workers=workers) as env:
        state, _ = env.recv(env.send(env.reset(0)[0], [0, 0]))
        pending = env.send(state, [1, 0])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        old = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                env.recv(pending)
        finally:
            signal.signal(signal.SIGINT, old)
        assert env.step(env.reset(0)[0], [0, 0])[1].obs.tolist() == [1, 1]


def test_only_gymnasiums_own_light_envs_leave_their_thread():
    def suits(factory, **settings):
        with jv.from_gym(factory, workers=0, **settings) as env:
            return env.link.runner.group.suits_any_thread

    assert suits("CartPole-v1") and suits("Taxi-v4")
    assert not (suits("CartPole-v1", render_mode="rgb_array") or suits(Faulty))
    assert not suits(lambda: gymnasium.Wrapper(gymnasium.make("CartPole-v1")))


def test_close_waits_for_every_env(tmp_path):
    with jv.from_gym(partial(Saver, tmp_path, 1), 8, workers=2, timeout=3):
        pass
    assert len(list(tmp_path.iterdir())) == 8


@pytest.mark.parametrize(
    ("workers", "last", "message"),
    [
        (2, (600,), "lane 2 did not close within 1 seconds"),
        (2, (0, "close"), "lanes 1 to 2 failed in close"),
        (0, (0, "close"), "lane 2 failed in close.*disk full"),
    ],
)
def test_an_env_that_fails_to_close_is_an_error(tmp_path, workers, last, message):
    factories = [partial(Saver, tmp_path, 0)] * 2 + [partial(Saver, tmp_path, *last)]
    env = jv.from_gym(factories, workers=workers, timeout=1)
    pids = set(env.call("pid")) - {os.getpid()}
    with pytest.raises(jv.HostEnvError, match=message):
        env.close()
    assert gone(pids, 0) and len(list(tmp_path.iterdir())) == (2 if "close" in last else 1)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
@pytest.mark.slow
def test_envs_finish_closing_when_the_program_ends(tmp_path, ending):
    code = f"""
import os, pathlib
saved = pathlib.Path({str(tmp_path)!r}, "saved")
saved.mkdir()
env = jv.from_gym(lambda: host_envs.Saver(saved, 1), 8, workers=2)
{ending}
"""
    start_script(tmp_path, code).communicate(timeout=90)
    assert len(list((tmp_path / "saved").iterdir())) == 8


@pytest.mark.parametrize("fault", ["die", "hang"])
def test_a_lost_worker_leaves_no_simulator_running(fault):
    env = jv.from_gym(partial(Launcher, fault), workers=1, timeout=1)
    (simulators,) = env.get_attr("simulators")
    with pytest.raises(jv.HostEnvError):
        env.step(env.reset(0)[0], [1])
    assert gone(simulators, 2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.slow
def test_a_forked_child_cannot_use_its_parents_env(tmp_path, workers):
    code = f"""
import os, signal
env = jv.from_gym(host_envs.Faulty, 2, workers={workers})
export = jv.to_gym(env)
export.reset()
export.step([0, 0])
if not os.fork():
    signal.alarm(30)
    uses = lambda: export.step([0, 0]), lambda: env.get_attr("t"), lambda: env.reset(0)
    for use in (*uses, lambda: jv.evaluate(env, print, 0, 1)):
        try:
            use()
        except jv.HostEnvError as error:
            print("fork" in str(error))
    env.close()
    os._exit(0)
os.wait()
print(export.step([0, 0])[0])
"""
    assert start_script(tmp_path, code).communicate(timeout=90)[0] == "True\n" * 4 + "[2. 2.]\n"


def test_a_python_with_no_memfd_uses_a_file(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with pool() as env:
        assert play(env, 2)[1].obs[-1].tolist() == [2] * 4


def test_a_system_with_no_workers_says_so(monkeypatch):
    monkeypatch.setattr(factories, "HAS_WORKERS", False)
    assert jv.from_gym(Faulty).call("pid") == (os.getpid(),)
    with pytest.raises(ValueError, match="workers=0"):
        pool()


def test_garbage_collection_stops_the_workers():
    env = jv.Monitor(pool())
    play(env, 2)
    env.step(env.reset(0)[0], [0] * 4)
    pids = env.call("pid")
    del env
    gc.collect()
    assert gone(pids, 0)


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_may_define_and_register_its_env(tmp_path):
    script = start_script(
        tmp_path,
        """
import gymnasium
class Local(host_envs.Counter):
    def double(self): return 2 * self.length
gymnasium.register("Local-v0", Local)
length = 4
envs = jv.from_gym(lambda: Local(length), 2), jv.from_gym("Local", length=1)
print(*(env.call("double") for env in envs))
""",
    )
    assert script.communicate(timeout=90)[0] == "(8, 8) (2,)\n"


@pytest.mark.parametrize("ending", ["raise RuntimeError", "env.step(state, [1, 1])"])
@pytest.mark.slow
def test_no_worker_outlives_its_parent(tmp_path, ending):
    script = start_script(
        tmp_path,
        f"""
env = jv.from_gym(lambda: host_envs.Faulty("hang"), 2, workers=2)
state, _ = env.step(env.reset(0)[0], [0, 0])
print(*env.call("pid"))
{ending}
""",
    )
    pids = list(map(int, script.stdout.readline().split()))
    if ending.startswith("env"):
        time.sleep(0.5)
        script.kill()
    script.communicate(timeout=60)
    assert len(pids) == 2 and gone(pids)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("width", [1, 256])
@pytest.mark.sampled
def test_ctrl_c_ends_a_long_scan(tmp_path, workers, width):
    # A wide policy moves the callbacks off the main thread, where Python sees no signals.
    script = start_script(
        tmp_path,
        f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
env = jv.from_gym(host_envs.Faulty, 2, workers={workers})
def step(_, loop):
    state, weights = loop
    weights = jax.numpy.tanh(weights @ weights)
    state, ts = env.step(state, (weights[0, 0] > 2).repeat(2))
    return state, weights + ts.reward[0]
loop = env.reset(0)[0], jax.numpy.ones(({width}, {width}))
run = jax.jit(lambda loop: jax.lax.fori_loop(0, 10**8, step, loop)).lower(loop).compile()
try:
    try:
        print("running")
        jax.block_until_ready(run(loop))
    except jax.errors.JaxRuntimeError as error:
        assert "KeyboardInterrupt" in str(error)
except KeyboardInterrupt:
    pass
print("stopped")
print(env.step(env.reset(0)[0], [0, 0])[1].obs)
""",
    )
    watchdog = threading.Timer(60, script.kill)
    watchdog.start()
    assert script.stdout.readline() == "running\n"
    time.sleep(0.5)
    script.send_signal(signal.SIGINT)
    sent = time.monotonic()
    assert script.stdout.readline() == "stopped\n"
    assert time.monotonic() - sent < 2
    assert script.stdout.read() == "[1. 1.]\n", script.stderr.read()
    script.communicate()
    watchdog.cancel()


@pytest.mark.slow
def test_opening_and_closing_leaks_nothing():
    def held():
        gc.collect()
        process = psutil.Process()
        shared = [
            m
            for m in process.memory_maps(grouped=False)
            if m.path.endswith("(deleted)") or "memfd:jaxvec" in m.path
        ]
        return process.num_fds(), len(process.children()), len(shared)

    def cycle():
        with jv.from_gym(Counter, 2, workers=2) as env:
            env.step(env.reset(0)[0], [0, 0])
        return env

    closed = [cycle()]
    before = held()
    closed += [cycle() for _ in range(3)]
    assert held() == before


@pytest.mark.slow
def test_a_large_batch_needs_no_room_in_dev_shm():
    def factory():
        return Scripted(
            Box(0, 255, (50, 1000, 1000), np.uint8), [np.full((50, 1000, 1000), 7, np.uint8)]
        )

    with jv.from_gym(factory, 2) as env:
        assert jax.numpy.all(env.reset(0)[1].obs == 7)
        # Other libraries keep semaphores there.
        maps = psutil.Process().memory_maps()
        assert sum(part.size for part in maps if "/dev/shm" in part.path) < 2**20
