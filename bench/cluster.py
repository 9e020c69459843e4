"""Two processes beside one, each on a core of its own; and growth with the lanes."""

import os
import socket
import subprocess
import sys
from functools import partial

import jax
from jax.experimental.multihost_utils import sync_global_devices
from timing import draw_actions, race, scan_steps, stateful, verdict

import jaxvec as jv

# How to make the env, its lanes in all, and the steps of a run.
CASES = {
    "Acrobot-v1": (jv.make, 16_384, 500),
    "HalfCheetah-v5": (partial(jv.from_gym, workers=0), 32, 200),
}


def member(address, processes, index):
    jax.distributed.initialize(address, processes, index, coordinator_bind_address=address)
    for id, (make, lanes, steps) in CASES.items():
        with jv.shard(jv.Monitor(make(id, lanes))) as env:
            actions = jax.jit(partial(draw_actions, env, steps))()
            run = stateful(scan_steps(env), env.reset(0)[0], actions)

            def together(run=run):
                jax.block_until_ready(run())
                sync_global_devices("lap")

            print("rate", lanes * steps / race({id: together})[id], flush=True)


def rates(processes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cores = sorted(os.sched_getaffinity(0))
    members = [
        subprocess.Popen(
            [
                "taskset",
                "-c",
                str(cores[i]),
                sys.executable,
                __file__,
                address,
                f"{processes}",
                f"{i}",
            ],
            stdout=subprocess.PIPE,
            text=True,
        )
        for i in range(processes)
    ]
    lines, *_ = [process.communicate()[0].splitlines() for process in members]
    return [float(line.split()[1]) for line in lines if line.startswith("rate")]


def cost_a_lane(lanes, steps=20):
    env = jv.Monitor(jv.make("CartPole-v1", lanes))
    inputs = env.reset(0)[0], draw_actions(env, steps)
    compiled = jax.jit(scan_steps(env)).lower(*inputs).compile()
    memory = compiled.memory_analysis()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    seconds = race({lanes: partial(compiled, *inputs)})[lanes] / lanes / steps
    print(f"x{lanes:,}: {seconds * 1e9:.1f} ns a step and {size / lanes:.0f} bytes, for each lane")


def main():
    for id, one, two in zip(CASES, rates(1), rates(2), strict=True):
        verdict(f"{id} ({one:,.0f} and {two:,.0f} steps a second)", two / one, 1.7)
    for lanes in (10**5, 3 * 10**5, 10**6):
        cost_a_lane(lanes)


if __name__ == "__main__":
    member(sys.argv[1], *map(int, sys.argv[2:]))
