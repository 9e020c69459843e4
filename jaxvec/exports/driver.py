"""Steps a `VecEnv` as a stateful object. Each export only gives this its library's interface."""

import numbers
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.backends.host import HostEnv, check_callable_name
from jaxvec.backends.pure import PureEnv, PureState
from jaxvec.compiler import IS_TUNED
from jaxvec.core import Info, State, VecEnv, check_vec_env
from jaxvec.core.compiled import compiled_for
from jaxvec.core.seeds import HOST_SEEDS
from jaxvec.exports.arrays import Kind, action_reader, choose
from jaxvec.exports.call_order import ExportClosedError, ResetNeededError
from jaxvec.exports.declared import bounds_restorer, for_caller, unrounded
from jaxvec.exports.direct import DirectStepper, can_step_directly
from jaxvec.exports.infos import NOTHING, Report, add_rows
from jaxvec.exports.lanes import AgentLanes, HostLanes, PureLanes
from jaxvec.exports.neighbours import check_not_forked
from jaxvec.exports.objects import Objects
from jaxvec.exports.reports import Reporter
from jaxvec.exports.stepper import Results, Stepper
from jaxvec.sharding import Spread
from jaxvec.support.arguments import check_count, check_lanes, check_mask, one_a_lane
from jaxvec.support.layout import is_one_number
from jaxvec.support.pytrees import PyTree, replace_nodes

SEEDS, _MAX_SEED = 2**32, 2**128


class Outcome(NamedTuple):
    """What a step or a reset gave. The first four are of the caller's kind, and its to keep."""

    obs: PyTree
    reward: Any
    terminated: Any
    truncated: Any
    # The flags again, as the stepper gave them, and `final_obs`.
    results: Results
    step_infos: Report
    reset_infos: Report


