"""Times an env under each setting, and a host env beside Gymnasium's vector envs."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import gymnasium
import jax
import loky
import numpy as np
from jax.sharding import Mesh

from jaxvec.cli.loading import load
from jaxvec.cli.progress import waiting
from jaxvec.core import State, VecEnv, spaces
from jaxvec.core.sampling import mask_in
from jaxvec.sharding import shard

_ROUNDS = 5
# One call of the compiled loop stores about this many numbers, within these many steps.
_STORED, _FEWEST_STEPS, _MOST_STEPS = 2**22, 4, 1000
# A host env's step can be slow, and its call need only be long beside the cost of making it.
_MOST_HOST_STEPS = 50

Row = dict[str, Any]


def measure(
    name: str,
    fields: dict[str, Any],
    gym: bool,
    sizes: list[int] | None,
    workers: list[int] | None,
    seconds: float,
) -> dict[str, Any]:
    """Return a row for each setting, and the best of them."""
    if not gym:
        _make_a_device_a_core()
    trials: list[Callable[[], Row]] = []
    for size in sizes or ([16] if gym else [16, 256, 4096]):
        counts = sorted({min(n, size) for n in workers or _worker_counts()}) if gym else [None]
        trials += [partial(_time_jaxvec, name, fields, size, n, seconds) for n in counts]
        if not gym and _devices_for(size) > 1:
            trials.append(partial(_time_jaxvec, name, fields, size, None, seconds, True))
        if gym:
            kinds = ("sync", "async")
            trials += [partial(_time_gymnasium, name, fields, size, k, seconds) for k in kinds]
    rows = []
    with waiting(f"Timing {name}", len(trials)) as bar:
        for trial in trials:
            rows.append(trial())
            bar.update()
    return {
        "env": name,
        "device": jax.devices()[0].device_kind,
        "cores": loky.cpu_count(),
        "results": rows,
        "best": max(rows, key=lambda row: row["steps_per_second"]),
    }


def _make_a_device_a_core() -> None:
    """The number stands if the user has set it, or if JAX has started already."""
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", loky.cpu_count())


def _devices_for(lanes: int) -> int:
    """Return the most CPU devices, up to one a core, among which the lanes divide."""
    most = min(jax.local_device_count(), loky.cpu_count()) if jax.default_backend() == "cpu" else 1
    return max(n for n in range(1, most + 1) if lanes % n == 0)


def _worker_counts() -> list[int]:
    cores = loky.cpu_count()
    return [0, *(2**power for power in range(cores.bit_length())), cores]


def _time_jaxvec(
    name: str,
    fields: dict[str, Any],
    size: int,
    workers: int | None,
    seconds: float,
    is_sharded: bool = False,
) -> Row:
    with load(name, size, fields, workers is not None, workers or 0) as env:
        # A `VecEnv` keeps its own number of lanes.
        devices = _devices_for(env.num_envs) if is_sharded else 1
        if devices > 1:
            env = shard(env, Mesh(np.array(jax.devices()[:devices]), ("lanes",)))
        steps = _steps_a_call(env, _MOST_STEPS if workers is None else _MOST_HOST_STEPS)
        state, ts = env.reset(0 if env.backend.takes_seeds else None)
        keys, mask = (
            jax.random.split(jax.random.key(0), steps),
            mask_in(env.single_action_space, ts),
        )
        # Legal moves can only be drawn as the game goes. Any others are drawn beforehand.
        inputs = jax.vmap(env.sample_action)(keys) if mask is None else keys

        def step(carry: tuple[State, Any], drawn: Any) -> Any:
            state, mask = carry
            state, ts = env.step(state, drawn if mask is None else env.sample_action(drawn, mask))
            return (state, _as_flags(mask_in(env.single_action_space, ts))), (
                ts.obs,
                ts.reward,
                ts.done,
            )

        carry = state, _as_flags(mask)
        # The reset has already traced the step, which a fair compile time includes.
        jax.clear_caches()
        started = time.perf_counter()
        loop = jax.jit(partial(jax.lax.scan, step)).lower(carry, inputs).compile()
        compile_seconds = time.perf_counter() - started

        def run() -> None:
            nonlocal carry
            carry, _ = jax.block_until_ready(env.backend.run(loop, carry, inputs))

        rate = _calls_a_second(run, seconds) * steps * env.num_envs
    return _row("jaxvec", env.num_envs, workers, rate, compile_seconds, devices)


def _as_flags(mask: Any) -> Any:
    return jax.tree.map(lambda flags: flags.astype(bool), mask)


def _steps_a_call(env: VecEnv, most: int) -> int:
    shapes = spaces.shapes(env.single_observation_space, env.num_envs)
    numbers = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    return min(most, max(_FEWEST_STEPS, _STORED // max(1, numbers)))


def _time_gymnasium(name: str, fields: dict[str, Any], size: int, kind: str, seconds: float) -> Row:
    # Forking would copy a process in which JAX has started threads.
    options = {"context": "spawn"} if kind == "async" else {}
    # By its spec, since a new process has not run the import that registered the id.
    with closing(gymnasium.make(name, **fields)) as one:
        make = partial(gymnasium.make, one.spec or name)
    vector = gymnasium.vector.AsyncVectorEnv if options else gymnasium.vector.SyncVectorEnv
    with closing(vector([make] * size, **options)) as env:  # type: ignore[arg-type]
        env.reset(seed=0)
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(_MOST_HOST_STEPS)]
        rate = (
            _calls_a_second(lambda: [env.step(a) for a in actions], seconds) * len(actions) * size
        )
    return _row(f"gymnasium-{kind}", size, size if options else 0, rate, None, 1)


def _calls_a_second(run: Callable[[], Any], seconds: float) -> float:
    """Return the best rate of several rounds, after one call to warm up."""
    run()
    best, deadline = 0.0, time.perf_counter() + seconds
    while not best or time.perf_counter() < deadline:
        calls, taken, started = 0, 0.0, time.perf_counter()
        while taken < seconds / _ROUNDS:
            run()
            calls, taken = calls + 1, time.perf_counter() - started
        best = max(best, calls / taken)
    return best


def _row(
    engine: str, size: int, workers: int | None, rate: float, compiling: float | None, devices: int
) -> Row:
    return {
        "engine": engine,
        "num_envs": size,
        "workers": workers,
        "devices": devices,
        "steps_per_second": rate,
        "compile_seconds": compiling,
    }
