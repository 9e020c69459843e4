"""What a long run and many short ones leave behind. Each row should equal the one before."""

import gc

import jax
import psutil
from timing import draw_actions, scan_steps

import jaxvec as jv


def report(label):
    gc.collect()
    process = psutil.Process()
    workers = process.children()
    megabytes = [part.memory_info().rss // 2**20 for part in (process, *workers)]
    shared = sum("memfd:jaxvec" in part.path for part in process.memory_maps(grouped=False))
    print(
        f"{label}: MB {megabytes}, descriptors {process.num_fds()}, "
        f"workers {len(workers)}, maps {shared}"
    )


def main():
    with jv.Monitor(jv.from_gym("CartPole-v1", 4)) as env:
        run, actions = jax.jit(scan_steps(env)), draw_actions(env, 250_000)
        state, _ = env.reset(0)
        for part in range(1, 5):
            state, _ = jax.block_until_ready(run(state, actions))
            report(f"{part * len(actions):,} steps of 4 lanes")
    for cycle in range(1, 201):
        with jv.from_gym("CartPole-v1", 4) as env:
            env.step(env.reset(0)[0], [0, 1, 0, 1])
        if cycle % 50 == 0:
            report(f"{cycle} cycles")
