"""CartPole through the exports, NumPy in and out, beside its peers. Microseconds a step."""

import importlib.util
import warnings
from functools import partial

import envpool
import gymnasium
import numpy as np
from timing import race, verdict

import jaxvec as jv

ID = "CartPole-v1"
# Lanes and steps. The target is against Gymnasium's NumPy env.
CASES, TARGET = [(16, 2000), (256, 1000), (4096, 200)], 1.7
SB3_LANES, SB3_STEPS, SB3_TARGET = 256, 100, 5


def step_through(env, actions):
    for action in actions:
        env.step(action)


def compare(envs, lanes, steps):
    actions = np.random.default_rng(0).integers(2, size=(steps, lanes))
    for env in envs.values():
        env.reset()
        step_through(env, actions[:50])
    seconds = race({name: partial(step_through, env, actions) for name, env in envs.items()})
    times = {name: taken / steps * 1e6 for name, taken in seconds.items()}
    print(f"x{lanes}: {', '.join(f'{name} {taken:.1f}' for name, taken in times.items())}")
    for env in envs.values():
        env.close()
    return times


def compare_with_sb3():
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = {
        "to_sb3": jv.to_sb3(jv.make(ID, SB3_LANES)),
        "DummyVecEnv": DummyVecEnv([partial(gymnasium.make, ID)] * SB3_LANES),
    }
    times = compare(envs, SB3_LANES, SB3_STEPS)
    verdict("  times DummyVecEnv", times["DummyVecEnv"] / times["to_sb3"], SB3_TARGET)


def main():
    warnings.simplefilter("ignore")
    for lanes, steps in CASES:
        envs = {
            "next-step": jv.to_gym(jv.make(ID, lanes, autoreset="next_step")),
            "same-step": jv.to_gym(jv.make(ID, lanes)),
            "monitored": jv.to_gym(jv.Monitor(jv.make(ID, lanes))),
            "to_baselines": jv.to_baselines(jv.make(ID, lanes)),
            "Gymnasium": gymnasium.make_vec(ID, lanes, "vector_entry_point"),
            "EnvPool": envpool.make_gymnasium(ID, num_envs=lanes),
        }
        times = compare(envs, lanes, steps)
        for ours in ("next-step", "same-step", "monitored"):
            verdict(f"  {ours}, times Gymnasium", times["Gymnasium"] / times[ours], TARGET)
    if importlib.util.find_spec("stable_baselines3"):
        compare_with_sb3()
    else:
        print("to_sb3 was not timed: it needs the `sb3` extra.")
