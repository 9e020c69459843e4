"""The faults that show only in the values, when random actions are played."""

import copy
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.backends.pure import PureEnv
from jaxvec.core import Env, Request, TimeStep, VecEnv, Wrapper, spaces
from jaxvec.core.sampling import mask_in
from jaxvec.support.layout import integer_bounds, map_space
from jaxvec.support.pytrees import PyTree, has_lane_axis, is_key
from jaxvec.testing.faults import explained, fault
from jaxvec.testing.tracing import is_users, start_request

_NAN_REMEDY = (
    "Look for 0/0, or the log or root of a negative number. Under `jax.debug_nans()`, calling "
    "the method directly stops at the operation."
)
_Found = tuple[int, str] | None


def check_play(env: VecEnv, subject: Env | VecEnv, steps: int, key: jax.Array) -> None:
    """Play `env`, and blame `subject` for any value that is not finite or not in its space."""
    is_model = isinstance(subject, Env)
    first, step, again = ("reset", "step", "reset") if is_model else ("start", "advance", "restart")
    space = env.single_observation_space

    def judge(method: str, when: str, found: _Found) -> None:
        if found:
            raise fault(subject, method, found[1].replace("{when}", f"in lane {found[0]} {when}"))

    def shown(ts: TimeStep) -> _Found:
        lanes = env.lineup.taking_part(ts.first, ts.reset_info, ts.obs)
        return _outside(space, ts.obs, lanes, "observation")

    def stepped(ts: TimeStep) -> _Found:
        seen, paid = (env.lineup.taking_part(ts.valid, ts.info, x) for x in (ts.obs, ts.reward))
        outside = _outside(space, ts.final_obs, seen, "observation")
        return outside or _outside(env.single_reward_space, ts.reward, paid, "reward")

    @jax.jit
    def draw(number: int, ts: TimeStep) -> PyTree:
        mask = mask_in(env.single_action_space, ts)
        return env.sample_action(jax.random.fold_in(key, number), mask)

    with explained(subject, step):
        state, ts = env.reset(key if env.backend.takes_seeds else None)
        judge(first, "of the first reset", shown(jax.device_get(ts)))
        for number in range(1, steps + 1):
            if is_model:
                method = first if number == 1 else step
                judge(method, f"before step {number}", _nan_in(env.env_state(state)))
            state, ts = env.step(state, draw(number, ts))
            fetched, when = jax.device_get(ts), f"on step {number}"
            judge(step, when, stepped(fetched))
            judge(again, when, shown(fetched))


def check_lanes_held(layer: VecEnv, key: jax.Array) -> None:
    """Hold a user's wrapper to the hooks' rules. A host env cannot be stepped from an old state."""
    if not (
        isinstance(layer, Wrapper) and is_users(layer) and isinstance(layer.unwrapped, PureEnv)
    ):
        return
    everyone, nobody = np.ones(layer.num_envs, bool), np.zeros(layer.num_envs, bool)

    @jax.jit
    def probe(key: jax.Array) -> Any:
        request, action = start_request(layer, key), layer.sample_action(key)
        state, _ = layer.advance(layer.start(request)[0], action, jnp.asarray(everyone))
        idle = jnp.asarray(nobody)
        held = {
            "advance": layer.advance(state, action, idle)[0],
            "restart": layer.restart(state, idle, Request(request.streams, auto=True))[0],
        }
        return state, held, _over_ending_env(layer).advance(state, action, ~idle)[1]

    with explained(layer):
        state, held, ended = probe(key)
    for hook, flags in (("advance", "active"), ("restart", "mask")):
        try:
            chex.assert_trees_all_equal(*(_lane_arrays(x, layer) for x in (state, held[hook])))
        except AssertionError:
            problem = (
                f"changes the state of lanes outside `{flags}`. Keep theirs with "
                f"jv.select({flags}, new, old), or subclass jv.EpisodeWrapper, which does."
            )
            raise fault(layer, hook, problem) from None
    if not (np.all(ended.terminated) and np.all(ended.truncated)):
        problem = "clears a flag that the env under it set. Add to it: `ts.truncated | yours`."
        raise fault(layer, "advance", problem)


def _over_ending_env(layer: Wrapper) -> Wrapper:
    """Return the wrapper over an env that sets both flags at every step."""

    def advance(*args: Any) -> tuple[Any, TimeStep]:
        state, ts = layer.env.advance(*args)
        ended = jnp.ones(layer.num_envs, bool)
        return state, ts.replace(terminated=ended, truncated=ended)

    twin = copy.copy(layer)
    twin.env = copy.copy(layer.env)
    vars(twin.env)["advance"] = advance
    return twin


def _lane_arrays(state: PyTree, env: VecEnv) -> list[jax.Array]:
    leaves = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(state))
    return [leaf for leaf in leaves if has_lane_axis(leaf, env.num_envs)]


def _outside(space: Any, values: PyTree, lanes: Any, kind: str) -> _Found:
    """Look at an observation or a reward in `lanes`, which may be a dict by agent."""
    found = []

    def check(lanes: Any, leaf: Any, path: str, values: np.ndarray) -> None:
        low, high = (leaf.low, leaf.high) if spaces.is_float(leaf) else integer_bounds(leaf)
        broken = ~np.isfinite(values) if kind == "reward" else np.isnan(values)
        wrong = broken | (values < low) | (values > high)
        wrong &= np.reshape(np.asarray(lanes), (-1,) + (1,) * len(leaf.shape))
        if wrong.any():
            lane, *index = spot = np.argwhere(wrong)[0].tolist()
            value, at = values[*spot], f"{path}{index or ''}"
            problem = (
                f"gave {value!s} as {at} {{when}}, which is outside its space: from "
                f"{low[*index]!s} to {high[*index]!s}. Clip the {kind}, or widen the space."
            )
            if broken[*spot]:
                problem = (
                    f"gave {'NaN' if np.isnan(value) else value} as {at} {{when}}. {_NAN_REMEDY}"
                )
            found.append((lane, problem))

    if isinstance(lanes, dict):
        for agent, own in lanes.items():
            map_space(
                partial(check, own), space[agent], values[agent], path=f"the {kind}[{agent!r}]"
            )
    else:
        map_space(partial(check, lanes), space, values, path=f"the {kind}")
    return found[0] if found else None


def _nan_in(state: PyTree) -> _Found:
    for path, leaf in jax.tree.leaves_with_path(state):
        if jnp.issubdtype(leaf.dtype, jnp.inexact) and (nans := np.isnan(np.asarray(leaf))).any():
            problem = f"left NaN in state{jax.tree_util.keystr(path)} {{when}}. {_NAN_REMEDY}"
            return int(np.argwhere(nans)[0, 0]), problem
    return None
