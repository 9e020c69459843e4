"""What wrappers cost."""

from statistics import geometric_mean

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers.purerl import LogWrapper
from pure import IDS, LANES
from subjects import Screen, ppo_stack
from timing import (
    ages,
    compile_timed,
    draw_actions,
    race,
    scan_steps,
    staggered,
    steps_for,
    verdict,
)

import jaxvec as jv

STEPS = 256


def timed(env, actions):
    return compile_timed(scan_steps(env), staggered(env)[0], actions)[0]


def merge(moments, batch):
    mean, var, count = moments
    total, shift = count + len(batch), batch.mean(0) - mean
    var = (var * count + batch.var(0) * len(batch) + shift**2 * count * len(batch) / total) / total
    return mean + shift * len(batch) / total, var, total


def gymnax_stack(actions):
    """gymnax's episode log, with the clipping and the normalizers that it lacks written inline."""
    env, params = gymnax.make("Pendulum-v1")
    env, key, lanes = LogWrapper(env), jax.random.key(0), actions.shape[1]
    _, state = jax.vmap(env.reset, (0, None))(jax.random.split(key, lanes), params)
    state = state.replace(env_state=state.env_state.replace(time=ages(lanes, 200)))

    def step(loop, inputs):
        (state, seen, paid, discounted), (keys, action) = loop, inputs
        obs, state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys, state, jnp.clip(action, -2, 2), params
        )
        done, discounted = terminated | truncated, 0.99 * discounted + reward
        seen, paid = merge(seen, obs), merge(paid, discounted)
        outputs = (
            (obs - seen[0]) / jnp.sqrt(seen[1] + 1e-8),
            reward / jnp.sqrt(paid[1] + 1e-8),
            done,
        )
        return (state, seen, paid, jnp.where(done, 0, discounted)), outputs

    def run(state, actions, key):
        loop = (state, (jnp.zeros(3), jnp.ones(3), 1e-4), (0.0, 1.0, 1e-4), jnp.zeros(lanes))
        return jax.lax.scan(step, loop, (jax.random.split(key, actions.shape[:2]), actions))

    return compile_timed(run, state, actions, key)[0]


def frame_stack_cost(lanes):
    """Return what `FrameStack` adds to a step, in copies of the stack."""

    def loop(env):
        def step(carry, action):
            state, ts = env.step(carry[0], action)
            return (state, ts.obs), None

        state, ts = env.reset(0)
        return compile_timed(lambda *args: jax.lax.scan(step, *args), (state, ts.obs), actions)[0]

    bare = jv.vectorize(Screen(), lanes)
    actions = draw_actions(bare, STEPS)
    source, target = np.ones((2, lanes, 4, 84, 84), np.uint8)

    def copy():
        for _ in range(STEPS):
            np.copyto(target, source)

    seconds = race({"bare": loop(bare), "stack": loop(jv.FrameStack(bare, 4)), "copy": copy})
    return (seconds["stack"] - seconds["bare"]) / seconds["copy"]


def compare_ppo_stack(lanes, target):
    bare = jv.make("Pendulum-v1", lanes)
    actions = draw_actions(bare, steps_for(lanes))
    seconds = race({"jaxvec": timed(ppo_stack(bare), actions), "gymnax": gymnax_stack(actions)})
    verdict(f"PPO stack x{lanes}, times gymnax", seconds["gymnax"] / seconds["jaxvec"], target)


def main():
    for lanes in LANES:
        compare_ppo_stack(lanes, 4)

    costs = {}
    for id in IDS:
        env = jv.make(id, 4096)
        actions = draw_actions(env, STEPS)
        seconds = race({"bare": timed(env, actions), "monitor": timed(jv.Monitor(env), actions)})
        costs[id] = seconds["monitor"] / seconds["bare"]
    print(", ".join(f"{id} {cost:.2f}" for id, cost in costs.items()))
    verdict("Monitor x4096, times the bare env's time", geometric_mean(costs.values()), most=1.3)

    for lanes in (16, 256):
        verdict(f"FrameStack(4) x{lanes}, in copies of the stack", frame_stack_cost(lanes), most=2)
