"""A recurrent policy, trained by evolution strategies, on CartPole with its velocities hidden."""

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

import jaxvec as jv

LANES, HIDDEN, PAIRS, GENERATIONS, NOISE = 4, 8, 128, 150, 0.2


def main():
    env = jv.TransformObservation(
        jv.make("CartPole-v1", LANES),
        lambda obs: obs[::2] * jnp.array([1.0, 10.0]),
        Box(-jnp.inf, jnp.inf, (2,)),
    )

    def score(weights, key, episodes=LANES):
        def policy(key, memory, ts):
            # `ts.first` marks a new episode, to which the old one's memory must not carry over.
            memory = jnp.where(ts.first[:, None], 0, memory)
            output = jnp.concatenate([ts.obs, memory], 1) @ weights
            return jnp.tanh(output[:, 1:]), output[:, 0] > 0, None

        return jv.evaluate(
            env, policy, key, episodes, carry=jnp.zeros((LANES, HIDDEN))
        ).returns.mean()

    optimizer = optax.adam(0.05)

    def generation(loop, key):
        weights, opt_state = loop
        noise_key, play_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (PAIRS, *weights.shape))
        noise = jnp.concatenate([noise, -noise])
        scores = jax.vmap(score, (0, None))(weights + NOISE * noise, play_key)
        advantages = (scores - scores.mean()) / (scores.std() + 1e-6)
        changes, opt_state = optimizer.update(-jnp.tensordot(advantages, noise, 1), opt_state)
        return (weights + changes, opt_state), None

    weights = 0.3 * jax.random.normal(jax.random.key(0), (2 + HIDDEN, 1 + HIDDEN))
    keys = jax.random.split(jax.random.key(1), GENERATIONS)
    (weights, _), _ = jax.lax.scan(generation, (weights, optimizer.init(weights)), keys)
    result = score(weights, 2, episodes=100)
    print(f"Mean return over 100 episodes: {result:.1f}")
    return result


if __name__ == "__main__":
    main()
