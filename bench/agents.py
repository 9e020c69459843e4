"""PettingZoo's MPE under `scan`, beside a plain loop and SuperSuit. Thousand steps a second."""

import multiprocessing
import warnings
from contextlib import ExitStack, closing
from functools import partial

import jax
import loky
import numpy as np
import supersuit
from mpe2 import simple_spread_v4, simple_tag_v4
from timing import draw_actions, scan_steps, stateful, typical, verdict

import jaxvec as jv

# The env, its games and the steps of a run.
CASES = [(simple_spread_v4, 16, 50), (simple_spread_v4, 64, 25), (simple_tag_v4, 16, 25)]


def plain_loop(games, actions):
    for batch in actions:
        for game, action in zip(games, batch, strict=True):
            game.step(action)
            if not game.agents:
                game.reset()


def open_supersuit(stack, module, games, cores):
    # It takes only agents of equal spaces.
    one = supersuit.pettingzoo_env_to_vec_env_v1(
        supersuit.pad_observations_v0(module.parallel_env())
    )
    env = supersuit.concat_vec_envs_v1(one, games, num_cpus=cores, base_class="gymnasium")
    env.reset(seed=0)
    return stack.enter_context(closing(env))


def step_through(env, actions):
    return [env.step(action)[:4] for action in actions]


def compare(module, games, steps):
    with ExitStack() as stack:
        runs = {}
        for name, extras in {"jaxvec": True, "extras=False": False}.items():
            env = stack.enter_context(jv.from_pettingzoo(module, games, extras=extras))
            actions = draw_actions(env, steps)
            runs[name] = stateful(scan_steps(env), env.reset(0)[0], actions)
        moves = np.stack([jax.device_get(actions[name]) for name in env.agents], 2)
        own = [module.parallel_env() for _ in range(games)]
        for game in own:
            game.reset(seed=0)
        dicts = [[dict(zip(env.agents, x, strict=True)) for x in row] for row in moves.tolist()]
        runs["plain loop"] = partial(plain_loop, own, dicts)
        peers = {"SuperSuit": 0, "SuperSuit's processes": loky.cpu_count()}
        for name, cores in peers.items():
            peer = open_supersuit(stack, module, games, cores)
            runs[name] = partial(step_through, peer, moves.reshape(steps, -1))
        rate = {name: games * steps / taken / 1e3 for name, taken in typical(runs).items()}
    title = f"{module.__name__.split('.')[-1]} x{games}"
    print(f"{title}: {', '.join(f'{name} {value:.2f}' for name, value in rate.items())}")
    verdict("  times a plain loop", rate["jaxvec"] / rate["plain loop"], 1.7)
    verdict("  times SuperSuit", rate["jaxvec"] / max(rate[name] for name in peers), 1)


def main():
    warnings.simplefilter("ignore")
    # Forking would copy a process in which JAX has started threads.
    multiprocessing.set_start_method("spawn", force=True)
    for case in CASES:
        compare(*case)
