"""The compiled calls behind an export, which take and give as few arrays as they can."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec import spaces
from jaxvec.compiler import at_once
from jaxvec.core import State, TimeStep, VecEnv
from jaxvec.host.layout import map_space
from jaxvec.interop.packing import Packer, can_pack
from jaxvec.interop.views import Viewer
from jaxvec.pytrees import PyTree, zeros_like

Packed = Sequence[jax.Array]


class Results(NamedTuple):
    """What an export needs of a `TimeStep`. A part that would tell it nothing is None."""

    obs: PyTree
    reward: Any
    terminated: Any
    truncated: Any
    final_obs: PyTree
    # `info`, `valid`, `reset_info` and `first`.
    infos: Any


class Layout(NamedTuple):
    """All that decides what is compiled for an env."""

    structure: Any
    # The shapes and dtypes of the leaves of `(state, ts)`.
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    # None when the env is sharded.
    platform: str | None
    # Whether finished lanes are reset within the step, whatever the env's own mode.
    same_step: bool
    # Whether obs, reward and flags are also given as JAX arrays of their own.
    hands_over: bool
    keeps_obs: bool


class Program:
    """Its calls return the packed state, `Results` and room for an action, and what is handed over.

    Attributes:
        holds_action: Whether `step` finds its action in the packed arrays, or takes an argument.
        is_all_packed: Whether every part of the results is read as a NumPy array.
    """

    def __init__(self, env: VecEnv, layout: Layout) -> None:
        self.env, self.layout = env, layout
        state, self._ts = layout.structure.unflatten(layout.leaves)
        on_cpu = layout.platform == "cpu"
        action = spaces.shapes(env.single_action_space, env.num_envs)
        self.holds_action = on_cpu and all(map(can_pack, jax.tree.leaves(action)))
        self._action = action if self.holds_action else None
        # An accelerator's state stays there, and packing would gather several devices' lanes.
        labels = ["all"] * 3 if on_cpu else ["state", "results", None]
        results = self._needed(self._ts)
        self._packer = Packer(
            (state, results, self._action), labels if layout.platform else [None] * 3
        )

        _, outputs, inputs = self._packer.slots
        viewer = Viewer(inputs, outputs, self._declared_dtypes(results), on_cpu)
        self.find_views, self.is_all_packed = viewer.find, viewer.is_all_packed
        structure: Any = jax.tree.structure(results)
        self.as_results: Callable[[Any], Results] = structure.unflatten
        self.pack = jax.jit(self._pack)
        self.state = jax.jit(lambda packed: self._packer.unpack(packed)[0])
        self.step, self.restart = (
            jax.jit(at_once(fn, waited_for=True) if on_cpu else fn)
            for fn in (self._step, self._restart)
        )

    def showing(self, obs: PyTree) -> TimeStep:
        """Return a `TimeStep` that holds nothing but `obs`."""
        return zeros_like(self._ts).replace(obs=obs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.env, self.layout)

    def _step(self, packed: Packed, action: PyTree = None) -> Any:
        env, (state, _, held) = self.env, self._packer.unpack(packed)
        action = held if self.holds_action else action
        action = spaces.as_action(env.single_action_space, action, env.num_envs)
        if self.layout.platform == "cpu" and type(env).step is VecEnv.step:
            # This whole call is a kernel. The one inside `step` would only add copies.
            state, ts = env._step(state, action)
        else:
            state, ts = env.step(state, action)
        if self.layout.same_step and env.autoreset != "same_step":
            state, opened = jax.lax.cond(
                ts.done.any(), env.reset_where, lambda *same: same[:2], state, ts, ts.done
            )
            ts = ts.replace(obs=opened.obs, first=opened.first, reset_info=opened.reset_info)
        return self._pack(state, ts)

    def _restart(self, packed: Packed, mask: jax.Array, handed: Any) -> Any:
        state, results, _ = self._packer.unpack(packed)
        ts = self.showing(results.obs if self.layout.keeps_obs else handed[0])
        return self._pack(*self.env.reset_where(state, ts, mask))

    def _pack(self, state: State, ts: TimeStep) -> Any:
        handed = (ts.obs, ts.reward, ts.terminated, ts.truncated) if self.layout.hands_over else ()
        return self._packer.pack(state, self._needed(ts), zeros_like(self._action)), handed

    def _needed(self, ts: TimeStep) -> Results:
        layout = self.layout
        return Results(
            ts.obs if layout.keeps_obs else None,
            ts.reward,
            ts.terminated,
            ts.truncated,
            ts.final_obs if layout.same_step else None,
            (ts.info, ts.valid, ts.reset_info, ts.first) if ts.info or ts.reset_info else None,
        )

    def _declared_dtypes(self, results: Results) -> list[np.dtype]:
        """JAX may hold an observation in fewer bits than its space says."""
        dtypes = jax.tree.map(lambda leaf: leaf.dtype, results)
        if results.obs is not None:
            space = self.env.single_observation_space
            dtypes = dtypes._replace(obs=map_space(lambda leaf, _: leaf.dtype, space))
        return jax.tree.leaves(dtypes)
