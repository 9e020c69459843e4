"""The one stateful driver of a `VecEnv`. Each export is a thin face on it."""

import copy
import numbers
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.arguments import check_count, check_lanes, check_mask, one_a_lane
from jaxvec.bridge import HostEnv, check_callable_name
from jaxvec.core import Info, State, TimeStep, VecEnv, check_vec_env
from jaxvec.errors import ClosedError
from jaxvec.host.runner import Infos
from jaxvec.interop.arrays import Kind, NumpyArrays, action_reader, choose
from jaxvec.interop.call_order import ResetNeededError
from jaxvec.interop.infos import NOTHING, Report, add_rows, renamed, set_apart
from jaxvec.interop.lanes import HostLanes, PureLanes
from jaxvec.interop.program import Layout, Packed, Program, Results
from jaxvec.pytrees import PyTree, replace_nodes
from jaxvec.seeds import HOST_SEEDS
from jaxvec.sharding import Spread
from jaxvec.vector import PureEnv, PureState
from jaxvec.wrappers.monitor import Monitor

SEEDS = 2**32

# A named tuple's own constructor is Python code.
_new = tuple.__new__

# Exports of one pure env share their compiled code. A host env must not be kept alive for that.
_shared_program = lru_cache(32)(Program)


class Outcome(NamedTuple):
    """What a step or a reset gave. The first four are of the caller's kind, and its to keep."""

    obs: PyTree
    reward: Any
    terminated: Any
    truncated: Any
    # The flags again, in NumPy, and `final_obs`.
    results: Results
    stepped: Report
    opened: Report


