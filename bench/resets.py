"""The engine's resets beside select-style autoreset, which resets every lane at every step."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from subjects import Shuffle, UsersCartPole
from timing import compile_timed, draw_actions, race, scan_steps, verdict

import jaxvec as jv
from jaxvec.compiler.internal import masked

STEPS = 200


def selecting(build):
    """Call `build` while the engine takes every reset for a cheap one, and so selects."""
    cheap, masked.CHEAP = masked.CHEAP, float("inf")
    try:
        return build()
    finally:
        masked.CHEAP = cheap


def stagger(env, state, ts):
    """Restart lane i after i steps, so that some episode ends on every step."""

    def step(loop, t):
        state, ts = env.step(loop[0], env.sample_action(0))
        return env.reset_where(state, ts, jnp.arange(env.num_envs) % STEPS == t), None

    return jax.lax.scan(step, (state, ts), jnp.arange(STEPS))[0]


def compare(name, env, staggered, target):
    state, ts = env.reset(0)
    if staggered:
        state, _ = stagger(env, state, ts)
    build = partial(compile_timed, scan_steps(env), state, draw_actions(env, STEPS))
    runs = {"engine": build()[0], "select": selecting(build)[0]}
    chex.assert_trees_all_close(*(run()[1] for run in runs.values()), atol=1e-3)
    seconds = race(runs)
    rates = ", ".join(f"{n} {env.num_envs * STEPS / s / 1e6:.2f}" for n, s in seconds.items())
    verdict(
        f"{name} (million steps a second: {rates})", seconds["select"] / seconds["engine"], target
    )


def main():
    compare("Shuffle x1024, staggered", jv.vectorize(Shuffle(), 1024), True, 40)
    cartpole = jv.vectorize(UsersCartPole(), 4096)
    compare("CartPole x4096", cartpole, False, 1)
    compare("CartPole x4096, one-step episodes", jv.TimeLimit(cartpole, 1), False, 1)
