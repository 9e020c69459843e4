"""Plays random envs with tuning on and off, each in a process of its own, and compares them."""

import argparse
import gc
import multiprocessing
import os
import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

LANES = [1, 2, 3, 7, 33, 65, 129, 257, 1000, 1025, 4099]
STEPS = 6
# A float may differ by this much, relative to 1 or to its size.
TOLERANCE = 2e-3
# A draw by rejection or by `argmax` can turn on rounding, and its lane then goes another way.
STRAY_LANES = 1 / 1000

# Forking from a process that has only imported these saves a second a case.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "gymnasium",
        "jax.experimental.checkify",
        "jax.extend.mlir.dialects.stablehlo",
        "psutil",
        "tqdm",
    ]
)


def play(seed, is_tuned):
    """Return a description of the case, its number of lanes, and its arrays by name."""
    os.environ["JAXVEC_TUNING"] = str(int(is_tuned))
    import jax
    from random_envs import RandomEnv, design

    import jaxvec as jv
    from jaxvec.compiler import IS_TUNED

    assert is_tuned == IS_TUNED, "Widen the tested range in jaxvec/compiler/switch.py first."
    gc.disable()
    jax.config.update("jax_disable_most_optimizations", True)
    rng = random.Random(seed)
    lanes, mode = rng.choice(LANES), rng.choice(["same_step"] * 3 + ["next_step", "disabled"])
    if is_tuned and seed % 2:
        from tile_plans import plan_at_random

        plan_at_random(seed, setattr)
    env = jv.vectorize(RandomEnv(design(rng)), lanes, autoreset=mode)
    wrappers = [
        lambda env: jv.TimeLimit(env, 3),
        lambda env: jv.Monitor(env, history=rng.choice([0, 5]), sum_keys="cost"),
        lambda env: jv.FrameStack(env, 2),
        lambda env: jv.ActionRepeat(env, 2),
        lambda env: jv.StickyAction(env, 0.5),
        jv.NormalizeReward,
        jv.FlattenObservation,
    ]
    for wrap in rng.sample(wrappers, rng.choice([0, 0, 1, 2])):
        env = wrap(env)
    fields = {"scale": np.linspace(-1, 1, lanes)} if rng.random() < 0.2 else None
    env.action_space.seed(seed)
    actions = np.array([env.action_space.sample() for _ in range(STEPS)])

    state, ts = env.reset(seed, fields=fields)
    # Only the tuned step is worth the optimizer's time.
    jax.config.update("jax_disable_most_optimizations", not is_tuned)
    if is_eager := rng.random() < 0.25:
        steps = []
        for action in actions:
            state, ts = env.step(state, action)
            steps.append(jax.device_get(ts))
        ts = jax.tree.map(lambda *rows: np.stack(rows), *steps)
    else:
        state, ts = jax.jit(lambda *args: jax.lax.scan(env.step, *args))(state, actions)

    def paid(scale):
        first, _ = env.reset(seed, fields={"scale": scale})
        return jax.lax.scan(env.step, first, actions[:2])[1].reward.T

    slopes = None
    if rng.random() < 0.1:
        scale = np.linspace(-1, 1, lanes, dtype=np.float32)
        slopes = jax.jit(lambda x: jax.jvp(paid, (x,), (np.ones_like(scale),)))(scale)

    def where(mask, x):
        """Blank what means nothing, and put the lanes first."""
        return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - 2)), x, 0).swapaxes(0, 1)

    state, ts = jax.device_get((state, ts))
    parts = {
        "state": state,
        "slopes": jax.device_get(slopes),
        "ts": jax.tree.map(lambda x: x.swapaxes(0, 1), ts.replace(info=None, reset_info=None)),
        "info": jax.tree.map(lambda x: where(ts.valid, x), ts.info),
        "reset_info": jax.tree.map(lambda x: where(ts.first, x), ts.reset_info),
    }
    arrays = {
        jax.tree_util.keystr(path): x.astype(np.float32) if x.dtype.kind in "fV" else x
        for path, x in jax.tree.leaves_with_path(parts)
    }
    return f"{env!r}, {'eager' if is_eager else 'scan'}", lanes, arrays


def find_fault(seed):
    """Return what is wrong with one case, or None."""
    results = []
    for is_tuned in (False, True):
        try:
            with ProcessPoolExecutor(1, CONTEXT) as process:
                results.append(process.submit(play, seed, is_tuned).result())
        except Exception:
            return f"Case {seed} failed with tuning {is_tuned}:\n{traceback.format_exc()}"
    (name, lanes, plain), (_, _, tuned) = results
    strays, shared = {}, []
    for path, expected in plain.items():
        if (tuned[path].shape, tuned[path].dtype) != (expected.shape, expected.dtype):
            return f"Case {seed} ({name}): {path} has another shape or dtype with tuning on."
        wrong = tuned[path] != expected
        if expected.dtype.kind == "f":
            wrong = ~np.isclose(tuned[path], expected, TOLERANCE, TOLERANCE)
        if wrong.shape[:1] == (lanes,):
            strays |= dict.fromkeys(np.nonzero(wrong)[0].tolist(), path)
        elif wrong.any():
            shared.append(path)
    if shared or len(strays) > STRAY_LANES * lanes:
        return (
            f"Case {seed} ({name}) differs in {len(strays)} lanes: {[*shared, *{*strays.values()}]}"
        )
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="?", default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    chosen = parser.parse_args()
    seeds, faults = range(chosen.first, chosen.first + chosen.cases), 0
    with ThreadPoolExecutor(chosen.jobs) as threads:
        for fault in filter(
            None, tqdm(threads.map(find_fault, seeds), total=len(seeds), disable=None)
        ):
            print(fault, flush=True)
            faults += 1
    print(f"{faults} of {len(seeds)} cases failed.")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
