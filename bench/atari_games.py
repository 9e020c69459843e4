"""`from_atari` under `scan`, beside ALE's and EnvPool's own. Thousand steps a second."""

import envpool
import jax
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from timing import draw_actions, stateful, typical, verdict

import jaxvec as jv

# Many short rounds, since the differences are smaller than the machine's swings.
STEPS, ROUNDS = 10, 75
PROTOCOL = {"repeat_action_probability": 0.25, "use_fire_reset": False}


def compare(game, rom, lanes):
    """No contender keeps its frames. Each reads a pixel of them."""
    env = jv.from_atari(game, lanes)
    actions = np.asarray(draw_actions(env, STEPS))

    def step(state, action):
        state, ts = env.step(state, action)
        return state, (ts.obs[:, -1, 40, 40], ts.reward, ts.done)

    def looped(peer):
        peer.reset()
        return lambda: [peer.step(action)[0][:, -1, 40, 40].copy() for action in actions]

    seconds = typical(
        {
            "jaxvec": stateful(lambda *args: jax.lax.scan(step, *args), env.reset(0)[0], actions),
            "ALE": looped(AtariVectorEnv(rom, lanes, noop_max=0, **PROTOCOL)),
            "EnvPool": looped(envpool.make_gymnasium(f"{game}-v5", num_envs=lanes, **PROTOCOL)),
        },
        ROUNDS,
    )
    rates = ", ".join(f"{name} {lanes * STEPS / x / 1e3:.2f}" for name, x in seconds.items())
    print(f"{game} x{lanes}: {rates}")
    verdict("  times ALE", seconds["ALE"] / seconds["jaxvec"], 0.95)
    verdict("  times EnvPool", seconds["EnvPool"] / seconds["jaxvec"], 1)


def main():
    compare("Pong", "pong", 16)
    compare("Breakout", "breakout", 64)
