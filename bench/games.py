"""Published games, beside their libraries' own `vmap` and autoreset. Thousand steps a second."""

import time
import warnings
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import own_loops as own
from timing import race, verdict

import jaxvec as jv
from jaxvec.core.sampling import mask_in

LANES = [64, 512, 4096]
# For each game: how to make it, and the most lanes that it is timed with.
GAMES = {
    "Breakout-MinAtar": (own.gymnax_game, 4096),
    "Asterix-MinAtar": (own.gymnax_game, 4096),
    "Freeway-MinAtar": (own.gymnax_game, 4096),
    "SpaceInvaders-MinAtar": (own.gymnax_game, 4096),
    "minatar-seaquest": (own.pgx_game, 4096),
    "connect_four": (own.pgx_game, 4096),
    "othello": (own.pgx_game, 4096),
    "go_9x9": (own.pgx_game, 4096),
    "Game2048-v1": (own.jumanji_game, 4096),
    "Snake-v1": (own.jumanji_game, 4096),
    "MiniGrid-DoorKey-8x8": (own.xland_game, 4096),
    "Navix-DoorKey-8x8-v0": (own.navix_game, 4096),
    "MPE_simple_spread_v3": (own.jaxmarl_game, 4096),
    "HeuristicEnemySMAX": (own.jaxmarl_game, 512),
    "Craftax-Classic-Symbolic-v1": (own.craftax_game, 512),
    "brix": (own.octax_game, 64),
}
STEPS_A_RUN = 2**14
# Each loop first plays for this many steps, or seconds, so that its episodes end as in training.
WARM_STEPS, WARM_SECONDS = 300, 2


def choose(space, noise, obs, mask):
    """Return a random legal action that depends on all of the observation, as a policy's would."""
    if isinstance(noise, dict):
        return {k: choose(space[k], x, obs[k], mask and mask[k]) for k, x in noise.items()}
    total = sum(x.reshape(len(x), -1).sum(1, jnp.float32) for x in jax.tree.leaves(obs))
    scores = noise + 1e-9 * total[:, None] * jnp.arange(space.n)
    return (scores if mask is None else jnp.where(mask, scores, -1)).argmax(1)


def engine_loop(env):
    def shown(state, ts):
        return state, ts.obs, mask_in(env.single_action_space, ts)

    def step(keys, state, action):
        state, ts = env.step(state, action)
        return *shown(state, ts), ts.reward, ts.done

    return own.Loop(lambda keys: shown(*env.reset(keys[0])), step)


def warmed(loop, space, lanes, steps):
    """Return a compiled run of `steps` steps, which goes on from where the last one stopped."""

    def step(carry, inputs):
        (state, obs, mask), (keys, noise) = carry, inputs
        *new, reward, done = loop.step(keys, state, choose(space, noise, obs, mask))
        return jax.tree.map(lambda x, old: x.astype(old.dtype), tuple(new), carry), (reward, done)

    def draw(part, key):
        return jax.random.uniform(key, (steps, lanes, int(part.n)))

    key = jax.random.key(0)
    if space.shape is None:
        noise = {k: draw(x, jax.random.fold_in(key, i)) for i, (k, x) in enumerate(space.items())}
    else:
        noise = draw(space, key)
    inputs = jax.random.split(key, (steps, lanes)), noise
    carries = [jax.jit(loop.reset)(jax.random.split(key, lanes))]
    compiled = jax.jit(lambda *args: jax.lax.scan(step, *args)).lower(carries[0], inputs).compile()

    def run():
        carries[0], outputs = compiled(carries[0], inputs)
        return outputs

    deadline = time.perf_counter() + WARM_SECONDS
    for _ in range(0, WARM_STEPS, steps):
        if time.perf_counter() < deadline:
            jax.block_until_ready(run())
    return run


def compare(id, model, loops, lanes):
    """Print one row, and return jaxvec's speed as a multiple of the library's best."""
    env, steps = jv.vectorize(model, lanes), max(8, STEPS_A_RUN // lanes // (1 + 7 * is_heavy(id)))
    loops = loops | {"jaxvec": engine_loop(env)}
    seconds = race({k: warmed(x, env.single_action_space, lanes, steps) for k, x in loops.items()})
    ours, best = seconds.pop("jaxvec"), min(seconds, key=seconds.get)
    rates = "".join(f"{lanes * steps / taken / 1e3:10.1f}" for taken in (ours, seconds[best]))
    print(f"{id:28}{lanes:6}{rates}{seconds[best] / ours:8.2f}x  {best}", flush=True)
    return seconds[best] / ours


def is_heavy(id):
    return GAMES[id][1] < LANES[-1]


def main():
    warnings.simplefilter("ignore")
    print(f"{'':28} lanes    jaxvec   its own    ratio")
    ratios = []
    for id, (make, most) in GAMES.items():
        model, loops = make(id)
        ratios += [compare(id, model, loops, lanes) for lanes in LANES if lanes <= most]
    print(f"Geometric mean: {geometric_mean(ratios):.2f}")
    verdict("Least", min(ratios), 0.8)
