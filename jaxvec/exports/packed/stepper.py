"""Holds an export's state in a few packed arrays: a compiled call costs microseconds an array."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.core import State, TimeStep, VecEnv
from jaxvec.core.compiled import compiled_for
from jaxvec.exports.arrays import NumpyArrays
from jaxvec.exports.packed.program import Layout, Packed, Program, has_only_episodes
from jaxvec.exports.stepper import Results, Stepper, own_copy
from jaxvec.support.layout import map_space
from jaxvec.support.pytrees import PyTree
from jaxvec.wrappers.monitor import monitor_of


class PackedStepper(Stepper):
    """For an env on one device. `resets_lanes` says whether the export has a partial reset."""

    def __init__(
        self, env: VecEnv, same_step: bool, arrays: NumpyArrays, space: Space, resets_lanes: bool
    ) -> None:
        super().__init__(env, same_step)
        self._arrays, self._resets_lanes = arrays, resets_lanes
        self._dtypes = tuple(jax.tree.leaves(map_space(lambda leaf, _: leaf.dtype, space)))

    def hold(self, state: State, ts: TimeStep) -> Results:
        layout, kept = self._layout_for(state, ts), compiled_for(self.env).exports
        if layout not in kept:
            kept[layout] = Program(self.env, layout)
        self._program = program = kept[layout]
        self.gives_numpy = type(self._arrays) is NumpyArrays and program.viewer.is_all_packed
        is_monitored = has_only_episodes(ts) and "_episode" in self.env.done_keys
        is_plain = isinstance(ts.obs, jax.Array) and (
            is_monitored or not (ts.info or ts.reset_info or monitor_of(self.env))
        )
        self.quick_step = self._step_leaves if self.gives_numpy and is_plain else None
        return program.as_results(self._take(*program.pack(state, ts)))

    @property
    def state(self) -> State:
        return self._program.state(self._packed)

    @property
    def timestep(self) -> TimeStep:
        program = self._program
        results = program.as_results(self._views.read(self._packed))
        obs = results.obs if program.layout.packs_obs else self.shared[0]
        return program.timestep_with(jax.tree.map(jnp.asarray, obs))

    def step(self, action: PyTree) -> Results:
        return self._program.as_results(self._step_leaves(action))

    def reset_where(self, mask: np.ndarray) -> Results:
        program = self._program
        return program.as_results(self._take(*program.reset_where(self._packed, mask, self.shared)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if "_packed" in saved:
            self._take(self._packed, self.shared)

    def _step_leaves(self, action: PyTree) -> Iterable[Any]:
        program = self._program
        if not program.holds_action:
            return self._take(*program.step(self._packed, jax.tree.map(own_copy, action)))
        if type(action) is np.ndarray:
            self._views.inputs[0][...] = action
        else:
            for view, leaf in zip(self._views.inputs, jax.tree.leaves(action), strict=True):
                view[...] = leaf
        return self._take(*program.step(self._packed))

    def _take(self, packed: Packed, shared: tuple[Any, ...]) -> Iterable[Any]:
        """Keep what a compiled call returned, and yield the leaves of its `Results`."""
        self._views = views = self._program.viewer.find(packed)
        self._packed, self.shared = packed, shared
        return views.read(packed)

    def _layout_for(self, state: State, ts: TimeStep) -> Layout:
        leaves, structure = jax.tree.flatten((state, ts))
        (device,) = ts.reward.devices()
        shares = self._arrays.takes_jax(device.platform, ts.obs)
        # A partial reset shows the other lanes' observations again, and the caller may have
        # written over shared ones.
        packs_obs = not shares or (self._resets_lanes and not self._arrays.immutable)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return Layout(
            structure,
            shapes,
            device.platform == "cpu",
            self.same_step,
            shares,
            packs_obs,
            self._dtypes,
        )
