"""The host backend: ordinary Python envs behind callbacks."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from jaxvec.compiler import in_order, is_eager
from jaxvec.core import Autoreset, Backend, Request, ResetResult, State, TimeStep, VecEnv, spaces
from jaxvec.core.backend import describe_batch
from jaxvec.core.lending import Loan
from jaxvec.core.placement import Placement
from jaxvec.core.seeds import HOST_SEEDS, Seeds, Streams
from jaxvec.errors import ClosedError
from jaxvec.support.arguments import as_names, check_lanes, check_shown, one_a_lane
from jaxvec.support.layout import check_supported, leaves, map_space, not_an_array, widest
from jaxvec.support.pytrees import (
    Struct,
    find_all,
    is_tracing,
    replace_in_order,
    replace_nodes,
    select,
    static,
)
from jaxvec.workers import gym_api
from jaxvec.workers.buffers import Plan
from jaxvec.workers.group import Group
from jaxvec.workers.link import Link
from jaxvec.workers.own_thread import OwnThread
from jaxvec.workers.runner import Infos, LaneSpaces, Runner
from jaxvec.workers.shares import Shares

InfoKeys = str | Iterable[str] | Mapping[str, Space]
# From the envs and what they declare, finds the spaces of the reward and of the infos that cross.
Survey = Callable[[Runner, LaneSpaces], tuple[Space, Mapping[str, Space]]]

_NO_VMAP = (
    "A host env has one real state, so vmap cannot batch its state, action or seed. "
    "Raise num_envs instead."
)


class Turn(Struct):
    """A host env's state."""

    # The number of the call that the host expects next, once for each lane.
    number: jax.Array
    # A step brings back the start of each episode that it began, so autoreset needs no call. These
    # are the lanes that have one waiting, and the arrays of its observation and info, unless
    # those are large.
    waiting: jax.Array
    starts: list[jax.Array]
    # In next-step mode, the lanes whose episode ended at the last step.
    due: jax.Array | None
    # A draft's state stands for no real one, so hooks that are given it do not reach the host.
    is_draft: bool = static(False)
    # Within `send`, a step only begins, and its results are blank.
    is_sending: bool = static(False)

    def borrow(self, lent: "Turn", loan: Loan) -> "Turn":
        return self.replace(number=loan.merge(self.number, lent.number), is_draft=False)


