"""Compiles an env's calls, and keeps them for as long as the env lives."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax

from jaxvec.compiler import is_eager
from jaxvec.core import autoreset, bounds, resets, sampling, seeds, spaces
from jaxvec.core.state import Pending, State
from jaxvec.core.timestep import TimeStep
from jaxvec.support.pytrees import PyTree

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


class Compiled:
    def __init__(self, env: "VecEnv") -> None:
        self._env, placement, step = env, env.placement, partial(autoreset.step, env)
        self._is_usual = spaces.usual_action_test(env.single_action_space, env.num_envs)
        self._run = env.backend.run
        self._step = jax.jit(placement.entry(step, tune=True))
        self._eager_step = jax.jit(placement.eager_entry(step, waited_for=env.backend.run_waits))
        self._send = jax.jit(placement.entry(partial(autoreset.send, env)))
        self.reset = self._resetter(partial(resets.reset, env, self._step))
        self.reset_where = self._resetter(partial(resets.reset_where, env))
        self.sample_action = jax.jit(placement.entry(partial(_sample_action, env), tune=True))
        # Compiled code that others have built around this env.
        self.loops: dict[Hashable, Any] = {}
        self.exports: dict[Hashable, Any] = {}

    def read_action(self, action: PyTree) -> PyTree:
        space = self._env.single_action_space
        if not self._is_usual(action):
            return spaces.as_action(space, action, self._env.num_envs)
        dtype = spaces.dtype_of(space)
        return action if action.dtype == dtype else action.astype(dtype)

    def step(self, state: State, action: PyTree) -> tuple[State, TimeStep]:
        return self._run(self._eager_step if is_eager() else self._step, state, action)

    def send(self, state: State, action: PyTree) -> Pending:
        return self._run(self._send, state, action)

    def _resetter(self, reset: Callable[..., Any]) -> Callable[..., tuple[State, TimeStep]]:
        env = self._env
        compiled = jax.jit(env.placement.entry(reset))

        def call(args: tuple[Any, ...], seed: seeds.Seed, options: Any, fields: Any) -> Any:
            parsed = seeds.parse(seed, env.num_envs)
            if arrays := env.backend.accept_reset(parsed, options, fields):
                bounds.check_fields(env, fields)
            if options is None:
                fn: Any = compiled
            elif (numbers := env.backend.traced_options(options)) is not None:
                fn = partial(compiled, options=numbers)
            else:
                fn = env.placement.entry(partial(reset, options=options))
            return self._run(partial(fn, seed=parsed, fields=arrays), *args)

        return call


def compiled_for(env: "VecEnv") -> Compiled:
    return env._compiled


def _sample_action(env: "VecEnv", key: jax.Array, mask: PyTree) -> PyTree:
    if env.backend.has_traced_fields and bounds.bounds_move(env, "action", {}):
        raise ValueError(
            "sample_action would draw from the default bounds, but a traced field of this env "
            "changes them. Draw the actions from that field yourself."
        )
    draw = jax.vmap(partial(sampling.sample, env.single_action_space))
    return env.placement.lanewise(draw)(seeds.lane_keys(key, env.num_envs), mask)
