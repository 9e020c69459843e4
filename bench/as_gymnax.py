"""gymnax's own loops over `to_gymnax`, beside gymnax and the engine. Million steps a second."""

from functools import partial

import gymnax
import jax
from pure import IDS, gymnax_loops
from timing import (
    ages,
    compile_timed,
    draw_actions,
    race,
    scan_steps,
    staggered,
    steps_for,
    verdict,
)

import jaxvec as jv

LANES, SEEDS = 256, 4


def compare(id):
    batch, key = jv.make(id, LANES), jax.random.key(0)
    actions, state = draw_actions(batch, steps_for(LANES)), staggered(batch)[0]
    peer, params = gymnax.make(id)
    _, peer_state = jax.vmap(peer.reset)(jax.random.split(key, LANES))
    exported, own_params = jv.to_gymnax(batch, six_values=True)
    own_state = state.replace(made_by=exported.reset(key)[1].made_by)
    sides = {
        "to_gymnax": (exported, own_params, own_state),
        "gymnax": (peer, params, peer_state.replace(time=ages(LANES, params.max_steps_in_episode))),
    }
    runs = {"engine": compile_timed(scan_steps(batch), state, actions)[0]}
    for name, (env, params, start) in sides.items():
        loops = gymnax_loops(env, params, LANES)
        runs |= {(name, loop): compile_timed(loop, start, actions, key)[0] for loop in loops}
        starts = jax.tree.map(partial(jax.lax.broadcast, sizes=[SEEDS]), start)
        seeds = jax.vmap(loops[0], (0, None, 0))
        runs[name] = compile_timed(seeds, starts, actions, jax.random.split(key, SEEDS))[0]
    seconds = race(runs)
    ours, theirs = ([x for k, x in seconds.items() if k[0] == name] for name in sides)
    print(f"{id} x{LANES}: {len(actions) * LANES / max(ours) / 1e6:.1f}")
    verdict("  its slower loop, times gymnax's quicker", min(theirs) / max(ours), 8)
    verdict("  and times the engine", seconds["engine"] / max(ours), 0.85)
    verdict(f"  under vmap over {SEEDS} seeds", seconds["gymnax"] / seconds["to_gymnax"], 1)


def main():
    for id in IDS:
        compare(id)