class Driver:
    """Holds the state of `env`, and steps it with NumPy, JAX or torch arrays.

    `classic` is for the four-value interfaces. Their episodes always restart within the step,
    their tensors are floats, and their `episode["t"]` is the time since the env was made.
    `own_names` are the infos that the export writes.
    """

    def __init__(
        self,
        user: str,
        env: VecEnv,
        arrays: Kind = "numpy",
        device: Any = None,
        *,
        classic: bool = False,
        own_names: Iterable[str] = (),
    ) -> None:
        self.env, self.num_envs = check_vec_env(user, env), env.num_envs
        if classic and env.autoreset != "same_step":
            env.require_lane_control(f"{user}, over an env that is not in same-step mode,")
        self.same_step = classic or env.autoreset == "same_step"
        self.arrays = choose(arrays, device, classic)
        self.observation_space = _unshared(env.single_observation_space)
        self.action_space = _unshared(env.single_action_space)
        self.host = env.unwrapped if isinstance(env.unwrapped, HostEnv) else None
        self.lanes = HostLanes(self.host) if self.host else PureLanes(env)
        self.is_monitored = any(isinstance(layer, Monitor) for layer in env.layers())
        self.closed = False
        self._own_names = frozenset(own_names)

        self._classic, self._columns = classic, classic and arrays == "torch"
        self.read_action = action_reader(self.action_space, self.num_envs, self._columns)
        self._program: Any = None
        # The packed arrays that the last compiled call returned, what it handed over, and views.
        self._last: Any = None
        # Whether results are read as the caller wants them, and whether they are also just four
        # arrays: obs, reward and the two flags.
        self._is_numpy = self.is_bare = False
        # The turn at which a host env was left.
        self._turn: Any = None
        self._began = np.full(self.num_envs, time.perf_counter())

    @property
    def state(self) -> State:
        self.check_started("state", open_only=False)
        return self._program.state(self._last[0])

    def reset(self, seed: Any = None, options: Any = None, mask: Any = None) -> Outcome:
        """Reset the masked lanes, or all. Lane i gets `seed + i`, or `seed[i]` from a list."""
        self.check_open()
        seed, options = self.lane_seeds(seed), options or None
        if mask is not None:
            mask = self._read_mask(mask)
        outcome = self._outcome(*self._run(self._reset, seed, options, mask))
        if not self._classic:
            self._began[slice(None) if mask is None else mask] = time.perf_counter()
        return outcome

    def step(self, action: PyTree) -> Outcome:
        """Step with what `read_action` returned."""
        if self.closed or self._last is None:
            self.check_started("step")
        return self._outcome(*self._run(self._step, action))

    def step_bare(self, action: PyTree) -> Iterable[Any]:
        """Step, and yield the leaves of the `Results`. With `is_bare`, they are all there is."""
        program, (packed, _, views) = self._program, self._last
        if not program.holds_action:
            packed, handed = program.step(packed, jax.tree.map(_own, action))
        else:
            if type(action) is np.ndarray:
                views.inputs[0][...] = action
            else:
                for view, leaf in zip(views.inputs, jax.tree.leaves(action), strict=True):
                    view[...] = leaf
            packed, handed = program.step(packed)
        views = program.find_views(packed)
        self._last = packed, handed, views
        return views.read(packed)

    def final_observations(self, outcome: Outcome, lanes: np.ndarray) -> list[PyTree]:
        return self.arrays.split(self.observation_space, outcome.results.final_obs, lanes)

    def lane_infos(self, report: Report) -> list[Info]:
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        add_rows(infos, report)
        return infos

    def lane_seeds(self, seed: Any) -> Any:
        """Turn an int into a list with one seed a lane."""
        if isinstance(seed, numbers.Integral):
            first = check_count("A seed", seed, 0, SEEDS - 1)
            return [(first + lane) % SEEDS for lane in range(self.num_envs)]
        if not isinstance(seed, list | tuple | range):
            return seed
        if len(seed) != self.num_envs:
            raise ValueError(
                f"A list of seeds needs one entry a lane: {self.num_envs}, not {len(seed)}."
            )
        return None if all(entry is None for entry in seed) else list(seed)

    def render(self, lanes: Sequence[int] | None = None) -> np.ndarray:
        self.check_started("render")
        return self.env.render(self.state, lanes)

    def call(self, name: str, args: Any, kwargs: Any, lanes: Any = None) -> list[Any]:
        self.check_open()
        check_callable_name(name)
        if name == "render" and not self.host:
            return list(self.render(lanes))
        return self.lanes.call(name, args, kwargs, check_lanes(lanes, self.num_envs))

    def get_attr(self, name: str, lanes: Any = None) -> list[Any]:
        self.check_open()
        return self.lanes.get(name, check_lanes(lanes, self.num_envs))

    def set_attr(self, name: str, values: Any, lanes: Any = None) -> None:
        """Set one value, or from a list one a lane. A pure env's field changes from now on."""
        self.check_open()
        lanes = check_lanes(lanes, self.num_envs)
        values = one_a_lane(values, len(lanes))
        self.lanes.set(name, dict(zip(lanes, values, strict=True)))
        if not self.host and self._last is not None:
            fields = jax.tree.map(jnp.asarray, self._fields())
            state = replace_nodes(self.state, PureState, lambda own: own.replace(fields=fields))
            self._keep(state, self._showing())

    def close(self) -> None:
        self.closed, self.is_bare = True, False
        self.env.close()

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("This env is closed. Make a new one.")

    def check_started(self, user: str, open_only: bool = True) -> None:
        if open_only:
            self.check_open()
        if self._last is None:
            raise ResetNeededError(f"Call reset() before `{user}`: there is no episode yet.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"read_action": None, "_last": self._last and self._last[:2]}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.read_action = action_reader(self.action_space, self.num_envs, self._columns)
        if self._last:
            self._hold(*self._last)

    def _step(self, action: PyTree) -> Results:
        return self._program.as_results(self.step_bare(action))

    def _hold(self, packed: Packed, handed: Any) -> Results:
        views = self._program.find_views(packed)
        self._last = packed, handed, views
        return self._program.as_results(views.read(packed))

    def _reset(self, seed: Any, options: Any, mask: np.ndarray | None) -> Results:
        env = self.env
        unseeded = np.array([x is None for x in seed] if isinstance(seed, list) else [])
        if unseeded.any():
            seed = [secrets.randbelow(HOST_SEEDS) if entry is None else entry for entry in seed]
        # A bare pure env has no statistics to keep, so its first compiled reset serves again.
        is_afresh = mask is None and seed is not None and not unseeded.any()
        if self._last is None or (is_afresh and isinstance(env, PureEnv)):
            if mask is not None:
                raise ResetNeededError("Call reset() for all lanes before one with a reset_mask.")
            if seed is None and not self.host:
                seed = self.lane_seeds(secrets.randbelow(SEEDS))
            return self._keep(*env.reset(seed, options=options, fields=self._fields() or None))

        if mask is not None and seed is None and options is None and self._is_current():
            return self._hold(*self._program.restart(self._last[0], mask, self._last[1]))
        state = self.host.renewed(self.state, self._turn) if self.host else self.state
        if mask is None and not unseeded.any():
            return self._keep(*env.reset(seed, state=state, options=options))
        ts, mask = self._showing(), np.ones(self.num_envs, bool) if mask is None else mask
        if unseeded.any():
            state, ts = env.reset_where(state, ts, mask & unseeded, options=options)
            mask = mask & ~unseeded
        return self._keep(*env.reset_where(state, ts, mask, seed, options=options))

    def _keep(self, state: State, ts: TimeStep) -> Results:
        leaves, structure = jax.tree.flatten((state, ts))
        devices = {d for leaf in leaves if isinstance(leaf, jax.Array) for d in leaf.devices()}
        is_sharded = len(devices) > 1 or isinstance(self.env.placement, Spread)
        platform = None if is_sharded else devices.pop().platform
        hands_over = self.arrays.takes_jax(platform, ts.obs)
        # A partial reset shows the other lanes' observations again, which the caller may have
        # written over. The classic interfaces have no such reset.
        keeps_obs = not hands_over or not (self.arrays.immutable or self._classic)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        layout = Layout(structure, shapes, platform, self.same_step, hands_over, keeps_obs)
        if self._program is None or self._program.layout != layout:
            self._program = (Program if self.host else _shared_program)(self.env, layout)
        self._is_numpy = type(self.arrays) is NumpyArrays and self._program.is_all_packed
        has_more = self.host or self.same_step or ts.info or ts.reset_info
        self.is_bare = self._is_numpy and isinstance(ts.obs, jax.Array) and not has_more
        return self._hold(*self._program.pack(state, ts))

    def _run(self, change: Callable[..., Results], *args: Any) -> tuple[Results, Infos | None]:
        """Step or reset, and collect a host env's whole infos meanwhile."""
        if not self.host:
            return change(*args), None
        link = self.host.link
        whole = link.infos = ({}, {})
        found: list[Results] = []
        try:
            # `run` would look through what is returned for arrays to wait for, and there are none.
            self.env.run(lambda: found.append(change(*args)))
        finally:
            link.infos = None
        self._turn = link.turn.copy()
        return found[0], whole

    def _outcome(self, results: Results, whole: Infos | None) -> Outcome:
        obs, *scalars = self._last[1] or results[:4]
        if not self._is_numpy:
            obs = self.arrays.batch(self.observation_space, obs)
            scalars = [self.arrays.convert(array) for array in scalars]
        reports = self._reports(results, whole) if results.infos or whole else (NOTHING, NOTHING)
        return _new(Outcome, (obs, *scalars, results, *reports))

    def _reports(self, results: Results, whole: Any) -> tuple[Report, Report]:
        if not results.infos:
            stepped, opened = (self._without_clashes(side, ()) for side in whole)
            return Report({}, None, stepped), Report({}, None, opened)
        infos = results.infos
        if not self._program.is_all_packed:
            infos = jax.tree.map(np.asarray, infos)
        info, valid, reset_info, first = infos
        if self.is_monitored and "episode" in info and 1 in info["_episode"].tobytes():
            now = time.perf_counter()
            info["episode"]["t"] = now - self._began
            if not self._classic:
                self._began[info["_episode"] & valid] = now
        if not self.host:
            info, reset_info = (renamed(side, self._own_names) for side in (info, reset_info))
            return Report(info, valid, {}), Report(reset_info, first, {})
        buffers = self.host.link.buffers
        written = (info.keys() | reset_info.keys()) - buffers.stepped.info.keys()
        whole = [self._without_clashes(side, written) for side in whole]
        return (
            Report(_unless_crossed(info, valid, buffers.stepped.info), valid, whole[0]),
            Report(_unless_crossed(reset_info, first, buffers.opened.info), first, whole[1]),
        )

    def _without_clashes(self, infos: dict[int, Info], written: Iterable[str]) -> dict[int, Info]:
        return set_apart(infos, self._own_names.union(written))

    def _is_current(self) -> bool:
        """Say whether the state is still good: a failed step leaves a host env's stale."""
        return not self.host or np.array_equal(self.host.link.turn, self._turn)

    def _showing(self) -> TimeStep:
        packed, handed, _ = self._last
        obs = self._hold(packed, handed).obs if self._program.layout.keeps_obs else handed[0]
        return self._program.showing(jax.tree.map(jnp.asarray, obs))

    def _fields(self) -> dict[str, PyTree]:
        return self.lanes.fields if isinstance(self.lanes, PureLanes) else {}

    def _read_mask(self, mask: Any) -> np.ndarray:
        mask = np.array(mask.numpy(force=True) if hasattr(mask, "detach") else mask)
        check_mask("reset_mask", mask, self.num_envs)
        self.env.require_lane_control("reset_mask")
        return mask


def _unshared(space: Space) -> Any:
    """Copy a space, so that seeding it moves no other env's samples."""
    space = copy.deepcopy(space)
    space.seed()
    return space


def _own(action: Any) -> Any:
    """Copy a NumPy action: JAX may keep using the memory that it is given."""
    if isinstance(action, np.ndarray):
        return action.astype(jax.dtypes.canonicalize_dtype(action.dtype))
    return action


def _unless_crossed(info: Info, lanes: np.ndarray, crossed: Info) -> Info:
    """Leave out the `info_keys` that no wrapper changed: the whole infos have them unrounded."""

    def is_unchanged(name: str) -> bool:
        ours, theirs = jax.tree.leaves(info[name]), jax.tree.leaves(crossed[name])
        return len(ours) == len(theirs) and all(
            a[lanes].tobytes() == b[lanes].tobytes() for a, b in zip(ours, theirs, strict=True)
        )

    same = {name for name in crossed if f"_{name}" in crossed and name in info}
    same = {key for name in filter(is_unchanged, same) for key in (name, f"_{name}")}
    return {name: value for name, value in info.items() if name not in same}
