"""FrozenLake beside gymnax's, and the other grid worlds alone."""

import gymnax
from pure import compare, print_heading
from timing import compile_timed, draw_actions, race, scan_steps, staggered, verdict

import jaxvec as jv

LANES = [256, 4096]
LAKES = {"FrozenLake-v1": "4x4", "FrozenLake8x8-v1": "8x8"}
OTHERS = ["CliffWalking-v1", "Taxi-v4", "Blackjack-v1", "Maze-v0"]
STEPS = 400


def time_alone(id, lanes):
    env = jv.make(id, lanes)
    run, compiling = compile_timed(scan_steps(env), staggered(env)[0], draw_actions(env, STEPS))
    rate = lanes * STEPS / race({id: run})[id] / 1e6
    print(f"{id:26}{lanes:6}{rate:9.1f}{compiling:34.2f}")


def main():
    print_heading()
    speeds = [
        compare(id, jv.make(id, lanes), *gymnax.make("FrozenLake-misc", map_name=name))[0]
        for id, name in LAKES.items()
        for lanes in LANES
    ]
    for id in OTHERS:
        for lanes in LANES:
            time_alone(id, lanes)
    verdict("FrozenLake, least", min(speeds), 4)
