"""Films a policy."""

import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxvec.core import State, VecEnv, check_vec_env, seeds
from jaxvec.loops.policies import NO_CARRY, Policy, with_carry
from jaxvec.loops.trials import start_trial
from jaxvec.pictures.tiling import tile
from jaxvec.support import extras
from jaxvec.support.arguments import check_count, check_real, check_shown
from jaxvec.support.pytrees import PyTree

# A grid of more lanes than this is too large to watch.
MAX_DEFAULT_LANES = 64


def record(
    env: VecEnv,
    policy: Policy,
    path: str | os.PathLike[str],
    key: jax.Array | int,
    steps: int,
    *,
    carry: PyTree = NO_CARRY,
    state: State | None = None,
    lanes: Sequence[int] | None = None,
    fps: float = 25,
) -> Path:
    """Reset, take `steps` steps, and write `steps + 1` frames of the lanes as a grid.

    Args:
        policy: `policy(key, obs) -> action`, or given `carry=`,
            `policy(key, carry, ts) -> (carry, action, extras)`.
        path: A `.gif` or `.mp4` file.
        state: A state of this stack, with any number of lanes, whose running statistics are used.
        lanes: The lanes to show; by default the first 64.
    """
    env, path = check_vec_env("record", env).frozen(), Path(path)
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"record writes a .gif or an .mp4 file; got {str(path)!r}.")
    steps, fps = check_count("steps", steps, low=0), check_real("fps", fps, 0.1, 100)
    shown = check_shown(lanes, env.unwrapped.num_envs)[
        : MAX_DEFAULT_LANES if lanes is None else None
    ]
    act, carry = with_carry(policy, carry)
    reset_key, policy_key = jax.random.split(seeds.as_key(key))

    @jax.jit
    def step(index: int, state: State, ts: Any, carry: PyTree) -> Any:
        carry, action, _ = act(jax.random.fold_in(policy_key, index), carry, ts)
        return *env.step(state, action), carry

    def frames(state: State, *rest: Any) -> Iterator[np.ndarray]:
        yield tile(env.render(state, shown))
        for index in range(steps):
            state, *rest = env.backend.run(step, index, state, *rest)
            yield tile(env.render(state, shown))

    started = start_trial(env, act, carry, reset_key, state)
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, frames(*started, carry), fps)
    return path


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    with extras.needs("render"):
        from PIL import Image

    # The octree finds a palette several times quicker than Pillow's default does.
    first, *rest = (Image.fromarray(f).quantize(method=Image.Quantize.FASTOCTREE) for f in frames)
    first.save(path, save_all=True, append_images=rest, duration=1000 / fps, loop=0)


def _write_mp4(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    with extras.needs("render"):
        import imageio.v2 as imageio

        importlib.import_module("imageio_ffmpeg")

    # Otherwise ffmpeg is started by a full fork, which is not safe once JAX has threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    with imageio.get_writer(path, fps=fps, macro_block_size=1) as video:
        for frame in frames:
            # H.264 takes only even sizes.
            odd = [(0, size % 2) for size in frame.shape[:2]]
            video.append_data(np.pad(frame, [*odd, (0, 0)], "edge"))


_WRITERS = {".gif": _write_gif, ".mp4": _write_mp4}
