"""Games whose observation a wrapper casts, beside their libraries' loops with the same cast."""

import jax
import numpy as np
import own_loops as own
from games import HEADLINE, compare, each_size
from gymnasium.spaces import Box
from timing import verdict

import jaxvec as jv

# Jumanji's observations have several parts.
GAMES = {id: game for id, game in HEADLINE.items() if game[0] is not own.jumanji_game} | {
    "minatar-freeway": (own.pgx_game, 4096),
    "2048": (own.pgx_game, 4096),
}


def casting(loop, dtype):
    def cast(state, obs, *rest):
        return state, jax.tree.map(lambda x: x.astype(dtype), obs), *rest

    return own.Loop(lambda *args: cast(*loop.reset(*args)), lambda *args: cast(*loop.step(*args)))


def compare_as(dtype, id, env, loops):
    space = Box(0, 1 if dtype is np.bool_ else 255, env.single_observation_space.shape, dtype)
    env = jv.TransformObservation(env, lambda obs: obs.astype(dtype), space)
    loops = {name: casting(loop, dtype) for name, loop in loops.items()}
    return compare(f"{id} as {dtype.__name__}", [env], loops)[0]


def main():
    ratios = [
        compare_as(dtype, id, env, loops)
        for id, env, loops in each_size(GAMES)
        for dtype in (np.bool_, np.uint8, np.float32)
        if dtype != env.single_observation_space.dtype
    ]
    verdict("Least", min(ratios), 1)