class Driver:
    """Takes and gives NumPy, JAX or torch arrays.

    `four_values` is for the interfaces whose step gives `obs, rewards, dones, infos`. Their
    episodes always restart within the step, their tensors are floats, and their `episode["t"]` is
    the time since the env was made. `own_names` are the infos that the export writes.
    """

    def __init__(
        self,
        user: str,
        env: VecEnv,
        arrays: Kind = "numpy",
        device: Any = None,
        *,
        four_values: bool = False,
        own_names: Iterable[str] = (),
    ) -> None:
        self.env, self.num_envs = check_vec_env(user, env), env.num_envs
        _check_one_reward(user, env)
        if four_values and env.autoreset != "same_step":
            env.backend.require_lane_control(f"{user}, over an env that is not in same-step mode,")
        self.same_step = four_values or env.autoreset == "same_step"
        self.arrays = choose(arrays, device, four_values)
        self.host = host = env.unwrapped if isinstance(env.unwrapped, HostEnv) else None
        self._objects = Objects(env, host) if host and host.link.plan.opaque_parts else None
        observed, acted = env.single_observation_space, env.single_action_space
        if host and arrays == "numpy":
            observed = unrounded(observed, host.link.plan.observation_space)
            acted = unrounded(acted, host.link.plan.action_space)
        self._observed, self._acted = observed, acted
        self._restore_bounds = bounds_restorer(observed)
        # A host env's factory may have seeded its spaces.
        self.observation_space = for_caller(observed, keeps_seed=bool(host))
        self.action_space = for_caller(acted, keeps_seed=bool(host))
        self._games = HostLanes(self.host) if self.host else PureLanes(env)
        self._lanes_a_game = env.lineup.lanes_a_game
        self.lanes = (
            self._games if self._lanes_a_game == 1 else AgentLanes(self._games, self._lanes_a_game)
        )
        self.reporter = Reporter(env, self.host, own_names, times_episodes=not four_values)
        self.closed = self._has_started = False
        # The stepper's `quick_step`, while there is nothing more to a step than that.
        self.quick_step: Callable[[PyTree], Any] | None = None

        self._is_lenient = four_values and arrays == "torch"
        self.read_action = self._action_reader()
        self._stepper = self._quickest_stepper(arrays, four_values)
        # The turn at which a host env was left.
        self._turn = b""

    @property
    def state(self) -> State:
        self.check_started("state", open_only=False)
        return self._stepper.state

    def reset(self, seed: Any = None, options: Any = None, mask: Any = None) -> Outcome:
        """Reset the masked lanes, or all. Lane i gets `seed + i`, or `seed[i]` from a list."""
        self.check_open()
        if not self.host:
            check_not_forked()
        seed, mask = self.lane_seeds(seed), None if mask is None else self._read_mask(mask)
        if isinstance(seed, list):
            seed, wide = _narrowed(seed)
            if self.host:
                self.host.link.wide_seeds = wide
        if not self._has_started and mask is not None and mask.all():
            mask = None
        outcome = self._run(self._reset, seed, options or None, mask)
        self._has_started = True
        self.quick_step = None if self.host else self._stepper.quick_step
        self.reporter.note_reset(mask)
        return outcome

    def step(self, action: PyTree) -> Outcome:
        """Step with what `read_action` returned."""
        if self.closed or not self._has_started:
            self.check_started("step")
        return self._run(self._stepper.step, action)

    def final_observations(self, outcome: Outcome, lanes: np.ndarray) -> list[PyTree]:
        obs = outcome.results.final_obs
        if self._restore_bounds:
            obs = self._restore_bounds(self.arrays.batch(self._observed, obs))
        rows = self.arrays.split(self._observed, obs, lanes)
        return list(map(self._objects.in_final, rows, lanes)) if self._objects else rows

    def lane_infos(self, report: Report) -> list[Info]:
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        add_rows(infos, report)
        return infos

    def lane_seeds(self, seed: Any) -> Any:
        """Turn an int into a list with one seed a lane."""
        if isinstance(seed, numbers.Integral):
            first = check_count("A seed", seed, 0, _MAX_SEED)
            return list(range(first, first + self.num_envs))
        if not isinstance(seed, list | tuple | range):
            return seed
        if len(seed) != self.num_envs:
            raise ValueError(
                f"A list of seeds needs one entry a lane: {self.num_envs}, not {len(seed)}."
            )
        return None if all(entry is None for entry in seed) else list(seed)

    def render(self, lanes: Sequence[int] | None = None) -> np.ndarray:
        self.check_open()
        games = [lane // self._lanes_a_game for lane in check_lanes(lanes, self.num_envs)]
        if self.host:
            return self.host.pictures(games)
        self.check_started("render")
        return self.env.render(self.state, games)

    def lane_objects(self) -> list[Any]:
        if not (self.host and self.host.has_envs_here):
            raise AttributeError(
                "`envs` needs jv.from_gym(..., workers=0). Use get_attr and set_attr instead."
            )
        return [self.host.lane_env(i // self._lanes_a_game) for i in range(self.num_envs)]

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
        if not self.host and self._has_started:
            fields = jax.tree.map(jnp.asarray, self._fields())
            state = replace_nodes(self.state, PureState, lambda own: own.replace(fields=fields))
            self._stepper.hold(state, self._stepper.timestep)

    def close(self) -> None:
        self.closed, self.quick_step = True, None
        self.env.close()

    def check_open(self) -> None:
        if self.closed:
            raise ExportClosedError("This env is closed. Make a new one.")

    def check_started(self, user: str, open_only: bool = True) -> None:
        if open_only:
            self.check_open()
        if not self._has_started:
            raise ResetNeededError(f"Call reset() before `{user}`: there is no episode yet.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"read_action": None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.read_action = self._action_reader()

    def _action_reader(self) -> Callable[[Any], PyTree]:
        read = action_reader(self._acted, self.num_envs, self._is_lenient)
        return self._objects.reading(read) if self._objects else read

    def _quickest_stepper(self, kind: Kind, four_values: bool) -> Stepper:
        env, is_together = self.env, not isinstance(self.env.placement, Spread)
        if is_together and kind == "numpy" and can_step_directly(env, self.same_step):
            return DirectStepper(env, self.same_step)
        if is_together and IS_TUNED:
            from jaxvec.exports.packed.stepper import PackedStepper

            return PackedStepper(env, self.same_step, self.arrays, self._observed, not four_values)
        return Stepper(env, self.same_step)

    def _run(self, change: Callable[..., Results], *args: Any) -> Outcome:
        """Step or reset, and turn the results into the caller's arrays and infos."""
        if self.host:
            results, host_infos = self.host.run_keeping_infos(change, *args)
            self._turn = self.host.link.turn.tobytes()
        else:
            results, host_infos = change(*args), None
        stepper = self._stepper
        obs, *scalars = stepper.shared or results[:4]
        if not stepper.gives_numpy:
            scalars = list(map(self.arrays.convert, scalars))
        # JAX has sorted a Dict's keys.
        if not (stepper.gives_numpy and type(obs) is np.ndarray):
            obs = self.arrays.batch(self._observed, obs)
        if self._restore_bounds:
            obs = self._restore_bounds(obs)
        if self._objects and host_infos:
            self._objects.collect(host_infos)
            obs = self._objects.in_batch(obs)
        reports = NOTHING, NOTHING
        if results.infos or (host_infos and any(host_infos)):
            infos = (
                results.infos if stepper.gives_numpy else jax.tree.map(np.asarray, results.infos)
            )
            reports = self.reporter.reports(infos, host_infos)
        return Outcome._make((obs, *scalars, results, *reports))

    def _reset(self, seed: Any, options: Any, mask: np.ndarray | None) -> Results:
        # `env.reset` would refuse the spaces that cannot be arrays.
        env, stepper, reset = self.env, self._stepper, compiled_for(self.env).reset
        unseeded = np.array([x is None for x in seed] if isinstance(seed, list) else [])
        if unseeded.any():
            seed = [secrets.randbelow(HOST_SEEDS) if entry is None else entry for entry in seed]
        # A pure env with no wrappers has no statistics to keep, so its first reset serves again.
        is_afresh = mask is None and seed is not None and not unseeded.any()
        if not self._has_started or (is_afresh and isinstance(env, PureEnv)):
            if mask is not None:
                raise ResetNeededError("Call reset() for all lanes before one with a reset_mask.")
            if seed is None and not self.host:
                seed = self.lane_seeds(secrets.randbelow(SEEDS - self.num_envs))
            return stepper.hold(*reset((None,), seed, options, self._fields() or None))

        # A failed step leaves a host env's state stale.
        is_stale = self.host and self.host.link.turn.tobytes() != self._turn
        if mask is not None and seed is None and options is None and not is_stale:
            return stepper.reset_where(mask)
        state = self.host.renewed(self.state) if self.host and is_stale else self.state
        if mask is None and not unseeded.any():
            return stepper.hold(*reset((state,), seed, options, None))
        ts, mask = stepper.timestep, np.ones(self.num_envs, bool) if mask is None else mask
        if unseeded.any():
            state, ts = env.reset_where(state, ts, mask & unseeded, options=options)
            mask = mask & ~unseeded
        return stepper.hold(*env.reset_where(state, ts, mask, seed, options=options))

    def _fields(self) -> dict[str, PyTree]:
        return self._games.fields if isinstance(self._games, PureLanes) else {}

    def _read_mask(self, mask: Any) -> np.ndarray:
        mask = np.array(mask.numpy(force=True) if hasattr(mask, "detach") else mask)
        check_mask("reset_mask", mask, self.num_envs)
        self.env.backend.require_lane_control("reset_mask")
        return mask


def _check_one_reward(user: str, env: VecEnv) -> None:
    if is_one_number(space := env.single_reward_space):
        return
    total = (
        "lambda r: sum(x.sum() for x in jax.tree.leaves(r))" if space.shape is None else "jnp.sum"
    )
    lanes = ", or give each agent a lane with `jv.AgentsAsLanes(env)`" if env.agents else ""
    raise ValueError(
        f"{user} gives one reward a lane, but this env's reward space is {space}. Reduce it first, "
        f"as in `jv.TransformReward(env, {total})`{lanes}."
    )


def _narrowed(seeds: list[Any]) -> tuple[list[Any], dict[int, int]]:
    """Hash each seed that is too large for JAX. Also return the seed that each hash stands for."""
    wide = {x for x in seeds if isinstance(x, numbers.Integral) and int(x) >= SEEDS}
    hashes = {x: int(np.random.default_rng(int(x)).integers(HOST_SEEDS)) for x in wide}
    narrow = [hashes.get(x, x) for x in seeds] if wide else seeds
    return narrow, {short: int(x) for x, short in hashes.items()}
