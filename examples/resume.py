"""Saves a run, and goes on with it in a new process, bit for bit."""

import subprocess
import sys
import tempfile
from pathlib import Path

import chex
import jax
import numpy as np

import jaxvec as jv

env = jv.NormalizeObservation(jv.Monitor(jv.make("CartPole-v1", 64), history=10))


def run(loop, key):
    return jv.rollout(env, lambda key, obs: env.sample_action(key), *loop, key, steps=100)[:2]


def save(path, loop):
    np.savez(path, *jax.tree.leaves(loop))


def load(path):
    # A state is plain arrays, and any state of the same env gives their structure.
    structure = jax.tree.structure(env.reset(0))
    with np.load(path) as saved:
        return jax.tree.unflatten(structure, list(saved.values()))


def main():
    halfway = run(env.reset(0), key=1)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "run.npz"
        save(path, halfway)
        subprocess.run([sys.executable, __file__, path], check=True)
        resumed = load(path)
    chex.assert_trees_all_equal(resumed, run(halfway, key=2))
    print("The resumed run equals the unbroken one.")
    return resumed


if __name__ == "__main__":
    if len(sys.argv) > 1:
        save(sys.argv[1], run(load(sys.argv[1]), key=2))
    else:
        main()
