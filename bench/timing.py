"""The method that every benchmark shares: interleave the contenders and keep each one's best."""

import gc
import math
import time
from statistics import median

import jax
import jax.numpy as jnp

REPEATS = 5


def compile_timed(fn, *args):
    """Return `fn` compiled and bound to `args`, and the seconds to trace, lower and compile it."""
    jax.clear_caches()
    gc.collect()
    started = time.perf_counter()
    compiled = jax.jit(fn).lower(*args).compile()
    return lambda: compiled(*args), time.perf_counter() - started


def race(contenders, repeats=REPEATS):
    """Return the best seconds of each named function."""
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(repeats):
        for name, run in contenders.items():
            started = time.perf_counter()
            jax.block_until_ready(run())
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def typical(contenders, rounds=3 * REPEATS):
    """Return the median seconds of each.

    On a shared machine one core is at times twice as quick, and all of them seldom are. So best
    times would favour a contender that uses only one.
    """
    laps = [race(contenders, 1) for _ in range(rounds)]
    return {name: median(lap[name] for lap in laps) for name in contenders}


def steps_for(lanes):
    """Return a rollout's length: at least a short episode, while memory allows."""
    return min(2000, max(200, 2**19 // lanes), 2**25 // lanes)


def stateful(loop, state, inputs):
    """Compile `loop`, and have each run go on from the state that the last one left."""
    compiled, states = jax.jit(loop).lower(state, inputs).compile(), [state]

    def run():
        states[0], outputs = compiled(states[0], inputs)
        return outputs

    return run


def draw_actions(env, steps):
    return jax.vmap(env.sample_action)(jax.random.split(jax.random.key(0), steps))


def staggered(env):
    """Return `state, ts` with episodes of every age, so that some end at each step."""
    period = env.max_episode_steps or 200
    turns = ages(env.num_envs, period)

    def step(loop, t):
        state, ts = env.step(loop[0], env.sample_action(t))
        return env.reset_where(state, ts, turns == t), None

    return jax.lax.scan(step, env.reset(0), jnp.arange(period))[0]


def ages(lanes, limit):
    return jnp.arange(lanes) * 37 % limit


def scan_steps(env):
    """Return the timed loop: the public `step`, with obs, reward and done stored every step."""

    def step(state, action):
        state, ts = env.step(state, action)
        return state, (ts.obs, ts.reward, ts.done)

    return lambda state, actions: jax.lax.scan(step, state, actions)


def verdict(name, value, least=None, most=None):
    met, target = (
        (value <= most, f"at most {most}") if most else (value >= least, f"at least {least}")
    )
    print(f"{name}: {value:.2f} ({target}: {'met' if met else 'MISSED'})", flush=True)
