"""Pendulum through each interface, mode and wrapper. Microseconds a step of the whole batch."""

import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh
from timing import compile_timed, draw_actions, race, scan_steps, staggered

import jaxvec as jv

LANES = [1, 300, 10_000]
STEPS = 200
WRAPPERS = {
    "Monitor": jv.Monitor,
    "Monitor(history=100)": partial(jv.Monitor, history=100),
    "NormalizeObservation": jv.NormalizeObservation,
    "NormalizeReward": jv.NormalizeReward,
    "FrameStack(4)": partial(jv.FrameStack, size=4),
    "ActionRepeat(4)": partial(jv.ActionRepeat, repeats=4),
    "StickyAction": partial(jv.StickyAction, probability=0.25),
    "ClipAction": jv.ClipAction,
    "RescaleAction": partial(jv.RescaleAction, low=0, high=1),
    "ClipReward": partial(jv.ClipReward, low=-1, high=1),
    "FlattenObservation": jv.FlattenObservation,
    "TimeAwareObservation": jv.TimeAwareObservation,
    "DiscretizeAction": partial(jv.DiscretizeAction, bins=5),
    "DiscretizeObservation": partial(jv.DiscretizeObservation, bins=5),
    "shard": lambda env: jv.shard(env, Mesh(jax.devices()[:1], ("lanes",))),
}
START_UP = """
import time
def lap(name, since=[time.perf_counter()]):
    print(f"{name} {time.perf_counter() - since[0]:.2f}", end="; ")
    since[0] = time.perf_counter()
import jaxvec as jv; lap("import jaxvec")
import jax; jax.devices(); lap("import JAX")
env = jv.make("CartPole-v1", 256); lap("make")
state, _ = jax.block_until_ready(env.reset(0)); lap("first reset")
jax.block_until_ready(env.step(state, [0] * 256)); lap("first step")
env = jv.from_gym("CartPole-v1", 16); lap("pool")
"""


def policy(key, obs):
    return -obs[:, 2:]


def scanned(env):
    return compile_timed(scan_steps(env), staggered(env)[0], draw_actions(env, STEPS))[0]


def stepped(env, state, actions):
    for action in actions:
        state, ts = env.step(state, action)
    return ts


def contenders(lanes):
    make = partial(jv.make, "Pendulum-v1", lanes)
    env = make()
    state, ts = env.reset(0)
    runs = {
        f"scan, {m}": scanned(make(autoreset=m)) for m in ("same_step", "next_step", "disabled")
    }
    runs |= {f"scan, {name}": scanned(wrap(env)) for name, wrap in WRAPPERS.items()}
    roll = partial(jv.rollout, env, policy, steps=STEPS)
    evaluate = partial(jv.evaluate, env, policy, episodes=lanes)
    key = jax.random.key(0)
    return runs | {
        "rollout under jit": compile_timed(roll, state, ts, key)[0],
        "evaluate under jit": compile_timed(evaluate, key)[0],
        "eager rollout": partial(roll, state, ts, key),
        "eager evaluate": partial(evaluate, key),
        "eager step": partial(stepped, env, state, np.asarray(draw_actions(env, STEPS))),
    }


def main():
    columns = [race(contenders(lanes)) for lanes in LANES]
    print(f"{'lanes':30}" + "".join(f"{lanes:10}" for lanes in LANES))
    for name in columns[0]:
        print(f"{name:30}" + "".join(f"{each[name] / STEPS * 1e6:10.1f}" for each in columns))
    print("Seconds to start: ", end="", flush=True)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", START_UP], check=True)
    print(f"in all {time.perf_counter() - started:.2f}")
