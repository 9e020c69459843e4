"""The interfaces that everything else is written against, and the one autoreset."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from jaxvec import hooks, lending, seeds, spaces, varying
from jaxvec.arguments import check_choice, check_count, check_mask
from jaxvec.placement import Placement
from jaxvec.pytrees import (
    PyTree,
    Struct,
    conform,
    describe,
    fields_of,
    is_eager,
    is_traced,
    overlay,
    select,
    select_shared,
    static,
    strong,
    zeros_like,
)
from jaxvec.seeds import Seed, Seeds, Streams

Autoreset = Literal["same_step", "next_step", "disabled"]
Side = Literal["observation", "action"]
Info = dict[str, Any]
Opened = tuple[PyTree, PyTree, Info]

MAX_ENVS = 2**30

_PURE = "a pure env (from jv.make or jv.vectorize)"
_HOST = "a host env (from jv.from_gym)"


class Env(Struct):
    """One episode of one agent, unbatched. A subclass is a frozen dataclass and a pytree.

    Give it an `observation_space` and an `action_space`, as attributes or properties.
    """

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> Space: ...

        @property
        def action_space(self) -> Space: ...

    def reset(self, key: jax.Array) -> Opened:
        """Return `state, obs, info`."""
        raise NotImplementedError(f"{type(self).__name__} needs a reset(self, key) method.")

    def step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, Any, Any, Any, Any, Info]:
        """Return `state, obs, reward, terminated, truncated, info`."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a step(self, key, state, action) method."
        )

    def render(self, state: Any) -> np.ndarray:
        """Return a `uint8[H, W, 3]` picture. This runs on the host."""
        raise NotImplementedError(f"{type(self).__name__} has no render(self, state) method.")

    def _untraced(self) -> Self:
        """Return the env whose spaces count: this one, with each traced field at its default."""
        changes = {}
        for field in fields_of(self):
            value = getattr(self, field.name)
            if not is_traced(value):
                continue
            if isinstance(value, Env):
                changes[field.name] = value._untraced()
            elif field.default is not dataclasses.MISSING:
                changes[field.name] = field.default
            elif field.default_factory is not dataclasses.MISSING:
                changes[field.name] = field.default_factory()
        return self.replace(**changes) if changes else self

    def _in_play(self) -> "Env":
        """Return the env that plays an episode, if that has other fields than this one."""
        return self


class TimeStep(Struct):
    """What a step gave, with a leading lane axis on every array.

    Hooks fill the first five fields; the engine derives the others.
    """

    obs: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: Info
    final_obs: PyTree = None
    first: Any = None
    valid: Any = None
    reset_info: Any = None

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    @property
    def obs_info(self) -> Info:
        """The keys that `info` and `reset_info` share, from the one that goes with `obs`."""
        return select_shared(self.first, self.reset_info, self.info)


class Request(Struct):
    """Why episodes are being opened: a call's arguments, or an autoreset."""

    streams: Streams
    seed: Seeds | None = None
    fields: Mapping[str, PyTree] | None = None
    options: Any = static(None)
    auto: bool = static(False)
    every_lane: bool = static(False)
    # True in a `start` that only builds a state, which a `restart` of every lane then opens.
    draft: bool = static(False)

    def keys(self, layer: "VecEnv") -> jax.Array:
        """Return a key a lane that no other layer, and no other episode, is given."""
        depth = len(list(layer.layers())) - 1
        return self.streams.moved(depth * seeds.LAYER_STRIDE).keys()


