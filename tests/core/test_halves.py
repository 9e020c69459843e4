"""`send` and `recv` give what `step` gives, and let host envs run meanwhile."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from host_envs import Faulty
from kit import build, scan
from reference import LENGTHS, make_echoes

import jaxvec as jv
from jaxvec.workers.link import Link


def stack(env, log_dir):
    env = jv.Monitor(jv.StickyAction(env, 0.5), history=4, log_dir=log_dir, done_key="t")
    return jv.NormalizeObservation(jv.TimeLimit(jv.ActionRepeat(env, 2), 2))


@pytest.mark.sampled
@pytest.mark.parametrize("backend", ["pure", "host", "pool"])
def test_the_halves_make_a_step_through_any_wrappers(backend, mode, tmp_path):
    def turn(pending, action):
        state, ts = halved.recv(pending)
        return halved.send(state, action), ts

    actions = np.random.default_rng(0).uniform(-1, 1, (7, len(LENGTHS), 1)).astype(np.float32)
    echoes = make_echoes(backend, mode, LENGTHS)
    with stack(echoes, tmp_path / "whole") as whole, stack(echoes, tmp_path / "halved") as halved:
        _, expected = jax.block_until_ready(scan(whole, whole.reset(0)[0], actions))
        pending, steps = jax.lax.scan(
            turn, halved.send(halved.reset(0)[0], actions[0]), actions[1:]
        )
        steps = jax.tree.map(
            lambda x, y: jnp.concatenate([x, y[None]]), steps, halved.recv(pending)[1]
        )
    chex.assert_trees_all_close(steps, expected, atol=1e-5)
    assert len({len(log.read_text().splitlines()) for log in tmp_path.glob("*/monitor.csv")}) == 1


@pytest.mark.parametrize("backend", ["host", "pool"])
def test_a_pending_step_must_be_received_once(backend):
    with build(backend, num_envs=2, length=9) as env:
        state, _ = env.reset(0)
        pending = env.send(state, [0, 0])
        for call in (env.send, env.step):
            with pytest.raises(jv.StaleStateError, match="recv"):
                call(state, [0, 0])
        assert env.get_attr("t") == (1, 1)
        state, ts = env.recv(pending)
        assert ts.obs.tolist() == [1, 1]
        with pytest.raises(jv.StaleStateError):
            env.recv(pending)
        with pytest.raises(TypeError, match="what send returned"):
            env.recv(state)

        dropped = env.send(state, [0, 0])
        state, _ = env.reset(0, state=state)
        with pytest.raises(jv.StaleStateError):
            env.recv(dropped)
        assert env.step(state, [0, 0])[1].obs.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, "lane 1 failed in a step: bad physics"),
        ("raise", 2, "lane 1 failed in a step: bad physics"),
        ("die", 2, "exit code 7; it last ran lane 1"),
        ("hang", 2, "lane 1 gave no answer"),
    ],
)
def test_a_fault_in_a_pending_step_comes_at_recv(fault, workers, message):
    with jv.from_gym([Faulty, partial(Faulty, fault)], workers=workers, timeout=1) as env:
        pending = env.send(env.reset(0)[0], [1, 1])
        if fault == "raise":
            assert env.get_attr("t") == (1, 0)
        with pytest.raises(jv.HostEnvError, match=message):
            env.recv(pending)
        if fault == "raise":
            env.send(env.reset(0)[0], [1, 1])
            assert env.step(env.reset(0)[0], [0, 0])[1].obs.tolist() == [1, 1]
            env.send(env.reset(0)[0], [0, 0])


# The slow tests run on the newest JAX. On 0.10, XLA does not keep to the barriers.
@pytest.mark.slow
@pytest.mark.tuning
@pytest.mark.optimized
def test_compiled_code_keeps_its_place_between_the_halves(monkeypatch):
    def noting(name, method):
        return lambda *args: order.append(name) or method(*args)

    def work(x):
        return jax.pure_callback(noting("work", np.copy), x, x)

    def turn(loop, _):
        state, other, x, y = loop
        pending = env.send(state, jnp.sort(x @ x)[0, :1].astype(int))
        y = work(y)
        other = second.send(second.recv(other)[0], [0])
        return (env.recv(pending)[0], other, x + 0.01, y), None

    order = []
    monkeypatch.setattr(Link, "send", noting("send", Link.send))
    monkeypatch.setattr(Link, "step", noting("recv", Link.step))
    with build("host") as env, build("host") as second:
        zeros = jnp.zeros((4, 4))
        loop = env.reset(0)[0], second.send(second.reset(0)[0], [0]), zeros, zeros
        jax.block_until_ready(jax.lax.scan(turn, loop, length=2))
    assert order == ["send"] + ["send", "work", "recv", "send", "recv"] * 2
