"""What the pool itself costs, and what a step in two halves hides. Microseconds a step."""

import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import jax
import jax.numpy as jnp
import loky
import numpy as np
from host import open_vector, step_through
from idle_env import Idle
from timing import REPEATS, draw_actions, race, scan_steps, stateful, typical, verdict

import jaxvec as jv

WAIT = 0.003


def looped(env, steps):
    return stateful(scan_steps(env), env.reset(0)[0], draw_actions(env, steps))


def sleep_alone():
    for _ in range(100):
        time.sleep(WAIT)


def fixed_costs():
    with jv.from_gym(Idle, loky.cpu_count()) as env:
        seconds = race({"pool": looped(env, 5000)})["pool"] / 5000
    verdict("An env that does nothing", 1e6 * seconds, most=60)
    for workers in (2, 4, 8, 16, 32):
        with jv.from_gym(partial(Idle, WAIT), workers, workers=workers) as env:
            runs, started = {"pool": looped(env, 100), "alone": sleep_alone}, time.process_time()
            seconds = race(runs)
            own = (time.process_time() - started) / REPEATS
        added = seconds["pool"] - seconds["alone"]
        print(
            f"  {workers} workers that sleep: {1e4 * added:.0f}; the caller's CPU {1e4 * own:.0f}"
        )


def compare_halves(name, start, whole, halved):
    """The two loops take turns with the same real envs, so each run starts from a reset."""

    def run(turn):
        loop = jax.jit(lambda loop: jax.lax.fori_loop(0, 100, lambda _, x: turn(x), loop))
        return lambda: loop(start())

    seconds = race({"step": run(whole), "halves": run(halved)})
    verdict(f"{name}, times quicker in halves", seconds["step"] / seconds["halves"], 1.7)


def halves(first, second):
    action = jnp.zeros(1, int)

    def in_turn(states):
        return first.step(states[0], action)[0], second.step(states[1], action)[0]

    def together(states):
        one, other = first.send(states[0], action), second.send(states[1], action)
        return first.recv(one)[0], second.recv(other)[0]

    def resets():
        return first.reset(0)[0], second.reset(0)[0]

    compare_halves("Two envs that wait", resets, in_turn, together)

    def work(turns, x):
        return jax.lax.fori_loop(0, turns, lambda _, x: jnp.tanh(x @ x), x)

    x, compiled = jnp.ones((32, 32)), jax.jit(work)
    turns = int(1000 * WAIT / race({0: partial(compiled, 1000, x)})[0])

    def before(loop):
        return first.step(loop[0], action)[0], work(turns, loop[1])

    def beside(loop):
        pending = first.send(loop[0], action)
        x = work(turns, loop[1])
        return first.recv(pending)[0], x

    compare_halves("One beside compiled work", lambda: (first.reset(0)[0], x), before, beside)


def busy_halves():
    """Two pools have twice as many workers as there are cores, and must not fight for them."""
    with ExitStack() as stack:
        whole, *parts = (stack.enter_context(jv.from_gym("Hopper-v5", n)) for n in (16, 8, 8))

        def turn(pendings, action):
            states = (env.recv(pending)[0] for env, pending in zip(parts, pendings, strict=True))
            return [env.send(x, action) for env, x in zip(parts, states, strict=True)], None

        def in_turn(states, action):
            return [env.step(x, action)[0] for env, x in zip(parts, states, strict=True)], None

        actions = draw_actions(parts[0], 30)
        runs = {"one": looped(whole, 30)}
        stepped = stateful(partial(jax.lax.scan, in_turn), [x.reset(0)[0] for x in parts], actions)
        seconds = typical(runs | {"taking turns": stepped})
        verdict(
            "Two pools of Hoppers that take turns", seconds["one"] / seconds["taking turns"], 0.8
        )
        pendings = [env.send(env.reset(0)[0], actions[0]) for env in parts]
        seconds = typical(
            runs | {"halves": stateful(partial(jax.lax.scan, turn), pendings, actions)}
        )
        verdict("  and in halves, times one pool", seconds["one"] / seconds["halves"], 0.9)


def beside_gymnasium(stack):
    def cartpoles(**settings):
        return stack.enter_context(jv.from_gym("CartPole-v1", 16, **settings))

    export, actions = jv.to_gym(cartpoles()), np.random.default_rng(0).integers(0, 2, (300, 16))
    export.reset(seed=0)
    runs = {
        "sync": partial(step_through, open_vector(stack, "CartPole-v1", 16, "sync"), actions),
        "to_gym over a pool": partial(step_through, export, actions),
        "workers=0": looped(cartpoles(workers=0), 300),
        "workers=0, own_thread=False": looped(cartpoles(workers=0, own_thread=False), 300),
    }
    seconds = typical(runs)
    for name in list(runs)[1:]:
        verdict(
            f"16 CartPoles, {name}, times Gymnasium's sync env", seconds["sync"] / seconds[name], 1
        )

    pool = looped(cartpoles(), 300)
    for _ in range(loky.cpu_count()):
        busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(busy.kill)
    seconds = typical({"sync": runs["sync"], "pool": pool})
    verdict("The pool, with another program on each core", seconds["sync"] / seconds["pool"], 0.5)


def main():
    fixed_costs()
    with ExitStack() as stack:
        halves(*(stack.enter_context(jv.from_gym(partial(Idle, WAIT))) for _ in range(2)))
    busy_halves()
    with ExitStack() as stack:
        beside_gymnasium(stack)
