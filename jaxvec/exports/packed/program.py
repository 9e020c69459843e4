"""The compiled calls of a `PackedStepper`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec.compiler import at_once
from jaxvec.core import State, TimeStep, VecEnv, spaces
from jaxvec.exports.packed.packer import Packer, can_pack
from jaxvec.exports.packed.views import Viewer
from jaxvec.exports.stepper import Results, step_env
from jaxvec.support.pytrees import PyTree, zero_unless, zeros_like

Packed = Sequence[jax.Array]


class Layout(NamedTuple):
    """All that decides what is compiled for an env."""

    structure: Any
    # The shapes and dtypes of the leaves of `(state, ts)`.
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    on_cpu: bool
    same_step: bool
    # Whether obs, reward and flags are also returned as JAX arrays, to share with the caller.
    shares: bool
    packs_obs: bool
    # Those of the observation's leaves, which JAX may hold in fewer bits.
    obs_dtypes: tuple[np.dtype, ...]


def has_only_episodes(ts: TimeStep) -> bool:
    """Say whether the infos are just a plain monitor's."""
    episode: Any = ts.info.get("episode")
    is_plain = isinstance(episode, dict) and episode.keys() == {"l", "r"}
    is_plain = is_plain and all(getattr(x, "ndim", None) == 1 for x in episode.values())
    return is_plain and ts.info.keys() == {"episode", "_episode"} and not ts.reset_info


class Program:
    """Its calls return the packed state, `Results` and room for an action, and the shared arrays.

    Attributes:
        holds_action: Whether `step` finds its action in the packed arrays, or takes an argument.
    """

    def __init__(self, env: VecEnv, layout: Layout) -> None:
        self.env, self.layout = env, layout
        state, self._ts = layout.structure.unflatten(layout.leaves)
        action = spaces.shapes(env.single_action_space, env.num_envs)
        self.holds_action = layout.on_cpu and all(map(can_pack, jax.tree.leaves(action)))
        self._action = action if self.holds_action else None
        # An accelerator's state stays there, so it is packed apart from the results.
        labels = ["all"] * 3 if layout.on_cpu else ["state", "results", None]
        results = jax.eval_shape(self._results, self._ts)
        self._packer = Packer((state, results, self._action), labels)

        _, outputs, inputs = self._packer.slots
        self.viewer = Viewer(inputs, outputs, self._declared_dtypes(results), layout.on_cpu)
        structure: Any = jax.tree.structure(results)
        self.as_results: Callable[[Any], Results] = structure.unflatten
        self.pack = jax.jit(self._pack)
        self.state = jax.jit(lambda packed: self._packer.unpack(packed)[0])
        self.step, self.reset_where = (
            jax.jit(at_once(fn, waited_for=True) if layout.on_cpu else fn)
            for fn in (self._step, self._reset_where)
        )

    def timestep_with(self, obs: PyTree) -> TimeStep:
        return zeros_like(self._ts).replace(obs=obs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.env, self.layout)

    def _step(self, packed: Packed, action: PyTree = None) -> Any:
        state, _, held = self._packer.unpack(packed)
        action = held if self.holds_action else action
        return self._pack(*step_env(self.env, self.layout.same_step, state, action))

    def _reset_where(self, packed: Packed, mask: jax.Array, shared: Any) -> Any:
        state, results, _ = self._packer.unpack(packed)
        ts = self.timestep_with(results.obs if self.layout.packs_obs else shared[0])
        return self._pack(*self.env.reset_where(state, ts, mask))

    def _pack(self, state: State, ts: TimeStep) -> Any:
        shared = (ts.obs, ts.reward, ts.terminated, ts.truncated) if self.layout.shares else ()
        return self._packer.pack(state, self._results(ts), zeros_like(self._action)), shared

    def _results(self, ts: TimeStep) -> Results:
        if has_only_episodes(ts):
            # The quick path hands these on as they are.
            episode = zero_unless(ts.info["_episode"], ts.info["episode"])
            ts = ts.replace(info=ts.info | {"episode": episode})
        results = Results.of(ts, self.layout.same_step)
        return results if self.layout.packs_obs else results._replace(obs=None)

    def _declared_dtypes(self, results: Results) -> list[np.dtype]:
        dtypes = jax.tree.map(lambda leaf: leaf.dtype, results)
        if results.obs is not None:
            dtypes = dtypes._replace(obs=self.layout.obs_dtypes)
        return jax.tree.leaves(dtypes)
