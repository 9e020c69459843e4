"""Steps a host env that has no wrappers, with no call to JAX.

A compiled call and its callback take as long as several light envs do. Nothing here decides where
an episode ends: the envs do, and the `Link` has already restarted them.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxvec.backends.host import HostEnv
from jaxvec.core import State, TimeStep, VecEnv
from jaxvec.exports.stepper import Results, Stepper
from jaxvec.support.layout import leaves, map_space
from jaxvec.support.pytrees import PyTree
from jaxvec.workers.link import Link


def can_step_directly(env: VecEnv, same_step: bool) -> bool:
    return isinstance(env, HostEnv) and env.autoreset == ("same_step" if same_step else "next_step")


class DirectStepper(Stepper):
    env: HostEnv
    gives_numpy = True

    def hold(self, state: State, ts: TimeStep) -> Results:
        self._turn = np.array(state.inner.number)
        self._nobody = np.zeros(self.env.num_envs, bool)
        self._everyone = ~self._nobody
        self._idle = self._nobody if state.idle is None else np.array(state.idle)
        # The lanes that show the start of an episode.
        self._first = np.array(ts.first)
        super().hold(state, ts)
        outcome = map(np.array, (ts.reward, ts.terminated, ts.truncated))
        return Results(self._observe(), *outcome, None, None)  # type: ignore[call-arg]

    @property
    def state(self) -> State:
        idle = None if self.same_step else jnp.array(self._idle)
        turn = self._state.inner.replace(number=jnp.array(self._turn), due=idle)
        return self._state.replace(inner=turn, idle=idle)

    @property
    def timestep(self) -> TimeStep:
        return self._ts.replace(first=jnp.array(self._first))

    def step(self, action: PyTree) -> Results:
        link, idle = self.env.link, self._idle
        parts = [action] if type(action) is np.ndarray else self._parts_of(action)
        if self.same_step:
            link.serve(Link.step, self._turn, self._everyone, self._nobody, *parts)
        else:
            link.serve(Link.step_and_renew, self._turn, ~idle, self._nobody, idle, *parts)
        self._turn[...] = link.turn
        buffers = link.buffers
        outcome = buffers.reward.copy(), buffers.terminated.copy(), buffers.truncated.copy()
        if 1 in idle.tobytes():
            for array in outcome:
                array[idle] = 0
        done = outcome[1] | outcome[2]
        self._first, self._idle = (done, idle) if self.same_step else (idle, done)
        return Results(self._observe(), *outcome, buffers.after_step.obs, None)

    def _parts_of(self, action: PyTree) -> list[np.ndarray]:
        return list(map(np.asarray, leaves(self.env.single_action_space, action)))

    def _observe(self) -> PyTree:
        def shown(leaf: Any, _: str, stepped: np.ndarray, started: np.ndarray) -> np.ndarray:
            obs = stepped.astype(leaf.dtype)
            for lane in lanes:
                obs[lane] = started[lane]
            return obs

        buffers, lanes = self.env.link.buffers, self._first.nonzero()[0].tolist()
        space = buffers.plan.observation_space
        return map_space(shown, space, buffers.after_step.obs, buffers.after_reset.obs)
