"""One of the two processes of `test_cluster`. Its arguments: address, index, devices, directory."""

import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.experimental.multihost_utils import process_allgather

import jaxvec as jv

LANES = 8


def play(make, place, log_dir):
    """Return what a stack with statistics sees, and the env."""
    env = jv.Monitor(place(make("CartPole-v1", LANES)), history=3, log_dir=log_dir)
    env = jv.NormalizeObservation(jv.TimeLimit(env, 20))
    state, ts, seen = jv.rollout(env, lambda key, _: env.sample_action(key), *env.reset(1), 2, 25)
    state, ts = env.step(state, env.sample_action(3))
    state, ts = env.step(state, np.ones(LANES, int))
    return (seen, ts, jv.Monitor.stats(state), jv.NormalizeObservation.stats(state)), env


MAKERS = {"pure": jv.make, "host": partial(jv.from_gym, workers=1)}


def main(address, index, devices, directory):
    jax.config.update("jax_num_cpu_devices", int(devices))
    jax.distributed.initialize(
        address, 2, int(index), heartbeat_timeout_seconds=10, coordinator_bind_address=address
    )
    found = {}
    for name, make in MAKERS.items():
        results, env = play(make, jv.shard, Path(directory, name))
        found[name] = process_allgather(results, tiled=True)
    found["own envs"] = len(env.get_attr("spec"))
    Path(directory, f"{index}.pickle").write_bytes(pickle.dumps(found))

    state, ts = env.reset(0)
    go_on = jax.jit(lambda *loop: jv.rollout(env, lambda _, x: x[:, 0] > 0, *loop, 0, 5)[:2])
    state, ts = jax.block_until_ready(go_on(state, ts))
    print("workers", *(child.pid for child in psutil.Process().children()), flush=True)
    for _ in range(100_000):
        state, ts = jax.block_until_ready(go_on(state, ts))


if __name__ == "__main__":
    main(*sys.argv[1:])
