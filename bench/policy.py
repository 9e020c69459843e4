"""A rollout with a 64x64 MLP in the loop, as a share of the speed of that policy alone."""

from functools import partial

import jax
from pure import IDS
from subjects import make_policy
from timing import compile_timed, race, staggered, verdict

import jaxvec as jv

LANES = [256, 4096]
STEPS = 200


def share(id, lanes):
    env = jv.make(id, lanes)
    policy, (state, ts) = make_policy(env), staggered(env)

    def step(loop, _):
        state, ts = env.step(loop[0], policy(loop[1]))
        return (state, ts.obs), (ts.obs, ts.reward, ts.done)

    both = compile_timed(partial(jax.lax.scan, step, length=STEPS), (state, ts.obs))[0]
    alone = compile_timed(partial(jax.lax.map, policy), both()[1][0])[0]
    seconds = race({"both": both, "alone": alone})
    return seconds["alone"] / seconds["both"]


def main():
    for lanes in LANES:
        shares = {id: share(id, lanes) for id in IDS}
        print(", ".join(f"{id} {value:.2f}" for id, value in shares.items()))
        verdict(f"x{lanes}, least", min(shares.values()), 0.9)
