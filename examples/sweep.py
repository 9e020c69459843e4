"""One controller over a grid of pole lengths and seeds, as a single compiled program."""

import jax
import jax.numpy as jnp

import jaxvec as jv


def controller(key, obs):
    return obs[:, 2] + 0.01 * obs[:, 3] > 0


def mean_return(length, seed):
    env = jv.make("CartPole-v1", 16, length=length)
    return jv.evaluate(env, controller, seed, episodes=32).returns.mean()


def main():
    lengths, seeds = jnp.array([0.1, 0.25, 0.5, 1.0, 2.0]), jnp.arange(8)
    returns = jax.jit(jax.vmap(jax.vmap(mean_return, (None, 0)), (0, None)))(lengths, seeds)
    for length, row in zip(lengths, returns, strict=True):
        print(f"half-length {length:4.2f}: return {row.mean():5.1f} ± {row.std():.1f} over seeds")
    return returns


if __name__ == "__main__":
    main()
