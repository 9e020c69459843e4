"""The engine's resets beside select-style autoreset, which resets every lane at every step."""

from functools import partial
from unittest.mock import patch

import chex
from subjects import Shuffle, UsersCartPole
from timing import compile_timed, draw_actions, race, scan_steps, staggered, verdict

import jaxvec as jv
from jaxvec.compiler.internal import costs

STEPS = 200


def selecting(build):
    """Call `build` while the engine takes every reset for a cheap one, and so selects."""
    with patch.object(costs, "LISTING", float("inf")):
        return build()


def compare(name, env, target):
    state, _ = staggered(env)
    build = partial(compile_timed, scan_steps(env), state, draw_actions(env, STEPS))
    runs = {"engine": build()[0], "select": selecting(build)[0]}
    chex.assert_trees_all_close(*(run()[1] for run in runs.values()), atol=1e-3)
    seconds = race(runs)
    rates = ", ".join(f"{n} {env.num_envs * STEPS / s / 1e6:.2f}" for n, s in seconds.items())
    verdict(
        f"{name} (million steps a second: {rates})", seconds["select"] / seconds["engine"], target
    )


def main():
    compare("Shuffle x1024, staggered", jv.vectorize(Shuffle(), 1024), 40)
    cartpole = jv.vectorize(UsersCartPole(), 4096)
    compare("CartPole x4096", cartpole, 1)
    compare("CartPole x4096, one-step episodes", jv.TimeLimit(cartpole, 1), 1)
