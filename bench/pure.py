"""Pure envs beside gymnax. The chart goes to build/speed.png."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import gymnax
import jax
import numpy as np
from matplotlib.figure import Figure
from subjects import UsersCartPole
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

IDS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
LANES = [16, 256, 4096]
MEAN_TARGET, SHARDED_TARGET, LEAST_TARGET = 15, 25, 4


def gymnax_loops(env, params, lanes):
    """Return gymnax's two ordinary loops: keys split at every step, or all before the loop."""

    def step(state, inputs):
        keys, action = inputs
        obs, state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys, state, action, params
        )
        return state, (obs, reward, terminated | truncated)

    def split_each_step(state, actions, key):
        def split_and_step(state, inputs):
            return step(state, (jax.random.split(inputs[0], lanes), inputs[1]))

        return jax.lax.scan(split_and_step, state, (jax.random.split(key, len(actions)), actions))

    def split_before(state, actions, key):
        return jax.lax.scan(step, state, (jax.random.split(key, (len(actions), lanes)), actions))

    return split_each_step, split_before


def scan_dynamics(model, key, lanes, actions):
    """The limit: the env's own step under `vmap`, with no reset, time limit or engine."""

    def step(lanes, action):
        lanes, obs, reward, terminated, *_ = jax.vmap(partial(model.step, key))(lanes, action)
        return lanes, (obs, reward, terminated)

    return jax.lax.scan(step, lanes, actions)


def compare(name, env, peer, params):
    """Print one row, and return jaxvec's speed and compile speed as multiples of gymnax's."""
    lanes, key = env.num_envs, jax.random.key(0)
    steps = steps_for(lanes)
    actions = draw_actions(env, steps)
    state, _ = staggered(env)
    _, peer_state = jax.vmap(peer.reset, (0, None))(jax.random.split(key, lanes), params)
    peer_state = peer_state.replace(time=ages(lanes, params.max_steps_in_episode))
    built = {
        "jaxvec": compile_timed(scan_steps(env), state, actions),
        "bare": compile_timed(
            partial(scan_dynamics, env.model), key, env.env_state(state), actions
        ),
    }
    # Sharded actions would spread gymnax's loop too.
    actions = jax.device_put(actions, jax.devices()[0])
    loops = {loop.__name__: loop for loop in gymnax_loops(peer, params, lanes)}
    built |= {name: compile_timed(loop, peer_state, actions, key) for name, loop in loops.items()}
    seconds = race({name: run for name, (run, _) in built.items()})
    best = min(loops, key=seconds.get)
    rate = {name: lanes * steps / taken / 1e6 for name, taken in seconds.items()}
    own_compile, peer_compile = built["jaxvec"][1], built[best][1]
    print(
        f"{name:26}{lanes:6}{rate['jaxvec']:9.1f}{rate[best]:9.1f}"
        f"{rate['jaxvec'] / rate[best]:7.1f}x"
        f"{rate['bare']:9.1f}{own_compile:8.2f}{peer_compile:8.2f}  {best}"
    )
    return rate["jaxvec"] / rate[best], peer_compile / own_compile


def print_heading():
    print(f"{'million steps a second':>64}{'compile seconds':>18}")
    print(f"{'':26} lanes   jaxvec   gymnax   ratio     bare  jaxvec  gymnax  gymnax's loop")


def draw_chart(speeds, path):
    figure = Figure((7, 3), layout="constrained")
    axes = figure.add_subplot(ylabel="times gymnax's steps a second")
    for i, lanes in enumerate(LANES):
        places = np.arange(len(IDS)) + (i - 1) * 0.27
        bars = axes.bar(places, speeds[i :: len(LANES)], 0.27, label=f"{lanes} lanes")
        axes.bar_label(bars, fmt="%.0f")
    axes.set_xticks(range(len(IDS)), [id.split("-")[0].replace("Cont", "\nCont") for id in IDS])
    axes.axhline(1, color="black", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(ncols=len(LANES), frameon=False, loc="outside upper center")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)


def main():
    print_heading()
    rows = [compare(id, jv.make(id, n), *gymnax.make(id)) for id in IDS for n in LANES]
    users = [
        compare("a user's CartPole", env, *gymnax.make("CartPole-v1"))[0]
        for env in (jv.TimeLimit(jv.vectorize(UsersCartPole(), n), 500) for n in LANES)
    ]
    sharded = [
        compare(f"{id[:17]}, sharded", jv.shard(jv.make(id, LANES[-1])), *gymnax.make(id))[0]
        for id in IDS
    ]
    speeds, compiles = zip(*rows, strict=True)
    draw_chart(speeds, Path("build/speed.png"))
    verdict("Speed, geometric mean", geometric_mean(speeds), MEAN_TARGET)
    verdict("With a device a core, geometric mean", geometric_mean(sharded), SHARDED_TARGET)
    verdict("Speed, least", min(speeds), LEAST_TARGET)
    verdict("A user's CartPole, least", min(users), LEAST_TARGET)
    verdict("Compile speed, geometric mean", geometric_mean(compiles), 1)
    verdict("Compile speed, least", min(compiles), 1)
