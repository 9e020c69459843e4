"""Finds a pendulum's gravity and mass by gradient descent through its dynamics."""

import jax
import jax.numpy as jnp
import optax

import jaxvec as jv

LANES, STEPS = 64, 10


def observe(fields, torques):
    env = jv.make("Pendulum-v1", LANES, **fields)
    state, _ = env.reset(0)
    return jax.lax.scan(env.step, state, torques)[1].obs


def main():
    torques = jax.random.uniform(jax.random.key(1), (STEPS, LANES, 1), minval=-2, maxval=2)
    measured = observe({"g": 3.7, "m": 1.5}, torques)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 400))

    def descend(loop, _):
        fields, opt_state = loop
        grads = jax.grad(lambda f: ((observe(f, torques) - measured) ** 2).mean())(fields)
        changes, opt_state = optimizer.update(grads, opt_state)
        return (optax.apply_updates(fields, changes), opt_state), None

    guess = {"g": jnp.float32(10), "m": jnp.float32(1)}
    (found, _), _ = jax.lax.scan(descend, (guess, optimizer.init(guess)), length=400)
    print(f"g = {found['g']:.3f} (truly 3.7), m = {found['m']:.3f} (truly 1.5)")
    return found


if __name__ == "__main__":
    main()
