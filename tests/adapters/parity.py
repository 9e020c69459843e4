"""Plays an adapted env in the engine, for comparison with its library's own step."""

import jax
import numpy as np

import jaxvec as jv

LANES = 4


def play(model, steps):
    """Return, for every step of every lane: the state before it, the action and the TimeStep."""
    env = jv.vectorize(model, LANES)

    def step(state, key):
        action = env.sample_action(key)
        new, ts = env.step(state, action)
        return new, (env.env_state(state), action, ts)

    keys = jax.random.split(jax.random.key(1), steps)
    seen = jax.jit(lambda: jax.lax.scan(step, env.reset(0)[0], keys)[1])()
    return jax.tree.map(lambda x: np.reshape(np.asarray(x), (steps * LANES, *x.shape[2:])), seen)


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance)
