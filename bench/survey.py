"""Games, agents and host envs through each interface. Microseconds a step of the whole batch."""

import warnings
from functools import partial

import gymnax
import jax
import jaxmarl
import numpy as np
import pgx
from mpe2 import simple_spread_v4
from timing import compile_timed, draw_actions, race, scan_steps, stateful, typical

import jaxvec as jv
from jaxvec.core.sampling import mask_in

LANES, STEPS = [37, 1500], 60


def spread(lanes):
    return jv.AgentsAsLanes(
        jv.vectorize(jv.from_jaxmarl(jaxmarl.make("MPE_simple_spread_v3")), lanes)
    )


def connect_four(lanes):
    env = jv.vectorize(jv.from_pgx(pgx.make("connect_four")), lanes)
    return jv.TransformReward(env, lambda reward: reward[0])


ENVS = {
    "gymnax Asterix": lambda n: jv.vectorize(jv.from_gymnax(*gymnax.make("Asterix-MinAtar")), n),
    "Pgx Connect Four": connect_four,
    "JaxMARL simple spread, as lanes": spread,
    "Maze": partial(jv.make, "Maze-v0"),
}
HOST_LANES = [3, 50]
HOSTED = {
    "Gymnasium Walker2d": partial(jv.from_gym, "Walker2d-v5"),
    "PettingZoo simple spread, as lanes": lambda n: jv.AgentsAsLanes(
        jv.from_pettingzoo(simple_spread_v4.parallel_env, n)
    ),
    "Atari Seaquest": partial(jv.from_atari, "Seaquest"),
}


def legal_actions(env):
    """Return the actions of one run from seed 0, which every interface then replays."""

    def step(loop, t):
        action = env.sample_action(t, mask_in(env.single_action_space, loop[1]))
        return env.step(loop[0], action), action

    start = env.reset(list(range(env.num_envs)))
    return start, jax.lax.scan(step, start, np.arange(STEPS))[1]


def contenders(env):
    """Each hands over all of the observations, as a trainer needs."""
    (state, ts), actions = legal_actions(env)
    rows = np.asarray(actions)

    def rolled(state, ts, actions):
        def policy(key, t, ts):
            return t + 1, actions[t], None

        run = jv.rollout(env, policy, state, ts, 0, STEPS, carry=0)[2]
        return run.obs, run.reward, run.done

    def eager(state=state):
        for action in rows:
            state, ts = env.step(state, action)
        return ts

    def stepped(export):
        export.reset(seed=0)
        for action in rows:
            export.step(action)

    runs = {
        "scan": compile_timed(scan_steps(env), state, actions)[0],
        "rollout": compile_timed(rolled, state, ts, actions)[0],
    }
    if env.lineup.lanes_a_game == 1:
        runs["to_gymnax"] = as_gymnax(env, actions)
    exports = {x.__name__: partial(stepped, x(env)) for x in (jv.to_gym, jv.to_baselines)}
    return runs | {"eager step": eager} | exports


def as_gymnax(env, actions):
    one, keys = jv.to_gymnax(env)[0], jax.random.split(jax.random.key(0), env.num_envs)

    def step(state, action):
        obs, state, reward, done, _ = jax.vmap(one.step)(keys, state, action)
        return state, (obs, reward, done)

    return compile_timed(partial(jax.lax.scan, step), jax.vmap(one.reset)(keys)[1], actions)[0]


def hosted(make):
    """A host env cannot replay a state, so each interface has its own, and goes on with it."""
    scanned, eager, *others = (make() for _ in range(4))
    actions = np.asarray(draw_actions(eager, STEPS))
    held = [eager.reset(0)[0]]

    def step_eagerly():
        for action in actions:
            held[0], _ = eager.step(held[0], action)

    def stepped(export):
        def run():
            for action in actions:
                export.step(action)

        export.reset(seed=0)
        return run

    runs = {"scan": stateful(scan_steps(scanned), scanned.reset(0)[0], actions)}
    exports = zip((jv.to_gym, jv.to_baselines), others, strict=True)
    runs |= {"eager step": step_eagerly} | {x.__name__: stepped(x(env)) for x, env in exports}
    return typical(runs, 5)


def report(name, lanes, seconds):
    times = ", ".join(f"{way} {x / STEPS * 1e6:.0f}" for way, x in seconds.items())
    print(f"{name} x{lanes}: {times}", flush=True)


def main():
    warnings.simplefilter("ignore")
    for name, make in ENVS.items():
        for lanes in LANES:
            report(name, lanes, race(contenders(make(lanes))))
    for name, make in HOSTED.items():
        for lanes in HOST_LANES:
            report(name, lanes, hosted(partial(make, lanes)))
