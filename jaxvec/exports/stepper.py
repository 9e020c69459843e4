"""Holds an env's state between an export's calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec.core import State, TimeStep, VecEnv, autoreset, spaces
from jaxvec.core.compiled import compiled_for
from jaxvec.support.pytrees import PyTree


class Results(NamedTuple):
    """What an export needs of a `TimeStep`. A part that would tell it nothing is None."""

    obs: PyTree
    reward: Any
    terminated: Any
    truncated: Any
    final_obs: PyTree
    # `info`, `valid`, `reset_info` and `first`.
    infos: Any

    @classmethod
    def of(cls, ts: TimeStep, same_step: bool) -> "Results":
        final_obs = ts.final_obs if same_step else None
        infos = (ts.info, ts.valid, ts.reset_info, ts.first) if ts.info or ts.reset_info else None
        return cls(ts.obs, ts.reward, ts.terminated, ts.truncated, final_obs, infos)


class Stepper:
    """With `same_step`, finished lanes restart within the step, whatever the env's own mode."""

    # Whether every array of the results is already a NumPy array of the caller's own.
    gives_numpy = False
    # Where the caller needs no conversion, a step that yields the leaves of its `Results`.
    quick_step: Callable[[PyTree], Any] | None = None
    # Where it is not empty, those four as JAX arrays, to give the caller in place of the results'.
    shared: tuple[Any, ...] = ()

    def __init__(self, env: VecEnv, same_step: bool) -> None:
        self.env, self.same_step = env, same_step

    def hold(self, state: State, ts: TimeStep) -> Results:
        """Go on from this state."""
        self._state, self._ts = state, ts
        return Results.of(ts, self.same_step)

    @property
    def state(self) -> State:
        return self._state

    @property
    def timestep(self) -> TimeStep:
        """A `TimeStep` with the lanes' current observations."""
        return self._ts

    def step(self, action: PyTree) -> Results:
        kept = compiled_for(self.env).exports
        if self.same_step not in kept:
            entry = self.env.placement.entry(partial(step_env, self.env, self.same_step))
            kept[self.same_step] = jax.jit(entry)
        stepped = kept[self.same_step](self._state, jax.tree.map(own_copy, action))
        return self.hold(*jax.block_until_ready(stepped))

    def reset_where(self, mask: np.ndarray) -> Results:
        return self.hold(*self.env.reset_where(self.state, self.timestep, mask))


def step_env(env: VecEnv, same_step: bool, state: State, action: PyTree) -> tuple[State, TimeStep]:
    action = spaces.as_action(env.single_action_space, action, env.num_envs)
    return (autoreset.step_without_waiting if same_step else autoreset.step)(env, state, action)


def own_copy(action: Any) -> Any:
    """Copy a NumPy action: JAX may keep using the memory that it is given."""
    if isinstance(action, np.ndarray):
        return action.astype(jax.dtypes.canonicalize_dtype(action.dtype))
    return action
