"""Host envs under `scan`, beside Gymnasium's vector envs and EnvPool. Thousand steps a second."""

import warnings
from contextlib import ExitStack, closing
from functools import partial

import envpool
import gymnasium
import jax
import jax.numpy as jnp
import loky
import numpy as np
from jax.experimental import io_callback
from subjects import make_policy
from timing import compile_timed, draw_actions, scan_steps, stateful, typical, verdict

import jaxvec as jv

# The id, lanes, steps, target against Gymnasium's better vector env, and whether the env is heavy.
CASES = [
    ("CartPole-v1", 16, 300, 1.5, False),
    ("CartPole-v1", 64, 80, 1.9, False),
    ("HalfCheetah-v5", 16, 60, 1.9, True),
    ("Hopper-v5", 16, 30, 1.9, True),
    ("ale_py:ALE/Pong-v5", 16, 20, 1.5, True),
]


def open_vector(stack, id, lanes, kind):
    # Forking would copy a process in which JAX has started threads.
    settings = {"context": "spawn"} if kind == "async" else {}
    env = gymnasium.make_vec(id, lanes, kind, vector_kwargs=settings)
    env.reset(seed=0)
    return stack.enter_context(closing(env))


def step_through(env, actions):
    return [env.step(action)[:4] for action in actions]


def bare_loop(envs, actions):
    for batch in actions:
        for env, action in zip(envs, batch, strict=True):
            if any(env.step(action)[2:4]):
                env.reset()


def behind_io_callback(env, actions):
    def host_step(action):
        obs, reward, terminated, truncated, _ = env.step(np.asarray(action))
        dtype = jax.dtypes.canonicalize_dtype(obs.dtype)
        return obs.astype(dtype), reward.astype(np.float32), terminated | truncated

    shapes = host_step(actions[0])

    def step(_, action):
        return None, io_callback(host_step, shapes, action, ordered=True)

    return compile_timed(partial(jax.lax.scan, step, None), actions)[0]


def race_with_policy(env, vectors, steps):
    policy = make_policy(env)
    compiled = jax.jit(policy)

    def scan(loop, _):
        def step(loop, _):
            state, ts = env.step(loop[0], policy(loop[1]))
            return (state, ts.obs), (ts.obs, ts.reward, ts.done)

        return jax.lax.scan(step, loop, length=steps)

    def python_loop(vector):
        obs, kept = np.zeros(vector.observation_space.shape, vector.observation_space.dtype), []
        for _ in range(steps):
            kept.append(vector.step(np.asarray(compiled(obs)))[:4])
            obs = kept[-1][0]

    state, ts = env.reset(0)
    runs = {name: partial(python_loop, vector) for name, vector in vectors.items()}
    return typical({"jaxvec": stateful(scan, (state, ts.obs), None)} | runs)


def compare(id, lanes, steps, target, heavy):
    def show(title, seconds):
        rates = {name: lanes * steps / taken / 1e3 for name, taken in seconds.items()}
        print(f"{title}: {', '.join(f'{name} {rate:.1f}' for name, rate in rates.items())}")
        return rates

    with ExitStack() as stack:
        env = stack.enter_context(jv.from_gym(id, lanes))
        actions = np.asarray(draw_actions(env, steps))
        vectors = {kind: open_vector(stack, id, lanes, kind) for kind in ("sync", "async")}
        # EnvPool's Pong gives small grey frames, unless asked for Gymnasium's.
        frames = {"img_height": 210, "img_width": 160, "gray_scale": False, "stack_num": 1}
        pool = envpool.make_gymnasium(
            id.split("/")[-1], num_envs=lanes, **frames if "ALE" in id else {}
        )
        pool.reset()
        runs = {
            name: partial(step_through, x, actions)
            for name, x in (vectors | {"EnvPool": pool}).items()
        }
        runs["io_callback"] = behind_io_callback(open_vector(stack, id, lanes, "sync"), actions)
        runs["bare loop"] = partial(bare_loop, open_vector(stack, id, lanes, "sync").envs, actions)
        ours = stateful(scan_steps(env), env.reset(0)[0], jnp.asarray(actions))
        rate = show(f"{id} x{lanes}", typical({"jaxvec": ours} | runs))
        verdict("  times Gymnasium", rate["jaxvec"] / max(rate["sync"], rate["async"]), target)
        verdict("  times Gymnasium behind io_callback", rate["jaxvec"] / rate["io_callback"], 2)
        if heavy:
            limit = min(lanes, loky.cpu_count()) * rate["bare loop"]
            verdict("  share of cores x a bare loop", rate["jaxvec"] / limit, 0.85)
        rate = show("  with a policy", race_with_policy(env, vectors, steps))
        verdict("  times Gymnasium", rate["jaxvec"] / max(rate["sync"], rate["async"]), 1)


def main():
    warnings.simplefilter("ignore")
    for case in CASES:
        compare(*case)
