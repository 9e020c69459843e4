"""Trains one policy on many FrozenLake maps, and replays those that it still fails on.

Each lane gets its map through `fields`, so a new choice of maps compiles nothing.
"""

import jax
import jax.numpy as jnp
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import jaxvec as jv

MAPS, SIZE, LANES = 64, 6, 32
ROUNDS, STEPS = 160, 40
GAMMA, EXPLORATION = 0.95, 0.1


def train(env, maps, key, focus):
    """Q-learning, with a table a map. Return the share of maps solved after each round.

    A map is drawn in proportion to `1 + focus * (its recent rate of failure)`.
    """

    def play_round(learner, key):
        q, failure = learner
        choice_key, reset_key, play_key = jax.random.split(key, 3)
        chosen = jax.random.categorical(choice_key, jnp.log1p(focus * failure), shape=(LANES,))

        def policy(key, obs):
            explore_key, tie_key = jax.random.split(key)
            explores = jax.random.bernoulli(explore_key, EXPLORATION, (LANES, 1))
            noise = jax.random.uniform(tie_key, (LANES, 4))
            return jnp.where(explores, noise, q[chosen, obs] + 1e-6 * noise).argmax(1)

        state, ts = env.reset(reset_key, fields={"desc": maps[chosen]})
        _, _, seen = jv.rollout(env, policy, state, ts, play_key, STEPS)

        def learn(q, step):
            later = jnp.where(step.terminated, 0, q[chosen, step.final_obs].max(1))
            return q.at[chosen, step.obs, step.action].set(step.reward + GAMMA * later), None

        q, _ = jax.lax.scan(learn, q, seen, reverse=True)
        won = (seen.reward > 0).any(0)
        failure = failure.at[chosen].set(jnp.where(won, 0.0, 1.0))
        return (q, failure), (q[:, 0].max(1) > 0).mean()

    learner = jnp.zeros((MAPS, SIZE * SIZE, 4)), jnp.ones(MAPS)
    return jax.lax.scan(play_round, learner, jax.random.split(key, ROUNDS))[1]


def main():
    maps = [generate_random_map(SIZE, p=0.8, seed=seed) for seed in range(MAPS)]
    # A hole costs a little, so that the agent learns to keep clear of it while it searches.
    env = jv.make(
        "FrozenLake-v1", LANES, desc=maps[0], is_slippery=False, reward_schedule=(1, -0.01, 0)
    )
    tiles = jnp.asarray(jv.envs.FrozenLake.encode(maps))
    run = jax.jit(lambda focus: train(env, tiles, jax.random.key(0), focus))
    solved = {"uniform": run(0.0), "curriculum": run(100.0)}
    for name, shares in solved.items():
        marks = ", ".join(f"{shares[n - 1]:4.0%} after {n}" for n in (10, 20, 40, ROUNDS))
        print(f"{name:>10}: maps solved: {marks} rounds")
    return solved


if __name__ == "__main__":
    main()
