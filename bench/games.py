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
HEADLINE = {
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
}
GAMES = HEADLINE | {
    "Navix-DoorKey-8x8-v0": (own.navix_game, 4096),
    "MPE_simple_spread_v3": (own.jaxmarl_game, 4096),
    "HeuristicEnemySMAX": (own.jaxmarl_game, 512),
    "Craftax-Classic-Symbolic-v1": (own.craftax_game, 512),
    "brix": (own.octax_game, 64),
    "DeepSea-bsuite": (own.gymnax_game, 4096),
    "DiscountingChain-bsuite": (own.gymnax_game, 4096),
}
# Fewer steps would time the page faults of a call's fresh memory.
STEPS_A_RUN, FEWEST_STEPS = 2**14, 16
# Each loop first plays for this many steps, or seconds, so that its episodes end as in training.
WARM_STEPS, WARM_SECONDS = 300, 2


def choose(space, noise, obs, mask):
    """Return a random legal action that depends on all of the observation, as a policy's would."""
    if isinstance(noise, dict):
        return {k: choose(space[k], x, obs[k], mask and mask[k]) for k, x in noise.items()}
    # The barrier keeps XLA from reading the observation by its short last axis, which is slow.
    rows = jax.lax.optimization_barrier([x.reshape(len(x), -1) for x in jax.tree.leaves(obs)])
    total = sum(x.sum(1, jnp.float32) for x in rows)
    # The action rides in the low bits of its score, since `argmax` takes longer than some games.
    scores = ((noise ^ total.astype(jnp.int32)[:, None]) & 0xFFFF) << 8 | jnp.arange(space.n)
    return (scores if mask is None else jnp.where(mask, scores, 0)).max(1) & 0xFF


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
        return jax.random.randint(key, (steps, lanes, int(part.n)), 0, 2**16)

    key = jax.random.key(0)
    if space.shape is None:
        noise = {k: draw(x, jax.random.fold_in(key, i)) for i, (k, x) in enumerate(space.items())}
    else:
        noise = draw(space, key)
    inputs = jax.random.split(key, (steps, lanes)), noise
    carries = [jax.jit(loop.reset)(jax.random.split(key, lanes))]
    compiled = jax.jit(lambda *args: jax.lax.scan(step, *args)).lower(carries[0], inputs).compile()
    # Otherwise a sharded loop would copy its noise to the devices at every run.
    inputs = inputs[0], jax.device_put(noise, compiled.input_shardings[0][1][1])

    def run():
        carries[0], outputs = compiled(carries[0], inputs)
        return outputs

    deadline = time.perf_counter() + WARM_SECONDS
    for _ in range(0, WARM_STEPS, steps):
        if time.perf_counter() < deadline:
            jax.block_until_ready(run())
    return run


def compare(id, envs, loops):
    """Print one row, and return each env's speed as a multiple of the library's best."""
    space, lanes = envs[0].single_action_space, envs[0].num_envs
    steps = max(FEWEST_STEPS, STEPS_A_RUN // lanes)
    contenders = loops | dict(enumerate(map(engine_loop, envs)))
    seconds = race({name: warmed(x, space, lanes, steps) for name, x in contenders.items()})
    best = min(loops, key=seconds.get)
    ratios = [seconds[best] / seconds[index] for index in range(len(envs))]
    figures = "".join(f"{ratio:8.2f}x" for ratio in ratios)
    print(
        f"{id:36}{lanes:6}{lanes * steps / seconds[best] / 1e3:10.1f}{figures}  {best}", flush=True
    )
    return ratios


def each_size(games):
    """Yield each game's id, a batch of it, and its library's loops."""
    warnings.simplefilter("ignore")
    for id, (make, most) in games.items():
        model, loops = make(id)
        yield from ((id, jv.vectorize(model, n), loops) for n in LANES if n <= most)


def main():
    print(f"{'':36} lanes   its own  default  sharded")
    rows = [(id, *compare(id, [env, jv.shard(env)], loops)) for id, env, loops in each_size(GAMES)]
    _, default, sharded = zip(*(row for row in rows if row[0] in HEADLINE), strict=True)
    verdict("The first eleven, geometric mean", geometric_mean(default), 2.5)
    verdict("The same with a device a core", geometric_mean(sharded), 4)
    verdict("Least", min(row[1] for row in rows), 1)
