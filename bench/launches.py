"""Operations a step on an H100, from its compiler. These are counts and not times."""

import gymnax
import h100
import jax
from own_loops import craftax_game
from pure import IDS, gymnax_loops
from resets import selecting
from subjects import Shuffle, ppo_stack
from timing import verdict

import jaxvec as jv

LANES = 4096
GRIDS = ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"]


def gymnax_counts(id, actions):
    env, params = gymnax.make(id)
    key = jax.random.key(0)
    _, state = jax.eval_shape(jax.vmap(env.reset, (0, None)), jax.random.split(key, LANES), params)
    loops = gymnax_loops(env, params, LANES)
    counts = (h100.operations(h100.compiled(x, state, actions, key)).total() for x in loops)
    return "{} with keys split at each step, {} before".format(*counts)


def count(name, env, most):
    found = h100.operations(h100.rollout(env))
    waits = sum(found[kind] for kind in h100.WAITS)
    peer = f", gymnax {gymnax_counts(name, h100.rollout_inputs(env)[1])}" if name in IDS else ""
    verdict(f"{name} ({waits} waits{peer})", found.total(), most=most)


def weigh(name, make):
    def megabytes():
        return h100.rollout(make()).memory_analysis().temp_size_in_bytes / 1e6

    own, select = megabytes(), selecting(megabytes)
    verdict(f"{name}, {own:.1f} MB of working memory, as a share of select's", own / select, most=1)


def main():
    for id in IDS + GRIDS:
        count(id, jv.make(id, LANES), 7 if id == "Acrobot-v1" else 6)
    count("PPO stack with a history", ppo_stack(jv.make("Pendulum-v1", LANES), history=100), 18)
    craftax, _ = craftax_game("Craftax-Classic-Symbolic-v1")
    weigh("Maze", lambda: jv.make("Maze-v0", LANES))
    weigh("Shuffle", lambda: jv.vectorize(Shuffle(), LANES))
    weigh("Craftax-Classic", lambda: jv.vectorize(craftax, LANES))
