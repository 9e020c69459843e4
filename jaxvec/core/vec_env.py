"""A batch of envs: the interface of every backend and wrapper."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from jaxvec.core import sampling, seeds, spaces
from jaxvec.core.backend import Backend
from jaxvec.core.checks import check_argument
from jaxvec.core.compiled import Compiled
from jaxvec.core.env import Env
from jaxvec.core.lineup import Agent, Lineup
from jaxvec.core.placement import Placement
from jaxvec.core.seeds import Seed
from jaxvec.core.state import Pending, Request, State
from jaxvec.core.timestep import ResetResult, TimeStep
from jaxvec.support.arguments import check_choice, check_count, check_mask
from jaxvec.support.doors import way_in
from jaxvec.support.layout import ONE_NUMBER
from jaxvec.support.pytrees import PyTree

Autoreset = Literal["same_step", "next_step", "disabled"]

MAX_ENVS = 2**30


class VecEnv:
    """A batch of envs. Backends and wrappers write the four hooks; callers use the rest."""

    single_observation_space = spaces.CanonicalSpace()
    single_action_space = spaces.CanonicalSpace()
    single_reward_space = spaces.RewardSpace()
    # The names of the agents that act together in each lane, if there are several.
    agents: tuple[Agent, ...] = ()
    lineup = Lineup()
    # Keys of `info` that stand for `done`, which is known only once every layer has stepped.
    done_keys: tuple[str, ...] = ()
    # The most steps that an episode can take, where that is known.
    max_episode_steps: int | None = None
    placement = Placement()

    def __init__(
        self,
        num_envs: int,
        autoreset: Autoreset,
        observation_space: Space,
        action_space: Space,
        reward_space: Space = ONE_NUMBER,
    ) -> None:
        self.num_envs = check_count("num_envs", num_envs, high=MAX_ENVS)
        self.autoreset = as_autoreset(autoreset)
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.single_reward_space = reward_space

    # The hooks.

    def start(self, request: Request) -> ResetResult:
        """Build the state and start every lane's episode. Return `state, obs, info`."""
        raise NotImplementedError

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        """Move the active lanes, and leave the others' state as it is."""
        raise NotImplementedError

    def finish(self, state: Any, done: jax.Array) -> Any:
        """Learn which episodes this step ended, whichever layer ended them."""
        return state

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        """Start a new episode in the masked lanes. Return `state, obs, info`."""
        raise NotImplementedError

    # What callers use.

    def reset(
        self,
        seed: Seed = None,
        *,
        state: State | None = None,
        options: Any = None,
        fields: Mapping[str, PyTree] | None = None,
    ) -> tuple[State, TimeStep]:
        """Start every lane afresh.

        Given a `state` of this stack, with any number of lanes, keep its running statistics.
        """
        self.backend.check_usable()
        self.backend.check_compilable()
        return self._compiled.reset((state,), seed, options, fields)

    def step(self, state: State, action: PyTree) -> tuple[State, TimeStep]:
        """Step every lane, and reset those that the autoreset mode says to."""
        check_argument("state", state, State)
        return self._compiled.step(state, self._compiled.read_action(action))

    def send(self, state: State, action: PyTree) -> Pending:
        """Begin a step. Host envs take it while the caller goes on, until `recv`."""
        check_argument("state", state, State)
        return self._compiled.send(state, self._compiled.read_action(action))

    def recv(self, pending: Pending) -> tuple[State, TimeStep]:
        """End the step that `send` began, and return what `step` would have."""
        if not isinstance(pending, Pending):
            raise TypeError(f"recv takes what send returned, got {type(pending).__name__}.")
        return self._compiled.step(self.backend.before_recv(pending.state), pending.action)

    def reset_where(
        self,
        state: State,
        ts: TimeStep,
        mask: Any,
        seed: Seed = None,
        *,
        options: Any = None,
        fields: Mapping[str, PyTree] | None = None,
    ) -> tuple[State, TimeStep]:
        """Restart the masked lanes, dropping their unfinished episodes, and leave the others."""
        self.backend.check_usable()
        check_argument("ts", ts, TimeStep)
        mask = jnp.asarray(mask)
        check_mask("mask", mask, self.num_envs)
        return self._compiled.reset_where((state, ts, mask), seed, options, fields)

    def sample_action(self, key: jax.Array | int, mask: PyTree = None) -> PyTree:
        """Draw a random action for each lane: a legal one, if `mask` has flags that say which."""
        legal = sampling.as_mask(self.single_action_space, mask, self.num_envs)
        return self._compiled.sample_action(seeds.as_key(key), legal)

    @cached_property
    def observation_space(self) -> Space:
        """The whole batch's space. One lane's is `single_observation_space`."""
        return spaces.batched(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space:
        """The whole batch's space. One lane's is `single_action_space`."""
        return spaces.batched(self.single_action_space, self.num_envs)

    def layers(self) -> Iterator["VecEnv"]:
        """Yield this env and each one under it, down to the backend."""
        yield self

    @cached_property
    def unwrapped(self) -> "VecEnv":
        """The env under all the wrappers."""
        return list(self.layers())[-1]

    def frozen(self) -> Self:
        """Return this stack, over the same states, updating no normalizer and writing no log."""
        return self

    def observed_through(self, fn: Callable[[PyTree], PyTree], space: Space) -> "VecEnv | None":
        # Where no layer reads observations, this is a twin whose lanes apply `fn` as they observe.
        return None

    def placed(self, placement: Placement) -> Self:
        twin = copy.copy(self)
        twin.placement = placement
        return twin

    def close(self) -> None:
        """Release the host envs and their workers, if there are any."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What the backend answers, through any wrappers.

    @cached_property
    def backend(self) -> Backend:
        # An env with nothing but the four hooks has the defaults.
        return self.unwrapped if isinstance(self.unwrapped, Backend) else Backend()

    @property
    def model(self) -> Env:
        """The pure `Env` underneath, for planning."""
        return self.backend.model

    def env_state(self, state: State) -> PyTree:
        """Return the batched state of `model`."""
        return self.backend.env_state(state)

    def render(self, state: State, lanes: Sequence[int] | None = None) -> np.ndarray:
        """Return a `uint8[n, H, W, 3]` picture of the given lanes, or of all."""
        return self.backend.render(state, lanes)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each host env, outside `jit`."""
        return self.backend.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Read an attribute of each host env, outside `jit`."""
        return self.backend.get_attr(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each host env, to one value or from a list with one a lane."""
        self.backend.set_attr(name, values)

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be changed, so it gets none of the cached properties."""
        cached = ("_compiled", "_frozen_copy", "backend", "unwrapped")
        return {name: value for name, value in vars(self).items() if name not in cached}


def as_autoreset(mode: Any) -> Autoreset:
    name = mode.name.lower() if isinstance(mode, AutoresetMode) else mode
    check_choice("autoreset", name, get_args(Autoreset))
    return cast(Autoreset, name)


def check_vec_env(user: str, env: Any) -> VecEnv:
    if not isinstance(env, VecEnv):
        raise TypeError(
            f"{user} takes a VecEnv, got {type(env).__name__}. Make one with "
            f"jv.make(id), jv.vectorize(env, num_envs) or jv.from_gym(id).{way_in(env)}"
        )
    env.backend.check_usable()
    return env
