"""A JaxMARL env as an `Env`, whose agents act together."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete

from jaxvec.adapters.common import (
    ImportedEnv,
    Spaces,
    as_picture,
    changed,
    check_not_wrapped,
    detached,
    gymnax_space,
    raw_key,
    without,
)
from jaxvec.adapters.limits import step_with_and_without
from jaxvec.core import Env, Info, ResetResult
from jaxvec.support.doors import check_door
from jaxvec.support.layout import ONE_NUMBER
from jaxvec.support.pytrees import PyTree

_EXAMPLE = 'jv.from_jaxmarl(jaxmarl.make("MPE_simple_spread_v3"))'


def from_jaxmarl(env: Any) -> Env:
    """Return a JaxMARL env, without its autoreset. Its values are dicts by its `agents`."""
    check_door("from_jaxmarl", env, ("agents", "reset", "step_env"), _EXAMPLE)
    check_not_wrapped("from_jaxmarl", env, "jv.Monitor and the other wrappers")
    if getattr(env, "auto_reset", False):
        from brax.envs.wrappers.training import AutoResetWrapper

        env = changed(env, env=without(env.env, (AutoResetWrapper,), "env"))
    names = list(env.agents)
    obs = jax.eval_shape(lambda key: _by_agent(names, env.reset(key)[0]), jax.random.PRNGKey(0))
    spaces = Spaces(
        Dict([(name, gymnax_space(env.observation_space(name), obs[name])) for name in names]),
        Dict([(name, gymnax_space(env.action_space(name))) for name in names]),
        Dict([(name, ONE_NUMBER) for name in names]),
    )
    return JaxMarlEnv(env, spaces)


class JaxMarlEnv(ImportedEnv):
    @property
    def agents(self) -> tuple[Any, ...]:
        return tuple(self.env.agents)

    def reset(self, key: jax.Array) -> ResetResult:
        obs, state = self.env.reset(raw_key(key))
        return state, _by_agent(self.agents, obs), self._shown(obs, state)

    def step(self, key: jax.Array, state: Any, action: Any) -> Any:
        def step(env: Any) -> Any:
            return env.step_env(raw_key(key), detached(state), action)

        if (limit := getattr(self.env, "max_steps", None)) is not None:
            result, unlimited = step_with_and_without(
                lambda n: step(_with_limit(self.env, n)), limit
            )
            ends = self._flags(unlimited[3])
        else:
            result = step(self.env)
            # brax says when its limit alone ended a game. Some other games have a fixed length.
            timed_out = result[4].get("truncation", hasattr(self.env, "num_outer_steps"))
            ends = {k: x & (jnp.asarray(timed_out) == 0) for k, x in self._flags(result[3]).items()}
        obs, state, reward, dones, info = result
        dones = self._flags(dones)
        terminated = {name: done & ends[name] for name, done in dones.items()}
        truncated = {name: done & ~ends[name] for name, done in dones.items()}
        flags = terminated.pop("__all__"), truncated.pop("__all__")
        info = dict(info) | self._shown(obs, state)
        info |= {"agent_terminated": terminated, "agent_truncated": truncated}
        info["alive"] = {name: ~dones[name] for name in self.agents}
        return state, _by_agent(self.agents, obs), _by_agent(self.agents, reward), *flags, info

    def render(self, state: Any) -> np.ndarray:
        # The other envs that have a `render` print text, or need more than a state.
        if not hasattr(self.env, "num_outer_steps"):
            raise NotImplementedError(
                f"{type(self.env).__name__} has no renderer that gives an array. Draw one lane of "
                "env.env_state(state) with JaxMARL's visualizer."
            )
        return as_picture(self.env.render(jax.tree.map(jnp.asarray, state)))

    def _flags(self, dones: Mapping[Any, Any]) -> dict[Any, jax.Array]:
        """Some envs give only the whole game's flag by a name that they use elsewhere."""
        names = (*self.agents, "__all__")
        return {name: jnp.asarray(dones.get(name, dones["__all__"]), bool) for name in names}

    def _shown(self, obs: Any, state: Any) -> Info:
        """Return the infos that go with an observation."""
        info = {}
        if isinstance(obs, Mapping) and "world_state" in obs:
            info["world_state"] = obs["world_state"]
        elif hasattr(self.env, "get_world_state"):
            info["world_state"] = self.env.get_world_state(state)
        if (masks := self._masks(state)) is not None:
            info["action_mask"] = {name: jnp.asarray(masks[name], bool) for name in self.agents}
        return info

    def _masks(self, state: Any) -> Any:
        try:
            masks = getattr(self.env, "get_legal_moves", self.env.get_avail_actions)(state)
        except NotImplementedError:
            return None
        spaces: Any = self.action_space
        fit = (isinstance(x, Discrete) and masks[k].shape == (x.n,) for k, x in spaces.items())
        return masks if all(fit) else None


def _by_agent(names: Any, values: PyTree) -> dict[Any, PyTree]:
    """Some envs give arrays with a row an agent, and some add entries of their own to a dict."""
    if isinstance(values, Mapping) and all(name in values for name in names):
        return {name: values[name] for name in names}
    if isinstance(values, tuple | list):
        return dict(zip(names, values, strict=True))

    def own(index: int, array: jax.Array) -> jax.Array:
        return array[index] if array.shape[:1] == (len(names),) else array

    return {name: jax.tree.map(partial(own, i), values) for i, name in enumerate(names)}


def _with_limit(env: Any, limit: Any) -> Any:
    if "max_steps" in vars(env) or "_env" not in vars(env):
        return changed(env, max_steps=limit)
    return changed(env, _env=_with_limit(env._env, limit))
