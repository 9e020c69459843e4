"""Pure envs beside gymnax up to a million lanes, on JAX's default device."""

from statistics import geometric_mean

import gymnax
import jax
from pure import IDS, compare, print_heading
from timing import verdict

import jaxvec as jv

LANES = [256, 4096, 65_536, 10**6]


def main():
    print(jax.devices()[0].device_kind)
    print_heading()
    speeds = [compare(id, jv.make(id, n), *gymnax.make(id))[0] for id in IDS for n in LANES]
    verdict("Speed, geometric mean", geometric_mean(speeds), 2)