class HostEnv(Backend, VecEnv):
    """Reaches the real envs through a `Link`."""

    # False where `visit` cannot get at the single envs.
    has_lane_objects = True
    run_waits = True

    def __init__(
        self,
        name: str,
        open_lanes: Callable[[range], Runner],
        num_envs: int,
        survey: Survey,
        autoreset: Autoreset,
    ) -> None:
        x64 = jnp.result_type(float) == np.float64

        def open_link(lanes: range) -> Link:
            runner = open_lanes(lanes)
            try:
                shared = _shared_spaces(runner)
                contents = *shared[:2], *survey(runner, shared)
                return Link(runner, Plan(len(lanes), *contents, x64, same_step, is_far))
            except BaseException:
                runner.close()
                raise

        same_step, is_far = autoreset == "same_step", jax.default_backend() != "cpu"
        self._shares = Shares(open_link, self._likely_lanes(num_envs))
        link = self._shares.peek()
        plan = link.plan
        super().__init__(
            num_envs, autoreset, plan.observation_space, plan.action_space, plan.reward_space
        )
        self._name = name
        self.controls_lanes = link.runner.controls_lanes
        self.max_episode_steps = link.runner.time_limit()
        self._made_in_jit = is_tracing()

    @cached_property
    def link(self) -> Link:
        return self._shares.take(self.placement.own_lanes(self.num_envs))

    def placed(self, placement: Placement) -> Self:
        twin = super().placed(placement)
        twin.link = self._shares.take(placement.own_lanes(self.num_envs))
        return twin

    def start(self, request: Request) -> ResetResult:
        if request.draft:
            _, *starts = self._blank(self.link.reset_results)
            return self._blank_state().replace(is_draft=True), *self._outcome(starts)
        return self.restart(None, jnp.ones(self.num_envs, bool), request)

    def advance(self, state: Turn, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        action = spaces.as_action(self.single_action_space, action, self.num_envs)
        parts, like = leaves(self.single_action_space, action), self.link.step_results
        if state.is_draft:
            results = self._blank(like)
        elif state.is_sending:
            results = self._cross(Link.send, like[:1], state.number, active, state.waiting, *parts)
            results += self._blank(like[1:])
        else:
            flags = active, state.waiting, *([] if state.due is None else [state.due])
            method = Link.step if state.due is None else Link.step_and_renew
            results = self._cross(method, like, state.number, *flags, *parts, is_hot=True)
        turn, waiting, terminated, truncated, *arrays = results
        rest = iter(arrays)
        reward = map_space(lambda *_: next(rest), self.single_reward_space)
        obs, info = self._outcome(rest)
        state = state.replace(number=turn, waiting=waiting, starts=list(rest))
        return state, TimeStep(obs, reward, terminated, truncated, info)

    def begin_step(self, state: State, advance: Callable[[State], Any]) -> State:
        sent = advance(replace_nodes(state, Turn, lambda turn: turn.replace(is_sending=True)))
        number = find_all(sent, Turn)[0].number
        return replace_nodes(state, Turn, lambda turn: turn.replace(number=number))

    def before_recv(self, state: State) -> State:
        return replace_nodes(state, Turn, lambda turn: turn.replace(number=in_order(turn.number)))

    def finish(self, state: Turn, done: jax.Array) -> Turn:
        return state if state.due is None else state.replace(due=done)

    def restart(self, state: Any, mask: jax.Array, request: Request) -> ResetResult:
        if state and state.is_draft:
            return self.start(request.replace(draft=True))
        if request.auto:
            asked = mask & ~state.waiting if state.starts else mask
            rows, like = (state.number, asked, state.waiting), self.link.reset_results
            turn, *arrays = self._cross(Link.autoreset, like, *rows, gated=True)
            arrays = select(asked, arrays, state.starts) if state.starts else arrays
        else:
            if not request.every_lane:
                self.require_lane_control("reset_where")
            turn, *arrays = self._cross_reset(state and state.number, mask, request)
        state = state or self._blank_state()
        waiting, due = jax.tree.map(lambda flags: flags & ~mask, (state.waiting, state.due))
        return state.replace(number=turn, waiting=waiting, due=due), *self._outcome(arrays)

    def render(self, state: State, lanes: Sequence[int] | None = None) -> np.ndarray:
        return self.pictures(lanes)

    def pictures(self, lanes: Sequence[int] | None) -> np.ndarray:
        drawn = self.visit(gym_api.picture, check_shown(lanes, self._own_count))
        if any(np.ndim(picture) != 3 for picture in drawn):
            raise ValueError('This env gave no picture. Make it with render_mode="rgb_array".')
        return np.stack(drawn)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(self.call_lanes(name, args, kwargs, None))

    def call_lanes(self, name: Any, args: Any, kwargs: Any, lanes: Any) -> list[Any]:
        check_callable_name(name)
        lanes = check_lanes(lanes, self._own_count)
        distinct = sorted(set(lanes))
        found = dict(zip(distinct, self._reach("call", name, args, kwargs, distinct), strict=True))
        return [found[lane] for lane in lanes]

    def visit(self, fn: Callable[[Any], Any], lanes: Any = None) -> list[Any]:
        """Return `fn(env)` for each lane's env, computed in the process that holds it."""
        return self.call_lanes(fn, (), {}, lanes)

    def describe(self, name: str) -> Any:
        """Return an attribute that all lanes share, such as `spec`, or None if there is none."""
        return self.visit(partial(gym_api.describe, name=name), [0])[0]

    @property
    def has_envs_here(self) -> bool:
        return isinstance(self.link.runner, OwnThread | Group)

    def lane_env(self, lane: int) -> Any:
        return self._group().envs[lane]

    def replace_lane_env(self, lane: int, env: Any) -> None:
        self._group().replace(lane, env)

    def renewed(self, state: State) -> State:
        """Make a state that a failed step has left stale good for a reset."""
        return replace_nodes(state, Turn, lambda x: x.replace(number=jnp.array(self.link.turn)))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self._reach("get_attr", name))

    def set_attr(self, name: str, values: Any) -> None:
        self._reach("set_attr", name, one_a_lane(values, self._own_count))

    def give_objects(self, rows: Sequence[Any]) -> None:
        """Set each lane's parts of the next action that cannot be arrays."""
        self._reach("give_objects", rows)

    def close(self) -> None:
        self._shares.shut()

    def __repr__(self) -> str:
        return f"HostEnv({self._name}, {describe_batch(self)})"

    @property
    def _own_count(self) -> int:
        return self.link.plan.num_envs

    def _group(self) -> Group:
        runner = self.link.runner
        if isinstance(runner, OwnThread):
            return runner.group
        if not isinstance(runner, Group):
            raise TypeError(
                "These envs are in worker processes or a ready vector env, out of reach. To keep "
                "them here, pass from_gym an id or a factory, and workers=0."
            )
        return runner

    def _blank(self, like: Sequence[np.ndarray]) -> list[jax.Array]:
        return [jnp.zeros((self.num_envs, *x.shape[1:]), spaces.dtype_of(x)) for x in like]

    def _blank_state(self) -> Turn:
        turn, *starts = self._blank(self.link.reset_results)
        starts, nobody = starts * self.link.carries_starts, jnp.zeros(self.num_envs, bool)
        return Turn(turn, nobody, starts, nobody if self.autoreset == "next_step" else None)

    def _outcome(self, arrays: Iterable[jax.Array]) -> tuple[Any, dict[str, Any]]:
        rest = iter(arrays)
        obs, info = map_space(lambda *_: next(rest), self.single_observation_space), {}
        for name, space in self.link.plan.info_spaces.items():
            info[name] = map_space(lambda *_: next(rest), space)
            info[f"_{name}"] = next(rest)
        return obs, info

    def _cross(
        self,
        method: Callable[..., Any],
        like: Any,
        *rows: Any,
        shared: Any = (),
        **settings: bool,
    ) -> list[Any]:
        """Run `method(link, *rows, *shared)` on the host. Only `rows` have a lane axis."""
        link = self.link
        if link.plan.x64 != (jnp.result_type(float) == np.float64):
            raise ValueError("jax_enable_x64 has changed since this env was made. Set it first.")
        # JAX's caches must not keep workers alive. But an env made inside `jit` has no other owner.
        find_link = partial(lambda x: x, link) if self._made_in_jit else weakref.ref(link)

        def serve(*args: np.ndarray) -> Any:
            if (link := find_link()) is None:
                raise ClosedError("This env has been garbage-collected. Keep a reference to it.")
            return link.serve(method, *args)

        like = [jax.ShapeDtypeStruct(x.shape, spaces.dtype_of(x)) for x in like]
        return self.placement.host_call(
            serve, like, rows, shared, why_not_vmap=_NO_VMAP, **settings
        )

    def _cross_reset(self, turn: Any, mask: jax.Array, request: Request) -> list[Any]:
        """Reset with the call's options, which are any Python objects, with JAX arrays in them."""
        shared: list[jax.Array] = []

        def set_aside(array: jax.Array) -> _Slot:
            shared.append(array)
            return _Slot(len(shared) - 1)

        rows, row_tree = jax.tree.flatten((turn, mask, _int_seeds(request)))
        # The callback outlives the trace, so it must not hold the traced arrays.
        options = replace_in_order(request.options, jax.Array, set_aside)
        row_count, every_lane = len(rows), request.every_lane

        def reset(link: Link, *arrays: np.ndarray) -> Any:
            rest = map(np.array, arrays)
            turn, mask, seeds = jax.tree.unflatten(row_tree, islice(rest, row_count))
            values = list(rest)
            filled = replace_in_order(options, _Slot, lambda slot: values[slot.index])
            return link.reset(turn, mask, seeds, filled, every_lane)

        return self._cross(reset, self.link.reset_results, *rows, shared=shared)

    def _likely_lanes(self, num_envs: int) -> range:
        """Return the lanes that `jv.shard` would give this process by default."""
        size, spare = divmod(num_envs, jax.process_count())
        first = jax.process_index() * size
        return range(num_envs) if spare else range(first, first + size)

    def _reach(self, method: str, *args: Any) -> Any:
        self.check_usable()
        if is_tracing():
            raise TypeError(
                f"{method} reaches the real envs at once, so use it outside jit and scan."
            )
        jax.effects_barrier()
        args = replace_in_order(args, jax.Array, np.array)
        return self.link.serve(Link.reach, method, args)

    def run(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Raise an eager call's error at once, and as itself."""
        return self._run(lambda: jax.block_until_ready(fn(*args)) if is_eager() else fn(*args))

    def run_keeping_infos(self, fn: Callable[..., Any], *args: Any) -> tuple[Any, Infos]:
        """Like `run`, for an `fn` that waits itself. Also return the envs' whole infos."""
        link = self.link
        infos = link.infos = ({}, {})
        try:
            return self._run(fn, *args), infos
        finally:
            link.infos = None

    def _run(self, fn: Callable[..., Any], *args: Any) -> Any:
        self.link.check_owner()
        self.link.failure = None
        try:
            return fn(*args)
        except (jax.errors.JaxRuntimeError, ValueError):
            if self.link.failure is None:
                raise
        raise self.link.failure

    def check_usable(self) -> None:
        self._shares.peek().check_owner()

    def check_compilable(self) -> None:
        for path, space in self._shares.peek().plan.opaque_parts:
            raise not_an_array(path, space)

    def accept_reset(self, seed: Seeds | None, options: Any, fields: Any) -> None:
        if fields is not None:
            raise TypeError("fields= is for pure envs. Give a host env its task with options=.")

    def unseeded_streams(self) -> Streams:
        (words,) = self._cross(Link.draw_keys, [np.zeros((self._own_count, 2), np.uint32)])
        return Streams(words[:, 0], words[:, 1])


@dataclass(frozen=True)
class _Slot:
    """Stands in a reset's options for one of the arrays that cross with them."""

    index: int


def check_callable_name(name: Any) -> None:
    if name in ("step", "reset", "close"):
        raise ValueError(f"call({name!r}) would bypass the wrappers. Use env.{name} instead.")


def _shared_spaces(runner: Runner) -> LaneSpaces:
    """Return the spaces of a batch whose lanes may differ in their observations' bounds."""
    lanes = runner.spaces()
    shared = lanes[0]
    check_supported(shared.observation, "observation_space")
    check_supported(shared.action, "action_space")
    for lane, own in enumerate(lanes):
        obs, reward = widest(shared.observation, own.observation), widest(shared.reward, own.reward)
        if obs is None or reward is None or own.action != shared.action:
            raise ValueError(
                "Every lane needs the same spaces, but for the bounds of an observation's Box. "
                f"Lane 0 has {lanes[0]} and lane {lane} has {own}."
            )
        shared = shared._replace(observation=obs, reward=reward)
    return shared


def _int_seeds(request: Request) -> jax.Array | None:
    if request.seed is None:
        return None
    if request.seed.ints is None:
        return request.streams.low % np.uint32(HOST_SEEDS)
    return jnp.asarray(request.seed.ints)


def as_info_spaces(info_keys: InfoKeys) -> dict[str, Space]:
    if not isinstance(info_keys, Mapping):
        info_keys = dict.fromkeys(as_names(info_keys), Box(-np.inf, np.inf, (), np.float32))
    for name in info_keys:
        if f"_{name}" in info_keys:
            raise ValueError(
                f"info['_{name}'] says which lanes reported {name!r}, so info_keys cannot have "
                "both. Rename one in a factory."
            )
    return {
        name: spaces.canonical(space, f"info_keys[{name!r}]") for name, space in info_keys.items()
    }
