"""The pure backend: a batch of one `Env`, under `vmap`."""

import copy
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.backends.model_spaces import read_agents, read_space, space_moves
from jaxvec.backends.roster import Roster
from jaxvec.compiler import depends_on, map_lanes, reads_first, update_masked
from jaxvec.core import (
    Autoreset,
    Backend,
    Env,
    Request,
    ResetResult,
    State,
    TimeStep,
    VecEnv,
    lending,
    spaces,
)
from jaxvec.core.actions import clamp_actions
from jaxvec.core.backend import Side, describe_batch
from jaxvec.core.checks import check_one_run
from jaxvec.core.masks import is_every_lane
from jaxvec.core.results import call_model
from jaxvec.core.seeds import STEP_STRIDE, Seeds, Streams
from jaxvec.support.arguments import check_names, check_shown
from jaxvec.support.doors import way_in
from jaxvec.support.layout import has_box
from jaxvec.support.pytrees import (
    PyTree,
    Struct,
    check_dynamic_fields,
    check_fits,
    conform,
    describe,
    find,
    has_lane_axis,
    is_key,
    is_traced,
    same_structure,
    select,
    static,
    strong,
)

_ANY_DOOR = " For a Gymnasium env, use jv.from_gym."


def vectorize(env: Env, num_envs: int, *, autoreset: Autoreset = "same_step") -> VecEnv:
    """Return a batch of `num_envs` lanes of `env`, with no time limit."""
    if isinstance(env, VecEnv):
        raise TypeError(
            f"{env!r} is already a batch. For another size, repeat the call that made it with "
            f"num_envs={num_envs}, and add the same wrappers."
        )
    if not isinstance(env, Env):
        is_class = isinstance(env, type) and issubclass(env, Env)
        hint = f" Write {env.__name__}()." if is_class else way_in(env) or _ANY_DOOR
        raise TypeError(f"vectorize takes an instance of jv.Env, got {reprlib.repr(env)}.{hint}")
    batch = PureEnv(env, num_envs, autoreset)
    return Roster(batch, agents) if (agents := read_agents(env)) else batch


class PureState(Struct):
    lanes: PyTree
    fields: dict[str, PyTree]
    streams: Streams

    def borrow(self, lent: "PureState", loan: lending.Loan) -> "PureState":
        """The lanes are about to restart, so only their fields and streams matter."""
        if loan.own_lanes == loan.lent_lanes:
            return lent
        if missing := sorted(lent.fields.keys() - self.fields.keys()):
            raise lending.refusal(f"it gives {loan.lent_lanes} lanes their own fields {missing}")
        return self


