"""Wrappers that take an action again."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxvec.compiler import varying
from jaxvec.core import Info, Request, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.core.seeds import STEP_STRIDE, Streams
from jaxvec.support.arguments import check_count, check_real
from jaxvec.support.pytrees import is_array, is_key, select, strong, zeros_like
from jaxvec.wrappers.episode import EpisodeWrapper


class RepeatedStep(TimeStep):
    """A step that stands for several. It holds each info's total, for a `Monitor` further out."""

    totals: Any = None
    # `info` as `ActionRepeat` left it, which tells whether a wrapper has changed an entry since.
    last_info: Any = None


class ActionRepeat(Wrapper):
    """Takes each action `repeats` times, or until the episode ends, and sums the rewards.

    Each info has the last value that was reported.
    """

    # The infos that pass through it, which are known once it has been traced.
    info_names = frozenset[str]()

    def __init__(self, env: VecEnv, repeats: int) -> None:
        super().__init__(env)
        env.backend.require_lane_control("ActionRepeat")
        self.repeats = check_count("repeats", repeats)
        if env.max_episode_steps:
            self.max_episode_steps = -(-env.max_episode_steps // self.repeats)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        # One trace serves both for the shapes and for the loop.
        @jax.jit
        def advance(state: Any, moving: jax.Array) -> tuple[Any, RepeatedStep]:
            state, ts = self.env.advance(state, action, moving)
            terms = {name: step_total(self.env, ts, name) for name in ts.info}
            outcome = ts.obs, ts.reward, ts.terminated, ts.truncated, ts.info
            return strong((state, RepeatedStep(*outcome, totals=terms)))

        def repeat(_: Any, carry: tuple[Any, RepeatedStep]) -> tuple[Any, RepeatedStep]:
            state, past = carry
            moving = active & ~past.done
            state, ts = advance(state, moving)
            totals = jax.tree.map(jnp.add, past.totals, ts.totals)
            info = _latest(past.info, ts.info)
            ts = ts.replace(reward=past.reward + ts.reward, info=info, totals=totals)
            return varying.alike((state, select(moving, ts, past)))

        nothing = zeros_like(jax.eval_shape(advance, state, active)[1])
        state, ts = jax.lax.fori_loop(0, self.repeats, repeat, varying.alike((state, nothing)))
        self.info_names = frozenset(ts.info)
        return state, ts.replace(last_info=dict(ts.info))


def step_total(env: VecEnv, ts: TimeStep, name: str) -> jax.Array | None:
    """Return an info's total over all the steps that `ts` stands for, or None if it is unknown."""
    value = ts.info[name]
    if isinstance(ts, RepeatedStep):
        if name in ts.last_info:
            return ts.totals[name] if value is ts.last_info[name] else None
    elif any(isinstance(x, ActionRepeat) and name in x.info_names for x in env.layers()):
        return None
    if not is_array(value) or is_key(value) or jnp.iscomplexobj(value):
        return None
    return jnp.asarray(value, float)


def _latest(past: Info, info: Info) -> Info:
    """An info that only an earlier step of the repeat reported is not lost."""
    latest = dict(info)
    for name in info:
        if (reported := reported_lanes(info, name)) is not None:
            mask = f"_{name}"
            latest[name] = select(reported | ~past[mask], info[name], past[name])
            latest[mask] = reported | past[mask]
    return latest


def reported_lanes(info: Info, name: str) -> jax.Array | None:
    """Return the mask that says which lanes reported an info, if it has one."""
    mask = info.get(f"_{name}")
    return mask if isinstance(mask, jax.Array) and (mask.dtype, mask.ndim) == (bool, 1) else None


class StickyAction(EpisodeWrapper):
    """With this `probability`, takes the episode's previous action in place of the new one."""

    def __init__(self, env: VecEnv, probability: float) -> None:
        super().__init__(env)
        self.probability = check_real("probability", probability, 0, 1)
        if self.probability == 1:
            raise ValueError("probability must be below 1, or only the first action would count.")

    def on_reset(self, obs: Any, request: Request) -> tuple[Any, Any]:
        nothing = zeros_like(spaces.shapes(self.single_action_space, self.num_envs))
        has_acted = jnp.zeros(self.num_envs, bool)
        return (Streams.from_keys(request.keys(self)), has_acted, nothing), obs

    def on_action(self, memory: Any, action: Any) -> tuple[Any, Any]:
        streams, has_acted, previous = memory
        draws = jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(streams.keys())
        action = select(has_acted & (draws < self.probability), previous, action)
        return (streams.moved(STEP_STRIDE), jnp.ones_like(has_acted), action), action
