"""The stacks whose files are kept in `format1/`, as commit 7a8f68d wrote them.

Those files are never written again. `python tests/stored/runs.py DIRECTORY` writes a set for a new
format.
"""

import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple

import jaxvec as jv

LANES, STEPS = 3, 9


def sample_length(key):
    return {"length": jax.random.uniform(key, minval=0.3, maxval=0.7)}


def ppo(_):
    env = jv.Monitor(jv.make("Pendulum-v1", LANES, max_episode_steps=7), history=5)
    return jv.NormalizeReward(jv.NormalizeObservation(jv.ClipAction(env)))


def logged(directory):
    env = jv.make("Taxi-v4", LANES, max_episode_steps=4, autoreset="next_step")
    return jv.Monitor(env, 2, ["prob"], directory)


def summed(_):
    env = jv.make("FrozenLake-v1", LANES, max_episode_steps=5, autoreset="disabled")
    return jv.Monitor(jv.FlattenObservation(env), sum_keys=["prob"], done_key="prob")


def remembering(_):
    env = jv.vectorize(jv.Randomize(jv.envs.CartPole(), sample_length), LANES)
    env = jv.StickyAction(jv.ActionRepeat(jv.TimeLimit(env, 12), 2), 0.25)
    return jv.FrameStack(jv.TimeAwareObservation(env), 2)


def nested(_):
    def show(obs):
        return {"walls": obs["walls"], "places": (obs["agent"], obs["goal"])}

    env = jv.make("Maze-v0", LANES, size=3, max_episode_steps=5)
    space = Dict(walls=MultiBinary((3, 3)), places=Tuple([Box(0, 2, (2,))] * 2))
    return jv.NormalizeObservation(jv.TransformObservation(env, show, space))


def tasks(_):
    env = jv.RescaleAction(jv.make("MountainCarContinuous-v0", LANES, max_episode_steps=6), 0, 1)
    return jv.DiscretizeObservation(jv.DiscretizeAction(jv.ClipReward(env, -1, 0), 3), 50)


STACKS = {stack.__name__: stack for stack in (ppo, logged, summed, remembering, nested, tasks)}


def start(name, env):
    return env.reset(0, fields={"power": np.float32([1, 2, 3]) / 500} if name == "tasks" else None)


def run(env, loop, key):
    """Return `(state, ts)` after some steps, and each step's `TimeStep`."""

    def step(loop, key):
        loop = env.step(loop[0], env.sample_action(key))
        return loop, loop[1]

    return jax.lax.scan(step, loop, jax.random.split(jax.random.key(key), STEPS))


def layout(loop):
    return [
        f"{jax.tree_util.keystr(path)}: {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(loop)
    ]


def write(directory):
    layouts = {}
    for name, stack in STACKS.items():
        with tempfile.TemporaryDirectory() as logs, stack(logs) as env:
            loop, _ = run(env, start(name, env), 1)
            np.savez(directory / f"{name}.npz", *jax.tree.leaves(loop))
            np.savez(directory / f"{name}.next.npz", *jax.tree.leaves(run(env, loop, 2)))
            layouts[name] = layout(loop)
            if name == "logged":
                (directory / "monitor.csv").write_bytes((Path(logs) / "monitor.csv").read_bytes())
            if name in ("ppo", "nested"):
                np.savez(directory / f"{name}.stats.npz", **jv.NormalizeObservation.stats(loop[0]))
            if name == "ppo":
                np.savez(directory / "ppo.reward.npz", **jv.NormalizeReward.stats(loop[0]))
    (directory / "layouts.json").write_text(json.dumps(layouts, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