class PureEnv(Backend, VecEnv):
    def __init__(self, env: Env, num_envs: int, autoreset: Autoreset) -> None:
        own_spaces = (read_space(env, side) for side in ("observation", "action", "reward"))
        super().__init__(num_envs, autoreset, *own_spaces)
        self._model, self.has_traced_fields = env, is_traced(env)
        self._name = type(env).__name__
        # In a copy from `observed_through`: the env that it was made from, and its functions.
        self._source: PureEnv | None = None
        self._views: tuple[Callable[[PyTree], PyTree], ...] = ()

    def start(self, request: Request) -> ResetResult:
        keys, fields = request.keys(self), dict(request.fields or {})
        lanes, obs, info = self._reset_lanes(self._inputs(Streams.from_keys(keys), fields, request))
        return PureState(lanes, fields, Streams.from_keys(keys).moved(STEP_STRIDE)), obs, info

    def advance(self, state: PureState, action: Any, active: jax.Array) -> tuple[Any, TimeStep]:
        action = spaces.as_action(self.single_action_space, action, self.num_envs)
        # A mask that has crossed into a device's own code is no longer known to be all true.
        mask = None if is_every_lane(active) else active
        return self.placement.lanewise(self._step_lanes)(state, action, mask)

    def restart(self, state: PureState, mask: jax.Array, request: Request) -> ResetResult:
        streams = Streams.from_keys(request.keys(self))
        if request.fields:
            state = state.replace(fields=self._change_fields(state.fields, mask, request))
        if not request.auto:
            state = state.replace(streams=select(mask, streams.moved(STEP_STRIDE), state.streams))
        inputs = self._inputs(streams, state.fields, request)
        if request.every_lane:
            lanes, obs, info = self._reset_lanes(inputs)
        else:
            update = self.placement.lanewise(partial(update_masked, self._reset_lane))
            canvas = request.canvas_for(self, mask)
            lanes, obs, info = update(mask, inputs, (state.lanes, canvas and canvas.obs, None))
            if canvas:
                canvas.obs = obs
        return state.replace(lanes=lanes), obs, info

    def observed_through(self, fn: Callable[[PyTree], PyTree], space: Space) -> VecEnv:
        twin = copy.copy(self)
        twin._source, twin._views = self._source or self, (*self._views, fn)
        twin.single_observation_space = space
        return twin

    @property
    def model(self) -> Env:
        return self._model

    def env_state(self, state: State) -> PyTree:
        return _wrap_keys(self._own(state).lanes)

    def render(self, state: State, lanes: Sequence[int] | None = None) -> np.ndarray:
        check_one_run(state)
        lanes = check_shown(lanes, len(self._own(state).streams.low))
        own, pictures = self.placement.fetch(self._own(state), lanes), []
        for lane in range(len(lanes)):
            one = jax.tree.map(lambda leaf, lane=lane: leaf[lane], own)
            pictures.append(self._lane_env(one.fields).render(_wrap_keys(one.lanes)))
        return np.stack(pictures)

    def bounds_move(self, side: Side, fields: Mapping[str, PyTree]) -> bool:
        return space_moves(self._model, side, fields)

    def __repr__(self) -> str:
        return f"{self._name}({describe_batch(self)})"

    def _own(self, state: State) -> PureState:
        if (own := find(state, PureState)) is None:
            raise TypeError(f"Expected a state of this env, got {type(state).__name__}.")
        return own

    def _inputs(self, streams: Streams, fields: Any, request: Request) -> tuple[Any, ...]:
        """Return what `_reset_lane` takes, for each lane."""
        options = jax.tree.map(partial(jnp.full, self.num_envs), request.options)
        return (streams, fields, options) if options else (streams, fields)

    def _reset_lanes(self, inputs: tuple[Any, ...]) -> ResetResult:
        return self.placement.lanewise(jax.vmap(self._reset_lane))(inputs)

    def _step_lanes(self, state: PureState, action: Any, mask: Any) -> tuple[Any, TimeStep]:
        active = jnp.ones(len(state.streams.low), bool) if mask is None else mask
        # The space cannot say which actions are valid in a lane whose own range differs.
        if has_box(self.single_action_space) or not self.bounds_move("action", state.fields):
            action = clamp_actions(self.single_action_space, action, active)
        # A new function each time, so that JAX keeps no trace of it from an earlier call.
        step = jax.jit(partial(self._step_lane))
        inputs = state.streams.keys(), state.fields, state.lanes, action
        lanes, ts = map_lanes(step, *inputs)
        key, *rest = jax.tree.map(lambda x: x[0], inputs)
        # A step that draws nothing need not move its streams.
        if depends_on(lambda key: step(key, *rest), key):
            state = state.replace(streams=state.streams.moved(STEP_STRIDE, active))
        lanes, ts = reads_first(lanes if mask is None else select(mask, lanes, state.lanes), ts)
        return state.replace(lanes=lanes), ts

    def _lane_env(self, fields: Mapping[str, PyTree]) -> Env:
        return self._model.replace(**fields) if fields else self._model

    def _call_model(self, fields: Mapping[str, PyTree], method: str, *args: Any) -> Any:
        state, obs, *rest = call_model(self._source or self, self._lane_env(fields), method, *args)
        for view in self._views:
            obs = view(obs)
        return _unwrap_keys(state), obs, *rest

    def _reset_lane(self, inputs: tuple[Any, ...]) -> ResetResult:
        stream, fields, *options = inputs
        with jax.named_scope("jaxvec_reset"):  # A profile shows this name.
            state, obs, info = self._call_model(fields, "reset", stream.keys(), *options)
        return strong(state), obs, info

    def _step_lane(self, key: jax.Array, fields: Any, old: Any, action: Any) -> Any:
        state, *outcome = self._call_model(fields, "step", key, _wrap_keys(old), action)
        state = conform(state, old, f"From reset to step, {self._name}'s state")
        return state, TimeStep(*outcome)

    def traced_options(self, options: Any) -> PyTree:
        return self._model._read_options(options)

    def accept_reset(self, seed: Seeds | None, options: Any, fields: Any) -> Any:
        if fields is None:
            return None
        check_dynamic_fields(self._model, fields, "fields")
        return {name: self._as_field(name, value) for name, value in fields.items()}

    def _as_field(self, name: str, value: PyTree) -> PyTree:
        def convert(shared: Any, lanes: Any) -> jax.Array:
            lanes = jnp.asarray(lanes) if is_traced(lanes) else _array(lanes)
            # Whole numbers given for a real field must not stop a later value from being real.
            is_real = jnp.issubdtype(jnp.result_type(shared), jnp.floating)
            return lanes.astype(float) if is_real and lanes.dtype.kind in "iu" else lanes

        shared = getattr(self._model, name)
        if same_structure(shared, value) or jax.tree_util.all_leaves([shared]):
            value = jax.tree.map(convert, shared, value)
        value = strong(jax.tree.map(partial(check_fits, f"fields[{name!r}]"), value))
        if not has_lane_axis(value, self.num_envs):
            raise ValueError(
                f"fields[{name!r}] needs a leading axis of {self.num_envs} lanes, got "
                f"{describe(value)}. To set every lane alike, make the env with {name}=value."
            )
        return value

    def _change_fields(self, old: dict[str, PyTree], mask: jax.Array, request: Request) -> Any:
        new = dict(request.fields or {})
        if request.every_lane:
            return old | new
        check_names(new, old, "field that reset(fields=...) named")
        return old | {
            name: select(mask, conform(value, old[name], f"fields[{name!r}]"), old[name])
            for name, value in new.items()
        }


def _array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)


class _KeyData(Struct):
    """A typed key that an env keeps in its state, as a plain array."""

    data: jax.Array
    impl: Any = static()


def _unwrap_keys(state: PyTree) -> PyTree:
    return jax.tree.map(
        lambda x: _KeyData(jax.random.key_data(x), jax.random.key_impl(x)) if is_key(x) else x,
        state,
    )


def _wrap_keys(state: PyTree) -> PyTree:
    return jax.tree.map(
        lambda x: jax.random.wrap_key_data(x.data, impl=x.impl) if isinstance(x, _KeyData) else x,
        state,
        is_leaf=lambda x: isinstance(x, _KeyData),
    )
