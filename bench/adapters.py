"""Other libraries' envs through jaxvec, beside their own autoreset. Million steps a second."""

from functools import partial

import gymnax
import jax
import jax.numpy as jnp
import jumanji
from jumanji.wrappers import VmapAutoResetWrapper
from pure import gymnax_loops
from timing import compile_timed, draw_actions, race, scan_steps, verdict

import jaxvec as jv

LANES = [256, 4096]
# For each Jumanji env with a generated level: the least speed-up.
LEVELS = {"Maze-v0": 20, "RubiksCube-v0": 5}
# MNISTBandit downloads its data.
GYMNAX_IDS = [id for id in gymnax.registered_envs if id != "MNISTBandit-bsuite"]


def report(id, lanes, steps, seconds):
    """Print one row, and return jaxvec's speed as a multiple of the library's best."""
    ours, theirs = seconds.pop("jaxvec"), min(seconds.values())
    rates = (lanes * steps / taken / 1e6 for taken in (ours, theirs))
    print("{:26}{:6}{:9.3f}{:9.3f}{:8.2f}x".format(id, lanes, *rates, theirs / ours), flush=True)
    return theirs / ours


def staggered(state, limit):
    """Give the lanes' episodes every age, so that a like number of them ends at each step."""

    def age(path, leaf):
        is_count = jax.tree_util.keystr(path).endswith("step_count")
        return jnp.arange(len(leaf), dtype=leaf.dtype) * 37 % limit if is_count else leaf

    return jax.tree.map_with_path(age, state)


def compare_jumanji(id, lanes):
    native = jumanji.make(id)
    env, peer = jv.vectorize(jv.from_jumanji(native), lanes), VmapAutoResetWrapper(native)
    steps = max(4, 2**13 // lanes)
    actions = draw_actions(env, steps)
    state = staggered(env.reset(0)[0], native.time_limit)

    def peer_step(state, action):
        state, ts = peer.step(state, action)
        return state, (ts.observation, ts.reward, ts.last())

    runs = {
        "jaxvec": compile_timed(scan_steps(env), state, actions)[0],
        "jumanji": compile_timed(partial(jax.lax.scan, peer_step), env.env_state(state), actions)[
            0
        ],
    }
    assert runs["jaxvec"]()[1][2].any(axis=1).all(), "Some episode must end at every step."
    return report(id, lanes, steps, race(runs))


def compare_gymnax(id, lanes):
    native, params = gymnax.make(id)
    env, key = jv.vectorize(jv.from_gymnax(native, params), lanes), jax.random.key(0)
    steps = max(32, 2**16 // lanes)
    actions = draw_actions(env, steps)
    _, peer_state = jax.vmap(native.reset, (0, None))(jax.random.split(key, lanes), params)
    runs = {"jaxvec": compile_timed(scan_steps(env), env.reset(key)[0], actions)[0]}
    for loop in gymnax_loops(native, params, lanes):
        runs[loop.__name__] = compile_timed(loop, peer_state, actions, key)[0]
    return report(id, lanes, steps, race(runs))


def main():
    print(f"{'':26} lanes   jaxvec  its own    ratio")
    for id, target in LEVELS.items():
        verdict(f"Jumanji's {id}, least", min(compare_jumanji(id, n) for n in LANES), target)
    verdict("gymnax, least", min(compare_gymnax(id, n) for id in GYMNAX_IDS for n in LANES), 1)
