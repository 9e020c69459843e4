"""Pure envs beside gymnax from 1 to 65,536 lanes, and in float64."""

import gymnax
import jax
from grids import time_alone
from pure import IDS, compare, print_heading
from timing import verdict

import jaxvec as jv

LANES = [1, 5, 100, 1500, 20_000, 65_536]


def main():
    print_heading()
    speeds = [compare(id, jv.make(id, n), *gymnax.make(id))[0] for id in IDS for n in LANES]
    verdict("Speed, least", min(speeds), 5)
    print("In float64, alone, because not all of gymnax's envs run in it:")
    with jax.enable_x64():
        for id in IDS:
            time_alone(id, 300)