class State(Struct):
    """The state of a whole stack."""

    inner: PyTree
    streams: Streams
    # The lanes that wait for a reset. None in same-step mode, where no lane ever does.
    idle: Any
    # The last `(obs, obs_info)`, which idle lanes go on showing when autoreset is disabled.
    shown: Any
    made_by: str = static()

    @property
    def num_envs(self) -> int:
        return self.streams.low.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap` or `scan` has added, if any."""
        return self.streams.low.shape[:-1]


class VecEnv:
    """A batch of envs. Backends and wrappers write the four hooks; the rest is written here."""

    single_observation_space = spaces.CanonicalSpace()
    single_action_space = spaces.CanonicalSpace()
    # Keys of `info` that stand for `done`, which is known only once every layer has stepped.
    done_keys: tuple[str, ...] = ()
    # The most steps that an episode can take, where that is known.
    max_episode_steps: int | None = None
    # False where single lanes cannot be held or reset.
    controls_lanes = True
    # False where seeding was done for good when the env was made.
    takes_seeds = True
    # True where `run` waits for its results.
    run_waits = False
    placement = Placement()
    # True for a backend whose env has traced fields.
    _is_traced = False

    def __init__(
        self, num_envs: int, autoreset: Autoreset, observation_space: Space, action_space: Space
    ) -> None:
        self.num_envs = check_count("num_envs", num_envs, high=MAX_ENVS)
        self.autoreset = as_autoreset(autoreset)
        self.single_observation_space = observation_space
        self.single_action_space = action_space

    # The hooks.

    def start(self, request: Request) -> Opened:
        """Build the state and open every lane's episode. Return `state, obs, info`."""
        raise NotImplementedError

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        """Move the active lanes, and leave the others' state as it is."""
        raise NotImplementedError

    def finish(self, state: Any, done: jax.Array) -> Any:
        """Learn which episodes this step ended, whichever layer ended them."""
        return state

    def restart(self, state: Any, mask: jax.Array, request: Request) -> Opened:
        """Open a new episode in the masked lanes. Return `state, obs, info`."""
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
        return self._open("_reset", (state,), seed, options, fields)

    def step(self, state: State, action: PyTree) -> tuple[State, TimeStep]:
        """Step every lane, and reset those that the autoreset mode says to."""
        check_argument("state", state, State)
        action = spaces.as_action(self.single_action_space, action, self.num_envs)
        return self.run(self._compiled["eager_step" if is_eager() else "_step"], state, action)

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
        check_argument("ts", ts, TimeStep)
        self.unwrapped._check_usable()
        mask = jnp.asarray(mask)
        check_mask("mask", mask, self.num_envs)
        return self._open("_reset_where", (state, ts, mask), seed, options, fields)

    def sample_action(self, key: jax.Array | int) -> PyTree:
        """Draw a random action for each lane."""
        return self._compiled["_sample_action"](seeds.as_key(key))

    @cached_property
    def observation_space(self) -> Space:
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space:
        return batch_space(self.single_action_space, self.num_envs)

    def layers(self) -> Iterator["VecEnv"]:
        """Yield this env and each one under it, down to the backend."""
        yield self

    @cached_property
    def unwrapped(self) -> "VecEnv":
        return list(self.layers())[-1]

    @property
    def model(self) -> Env:
        """The pure `Env` underneath, for planning."""
        return self._ask_backend("model", _PURE)

    def env_state(self, state: State) -> PyTree:
        """Return the batched state of `model`."""
        return self._ask_backend("env_state", _PURE)(state)

    def render(self, state: State, lanes: Sequence[int] | None = None) -> np.ndarray:
        """Return a `uint8[n, H, W, 3]` picture of the given lanes, or of all."""
        return self._ask_backend("render", "a backend that draws")(state, lanes)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each host env, outside `jit`."""
        return self._ask_backend("call", _HOST)(name, *args, **kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Read an attribute of each host env, outside `jit`."""
        return self._ask_backend("get_attr", _HOST)(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each host env, to one value or from a list with one a lane."""
        self._ask_backend("set_attr", _HOST)(name, values)

    def run(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call compiled code that uses this env, and raise a host env's error as itself."""
        return fn(*args) if self.unwrapped is self else self.unwrapped.run(fn, *args)

    def frozen(self) -> Self:
        """Return this stack, over the same states, updating no normalizer and writing no log."""
        return self

    def placed(self, placement: Placement) -> Self:
        """Return this stack with its lanes somewhere else. `jv.shard` is the way to call this."""
        twin = copy.copy(self)
        twin.placement = placement
        return twin

    def require_lane_control(self, user: str) -> None:
        """Refuse `user`, which ends, repeats or restarts single lanes, if the backend cannot."""
        if not self.controls_lanes:
            raise TypeError(
                f"{user} needs control of single lanes, which a ready vector env does not give. "
                "Pass from_gym an id or a factory instead."
            )

    def bounds_move(self, side: Side, fields: Mapping[str, PyTree]) -> bool:
        """Say whether the true bounds can differ from the space's, given these per-lane fields."""
        return False

    def check_fields(self, fields: Mapping[str, PyTree]) -> None:
        """Refuse per-lane fields that would move bounds which a wrapper has read."""

    def close(self) -> None:
        """Release the host envs and their workers, if there are any."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Autoreset.

    def _step(self, state: State, action: PyTree) -> tuple[State, TimeStep]:
        self._check_state(state)
        active = self._flags(True) if state.idle is None else ~state.idle
        inner, ts = self.advance(state.inner, action, active)
        ts = self._settle(ts, active)
        state = state.replace(inner=self._same_kind(self.finish(inner, ts.done), state.inner))

        if self.autoreset == "disabled":
            obs, info = state.shown
            obs, shared = select(active, ts.obs, obs), select_shared(active, ts.info, info)
            ts = ts.replace(obs=obs, final_obs=obs, info=overlay(ts.info, shared))
            info = overlay(info, shared)
            state = state.replace(idle=state.idle | ts.done, shown=(obs, info))
            return state, ts.replace(first=self._flags(False), reset_info=info)

        mask = ts.done if self.autoreset == "same_step" else state.idle
        state, obs, info = self.placement.update_if_any(self._reopen, mask, (state, ts.obs, None))
        ts = ts.replace(obs=obs, first=mask, reset_info=info)
        if self.autoreset == "next_step":
            return state.replace(idle=ts.done), ts.replace(final_obs=ts.obs)
        return state, ts

    def _reopen(self, mask: jax.Array, old: tuple[State, PyTree, None]) -> Opened:
        state, last_obs, _ = old
        state, obs, info = self._restart(state, mask, Request(state.streams, auto=True))
        return state, select(mask, obs, last_obs), info

    def _settle(self, ts: TimeStep, active: jax.Array) -> TimeStep:
        """Turn what the hooks returned into a step in which idle lanes did nothing."""
        obs = self._as_observation(ts.obs)
        for name in ("reward", "terminated", "truncated"):
            if (shape := jnp.shape(getattr(ts, name))) != (self.num_envs,):
                raise ValueError(f"{self!r} gave {name} the shape {shape}, not ({self.num_envs},).")
        reward = jnp.where(active, jnp.asarray(ts.reward, jnp.result_type(float)), 0)
        terminated, truncated = (
            jnp.asarray(f, bool) & active for f in (ts.terminated, ts.truncated)
        )
        info = self._as_info(ts.info) | dict.fromkeys(self.done_keys, terminated | truncated)
        return TimeStep(obs, reward, terminated, truncated, info, final_obs=obs, valid=active)

    def _restart(self, state: State, mask: jax.Array, request: Request) -> tuple[State, Any, Info]:
        inner, obs, info = self.restart(state.inner, mask, request)
        inner = strong(inner) if request.every_lane else self._same_kind(inner, state.inner)
        obs, info = self._as_observation(obs), self._as_info(info)
        streams = select(mask, request.streams, state.streams).moved(seeds.EPISODE_STRIDE, mask)
        state = state.replace(inner=inner, streams=streams)
        if state.idle is not None:
            state = state.replace(idle=state.idle & ~mask)
        if state.shown is not None:
            last_obs, last_info = state.shown
            shown = select(mask, obs, last_obs), select_shared(mask, info, last_info)
            state = state.replace(shown=shown)
        return state, obs, info

    def _reset(self, lent: State | None, **asked: Any) -> tuple[State, TimeStep]:
        if lent is not None:
            self._check_lender(lent)
        request = self._request(lent, every_lane=True, **asked)
        if lent is None:
            state, obs, info = self._start(request)
        else:
            state, _, _ = self._start(request.replace(draft=True))
            inner = lending.Loan(self.num_envs, lent.num_envs).merge(state.inner, lent.inner)
            state = state.replace(inner=inner, shown=None)
            state, obs, info = self._restart(state, self._flags(True), request)
        if self.autoreset == "disabled":
            state = state.replace(shown=(obs, info))
        action = spaces.shapes(self.single_action_space, self.num_envs)
        _, ts = jax.eval_shape(self._compiled["_step"], state, action)
        ts = self._opened(zeros_like(ts), self._flags(True), obs, info)
        jax.eval_shape(lambda: ts.obs_info)  # This refuses infos whose shapes disagree.
        if self.autoreset == "disabled":
            # A step's infos may have wider dtypes than the reset's.
            state = state.replace(shown=(obs, ts.reset_info))
        opened = state, ts
        self.placement.check_room("This batch", opened)
        # Devices that all start from one seed are surely about to act differently.
        return varying.alike(opened, varying.axes_of(opened) or varying.manual_axes())

    def _start(self, request: Request) -> tuple[State, PyTree, Info]:
        for layer in reversed(list(self.layers())):
            layer._check_hooks(request)
        inner, obs, info = self.start(request)
        state = State(
            strong(inner),
            request.streams.moved(seeds.EPISODE_STRIDE),
            idle=None if self.autoreset == "same_step" else self._flags(False),
            shown=None,
            made_by=self._signature(),
        )
        return state, self._as_observation(obs), self._as_info(info)

    def _reset_where(
        self, state: State, ts: TimeStep, mask: jax.Array, **asked: Any
    ) -> tuple[State, TimeStep]:
        self._check_state(state)
        state, obs, info = self._restart(state, mask, self._request(state, **asked))
        return state, self._opened(ts, mask, obs, info)

    def _opened(self, ts: TimeStep, mask: jax.Array, obs: PyTree, info: Info) -> TimeStep:
        """Show the masked lanes as just reset."""
        info = jax.tree.map(lambda x, like: x.astype(like.dtype), info, ts.reset_info)
        fresh = zeros_like(ts).replace(obs=obs, final_obs=obs, first=mask, reset_info=info)
        return select(mask, fresh, ts)

    # Plumbing and checks.

    def _open(
        self, method: str, args: tuple[Any, ...], seed: Seed, options: Any, fields: Any
    ) -> tuple[State, TimeStep]:
        self.unwrapped._check_usable()
        parsed = seeds.parse(seed, self.num_envs)
        accepted = self.unwrapped._accept(parsed, options, fields)
        if accepted:
            self.check_fields(fields)
        # Options are any Python objects, so they cannot be arguments of a compiled function.
        plain = self.placement.entry(partial(getattr(self, method), options=options))
        fn = self._compiled[method] if options is None else plain
        return self.run(partial(fn, seed=parsed, fields=accepted), *args)

    def _request(self, state: State | None, *, seed: Seeds | None, **asked: Any) -> Request:
        if seed is not None:
            streams = seed.streams(self.num_envs)
        elif state is None or state.num_envs != self.num_envs:
            streams = self.unwrapped._unseeded_streams()
        else:
            streams = state.streams
        return Request(streams, seed, **asked)

    def _sample_action(self, key: jax.Array) -> PyTree:
        if self.unwrapped._is_traced and self.bounds_move("action", {}):
            raise ValueError(
                "sample_action would draw from the default bounds, but a traced field of this env "
                "changes them. Draw the actions from that field yourself."
            )
        draw = jax.vmap(partial(spaces.sample, self.single_action_space))
        return self.placement.lanewise(draw)(seeds.lane_keys(key, self.num_envs))

    @cached_property
    def _compiled(self) -> dict[str, Any]:
        entry, waits = self.placement.entry, self.unwrapped.run_waits
        return {
            "_reset": jax.jit(entry(self._reset)),
            "_reset_where": jax.jit(entry(self._reset_where)),
            "_step": jax.jit(entry(self._step, tune=True)),
            "eager_step": jax.jit(self.placement.eager_entry(self._step, waited_for=waits)),
            "_sample_action": jax.jit(entry(self._sample_action, tune=True)),
        }

    @cached_property
    def compiled_loops(self) -> dict[Any, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        caches = ("_compiled", "compiled_loops", "_frozen_copy", "unwrapped")
        return {name: value for name, value in vars(self).items() if name not in caches}

    def _check_usable(self) -> None:
        """Refuse a call at its start, where JAX itself might hang."""

    def _accept(self, seed: Seeds | None, options: Any, fields: Any) -> Any:
        """Refuse what this backend cannot take, and return `fields` as arrays."""
        return fields

    def _unseeded_streams(self) -> Streams:
        raise ValueError(
            "reset() needs a seed, as in reset(0), or a state= with as many lanes, whose streams "
            "it continues."
        )

    def _check_hooks(self, request: Request) -> None:
        pass

    def _ask_backend(self, name: str, needs: str) -> Any:
        if self.unwrapped is self:
            raise TypeError(f"`{name}` needs {needs}, and this is {self!r}.")
        return getattr(self.unwrapped, name)

    def _flags(self, value: bool) -> jax.Array:
        return jnp.full(self.num_envs, value)

    def _settings(self) -> str:
        return f"num_envs={self.num_envs}, autoreset={self.autoreset!r}{self.placement.label}"

    def _stack(self) -> str:
        return " over ".join(type(layer).__name__ for layer in self.layers())

    def _signature(self) -> str:
        return f"{self._stack()}, {self.num_envs} lanes, {self.autoreset}"

    def _check_lender(self, state: State) -> None:
        check_one_run(state)
        if (stack := state.made_by.partition(",")[0]) != self._stack():
            raise lending.refusal(f"its stack is {stack}, and this one is {self._stack()}")

    def _check_state(self, state: State) -> None:
        check_one_run(state)
        if state.made_by != self._signature():
            raise ValueError(
                f"This state belongs to another env ({state.made_by}), not to this one "
                f"({self._signature()}). Get one from this env's reset(), which keeps the other's "
                "statistics if it is given as state=."
            )

    def _same_kind(self, new: PyTree, old: PyTree) -> PyTree:
        return conform(new, old, f"The state of {self!r}")

    def _as_observation(self, obs: PyTree) -> PyTree:
        name = f"{type(self).__name__}'s observation"
        return spaces.as_observation(self.single_observation_space, obs, name, self.num_envs)

    def _as_info(self, info: Info) -> Info:
        info = strong(dict(info))
        if any(leaf.shape[:1] != (self.num_envs,) for leaf in jax.tree.leaves(info)):
            raise ValueError(f"{self!r} gave an info without a lane axis: {describe(info)}.")
        return info


class Wrapper(VecEnv):
    """Changes a `VecEnv` by overriding hooks. Those not overridden pass through to `self.env`."""

    # True in the copy that `frozen()` makes: such a wrapper learns nothing and writes nothing.
    is_frozen = False

    def __init__(self, env: VecEnv) -> None:
        check_vec_env(type(self).__name__, env)
        spaces_of_env = env.single_observation_space, env.single_action_space
        super().__init__(env.num_envs, env.autoreset, *spaces_of_env)
        self.env, self.placement = env, env.placement
        self.done_keys = env.done_keys
        self.max_episode_steps = env.max_episode_steps
        self.controls_lanes, self.takes_seeds = env.controls_lanes, env.takes_seeds

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hooks.check_overrides(cls)

    def start(self, request: Request) -> Opened:
        return self.env.start(request)

    def advance(self, state: Any, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        return self.env.advance(state, action, active)

    def finish(self, state: Any, done: jax.Array) -> Any:
        return self.env.finish(state, done)

    def restart(self, state: Any, mask: jax.Array, request: Request) -> Opened:
        return self.env.restart(state, mask, request)

    def layers(self) -> Iterator[VecEnv]:
        yield self
        yield from self.env.layers()

    def frozen(self) -> Self:
        return self._frozen_copy

    def placed(self, placement: Placement) -> Self:
        twin = super().placed(placement)
        twin.env = self.env.placed(placement)
        return twin

    def bounds_move(self, side: Side, fields: Mapping[str, PyTree]) -> bool:
        return self.env.bounds_move(side, fields)

    def check_fields(self, fields: Mapping[str, PyTree]) -> None:
        self.env.check_fields(fields)

    def close(self) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env!r})"

    @cached_property
    def _frozen_copy(self) -> Self:
        twin = copy.copy(self)
        twin.env, twin.is_frozen = self.env.frozen(), True
        return twin

    def _check_hooks(self, request: Request) -> None:
        hooks.check_complete(self, Wrapper, request)


def as_autoreset(mode: Any) -> Autoreset:
    name = mode.name.lower() if isinstance(mode, AutoresetMode) else mode
    check_choice("autoreset", name, get_args(Autoreset))
    return cast(Autoreset, name)


def check_argument(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"Expected the `{name}` of `state, ts = env.reset(seed)`, got {type(value).__name__}."
        )


def check_one_run(state: State) -> None:
    check_argument("state", state, State)
    if state.batch_shape:
        raise ValueError(
            f"This state has leading axes {state.batch_shape}, as from vmap. Make this call under "
            "vmap too, or pick one run with `jax.tree.map(lambda x: x[0], state)`."
        )


def check_vec_env(user: str, env: Any) -> VecEnv:
    if not isinstance(env, VecEnv):
        raise TypeError(
            f"{user} takes a VecEnv, got {type(env).__name__}. Make one with "
            "jv.make(id), jv.vectorize(env, num_envs) or jv.from_gym(id)."
        )
    env.unwrapped._check_usable()
    return env
