"""Pure envs beside their peers up to a million lanes, on JAX's default device."""

from statistics import geometric_mean

import games
import gymnax
import jax
import resets
import stacks
from own_loops import craftax_game
from pure import IDS, compare, print_heading
from subjects import Shuffle
from timing import verdict

import jaxvec as jv

LANES = [256, 4096, 65_536, 10**6]
CRAFTAX = "Craftax-Classic-Symbolic-v1"


def main():
    print(jax.devices()[0].device_kind)
    print_heading()
    speeds = [compare(id, jv.make(id, n), *gymnax.make(id))[0] for id in IDS for n in LANES]
    verdict("Speed, geometric mean", geometric_mean(speeds), 2)
    for lanes in LANES[:3]:
        stacks.compare_ppo_stack(lanes, 1)
    for lanes in LANES[1:3]:
        resets.compare(f"Maze x{lanes}", jv.make("Maze-v0", lanes), 1)
        resets.compare(f"Shuffle x{lanes}", jv.vectorize(Shuffle(), lanes), 1)
    model, loops = craftax_game(CRAFTAX)
    ratios = [games.compare(CRAFTAX, [jv.vectorize(model, n)], loops)[0] for n in (1024, 4096)]
    verdict("Craftax-Classic, times its optimistic resets, least", min(ratios), 1)
