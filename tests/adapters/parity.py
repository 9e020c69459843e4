"""Plays an adapted env in the engine, for comparison with its library's own step."""

import jax
import numpy as np

import jaxvec as jv
from jaxvec.core.sampling import mask_in

LANES = 4


class Keyed(jv.Env):
    """Notes the key of each reset and step, so that the library's own loop can be given it."""

    env: jv.Env

    def __getattribute__(self, name):
        is_passed_on = name in ("agents", "observation_space", "action_space", "reward_space")
        return getattr(self.env, name) if is_passed_on else super().__getattribute__(name)

    def reset(self, key):
        state, obs, info = self.env.reset(key)
        return state, obs, info | {"reset key": jax.random.key_data(key)}

    def step(self, key, state, action):
        *results, info = self.env.step(key, state, action)
        return *results, info | {"step key": jax.random.key_data(key)}


def _run(env, steps, legal=True):
    def step(loop, key):
        state, ts = loop
        action = env.sample_action(key, mask_in(env.single_action_space, ts) if legal else None)
        new, ts = env.step(state, action)
        return (new, ts), (env.env_state(state), action, ts)

    start, keys = env.reset(0), jax.random.split(jax.random.key(1), steps)
    return start[1], jax.jit(lambda: jax.lax.scan(step, start, keys)[1])()


def play(model, steps, legal=True):
    """Return, for every step of every lane: the state before it, the action and the TimeStep."""
    _, seen = _run(jv.vectorize(model, LANES), steps, legal)
    return jax.tree.map(lambda x: np.reshape(np.asarray(x), (steps * LANES, *x.shape[2:])), seen)


def beside_own_loop(model, steps, reset, step):
    """Play the engine, and the library from the same keys and actions, with a state of its own.

    `reset(key)` gives `state, shown`, and `step(key, state, action)` gives `state, shown, done,
    result`. Return the engine's steps, what the library shows after each, and its results.
    """
    first, (_, actions, ts) = _run(jv.vectorize(Keyed(model), LANES), steps)

    def own_step(state, inputs):
        action, step_key, reset_key = inputs
        new, shown, done, result = jax.vmap(step)(step_key, state, action)
        new, shown = jv.select(done, jax.vmap(reset)(reset_key), (new, shown))
        return jax.tree.map(lambda x, old: x.astype(old.dtype), new, state), (shown, result)

    def own_loop(key, inputs):
        return jax.lax.scan(own_step, jax.vmap(reset)(key)[0], inputs)[1]

    inputs = actions, ts.info["step key"], ts.reset_info["reset key"]
    return jax.device_get((ts, *jax.jit(own_loop)(first.reset_info["reset key"], inputs)))


def assert_traces(model):
    """A reset traces the step too."""
    jax.eval_shape(jv.vectorize(model, 2).reset, jax.random.key(0))


def assert_draws(model):
    env = jv.vectorize(model, 2)
    pictures = env.render(env.reset(0)[0])
    assert (pictures.dtype, pictures.shape[::3]) == (np.uint8, (2, 3)) and pictures.std() > 1


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance)
