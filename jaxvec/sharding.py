"""Spreads a batch's lanes over devices and processes.

Wrappers go on seeing whole batches, which XLA partitions, so their statistics are global. Only
the backend's work is put under `shard_map`, where each device runs it as it would alone.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxvec.compiler import HostFunction, host_call, tuned, without_empty_inputs
from jaxvec.core import VecEnv, check_vec_env
from jaxvec.core.placement import Placement
from jaxvec.support.arguments import check_names
from jaxvec.support.pytrees import PyTree, select, zeros_like

E = TypeVar("E", bound=VecEnv)


def shard(env: E, mesh: Mesh | None = None, axis: str | Sequence[str] | None = None) -> E:
    """Return the same stack, with its lanes spread over devices. The results do not change.

    Args:
        env: Any stack. Its `num_envs` counts the lanes of all processes together.
        mesh: By default the one that `jax.set_mesh` set, or else one of all the devices.
        axis: The mesh axis, or axes, to spread the lanes over. It is needed if there are several.
    """
    check_vec_env("shard", env)
    mesh = _default_mesh(axis) if mesh is None else mesh
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, as from jax.make_mesh; got {mesh!r}.")
    if axis is None and len(mesh.axis_names) > 1:
        raise ValueError(f"Say which of the mesh's axes {mesh.axis_names} holds the lanes: axis=.")
    axes = mesh.axis_names if axis is None else tuple(np.atleast_1d(axis).tolist())
    check_names(axes, mesh.axis_names, "mesh axis")
    sizes = frozenset(layer.num_envs for layer in env.layers())
    return env.placed(Spread(mesh, axes, env.unwrapped.num_envs, sizes).resized(env.num_envs))


def _default_mesh(axis: Any) -> Mesh:
    if not jax.sharding.get_abstract_mesh().empty:
        return jax.sharding.get_mesh()
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return Mesh(devices, (axis if isinstance(axis, str) else "lanes",), (AxisType.Auto,))


class Spread(Placement):
    """Consecutive lanes form a block, and each place along `axes` holds one block."""

    sums_are_dear = True

    def __init__(
        self, mesh: Mesh, axes: tuple[str, ...], num_envs: int, sizes: frozenset[int]
    ) -> None:
        self.users_mesh, self.axes, self.num_envs = mesh, axes, num_envs
        # The number of lanes of each of the stack's layers.
        self.sizes = sizes | {num_envs}
        self.mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * mesh.devices.ndim)
        # With a callback in it, a program may name devices through only one mesh: the user's.
        self._inner_mesh = self.mesh.abstract_mesh if mesh.explicit_axes else self.mesh
        self.other_axes = tuple(name for name in mesh.axis_names if name not in axes)
        self.blocks = int(np.prod([mesh.shape[name] for name in axes]))
        self.label = f", shards={self.blocks}"
        self.processes = len({device.process_index for device in mesh.devices.flat})
        if spare := num_envs % self.blocks:
            nearest = [n for n in (num_envs - spare, num_envs - spare + self.blocks) if n]
            raise ValueError(
                f"{num_envs} lanes do not divide among {self.blocks} devices. "
                f"Make the env with num_envs={' or '.join(map(str, nearest))}."
            )

    def resized(self, num_envs: int) -> "Spread":
        return Spread(self.users_mesh, self.axes, num_envs, self.sizes)

    def entry(self, fn: Callable[..., Any], *, tune: bool = False) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            context = jax.sharding.get_abstract_mesh()
            if context.manual_axes:
                raise TypeError(
                    "A sharded env spreads its own lanes, so use it under plain jit. "
                    "Inside shard_map or pmap, use an env that is not sharded."
                )
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                args, kwargs = jax.tree.map(_untyped, (args, kwargs))
                results = jax.tree.map(self._constrain, fn(*args, **kwargs))
            if not self.users_mesh.explicit_axes or context == self.mesh.abstract_mesh:
                return results
            return jax.tree.map(self._typed, results)

        return call

    def eager_entry(self, fn: Callable[..., Any], *, waited_for: bool) -> Callable[..., Any]:
        return self.entry(fn)

    def lanewise(self, fn: Any) -> Any:
        return self._map(tuned(fn), P(self.axes))

    def over_lanes(
        self, summarize: Callable[..., Any], merge: Callable[..., Any], rows: PyTree
    ) -> Any:
        def gather(x: jax.Array) -> jax.Array:
            # XLA merges the all-reduces of a step into one, but not its all-gathers.
            is_own = jnp.arange(self.blocks, dtype=jnp.int32) == lax.axis_index(self.axes)
            rows = jnp.broadcast_to(x, (self.blocks, *x.shape))
            return lax.psum(select(is_own, rows, jnp.zeros_like(rows)), self.axes)

        def whole(rows: PyTree) -> PyTree:
            return merge(jax.tree.map(gather, tuned(summarize)(rows)))

        return self._map(whole, P(self.axes), P())(rows)

    def update_if_any(self, fn: Callable[..., PyTree], mask: jax.Array, old: PyTree) -> PyTree:
        return fn(mask, old)  # To skip it, the devices would have to agree.

    def once(self, mask: jax.Array) -> jax.Array:
        return mask & (lax.axis_index(self.other_axes) == 0) if self.other_axes else mask

    def shortlist(self, count: int, mask: jax.Array, rows: PyTree) -> tuple[jax.Array, PyTree]:
        def last(mask: jax.Array, rows: PyTree) -> Any:
            lanes = jnp.nonzero(mask[::-1], size=count, fill_value=len(mask))[0][::-1]
            return lanes < len(mask), jax.tree.map(lambda x: x[::-1][lanes % len(x)], rows)

        if count < self.num_envs // self.blocks:
            mask, rows = self.lanewise(last)(mask, rows)
        return lax.with_sharding_constraint((mask, rows), NamedSharding(self._inner_mesh, P()))

    def fetch(self, rows: PyTree, lanes: Sequence[int]) -> PyTree:
        return jax.device_get(self._pick(rows, np.asarray(lanes)))

    def own_lanes(self, num_envs: int) -> range:
        own, size = self._blocks_by_process[jax.process_index()], num_envs // self.blocks
        return range(own[0] * size, (own[-1] + 1) * size)

    def host_call(
        self,
        fn: HostFunction,
        like: Sequence[Any],
        rows: Sequence[Any],
        shared: Sequence[Any] = (),
        **settings: Any,
    ) -> list[Any]:
        def alone(rows: Sequence[Any], shared: Sequence[Any]) -> list[Any]:
            return host_call(fn, like, *rows, *shared, **settings)

        several = self.mesh.size > self.processes
        call = partial(self._through_leader, fn, like, settings) if several else alone
        return self._map(call, (P(self.axes), P()))(list(rows), list(shared))

    def _through_leader(
        self, fn: HostFunction, like: Any, settings: Any, rows: Any, shared: Any
    ) -> list[Any]:
        """One device of each process makes the call for the others."""
        groups = list(self._blocks_by_process.values())
        place, size = lax.axis_index(self.axes) % len(groups[0]), self.num_envs // self.blocks
        flagged = [*like, np.zeros((), bool)]
        failures: list[BaseException] = []

        # If the leader alone raised, the others would wait for it for ever. So they all do.
        def guarded(*args: np.ndarray) -> list[Any]:
            try:
                return [*fn(*args), np.False_]
            except BaseException as error:
                failures[:] = [error]
                return [*(np.zeros(x.shape, x.dtype) for x in like), np.True_]

        def fail(*_: np.ndarray) -> Any:
            raise failures[0]

        def share(x: jax.Array) -> jax.Array:
            # The bits are added, because -0.0 + 0.0 would lose its sign.
            bits = lax.psum(x.view(f"u{x.dtype.itemsize}"), self.other_axes)
            return lax.psum(bits, self.axes, axis_index_groups=groups).view(x.dtype)

        rows = lax.all_gather(rows, self.axes, axis_index_groups=groups, tiled=True)
        results = lax.cond(
            self.once(place == 0),
            lambda: host_call(guarded, flagged, *rows, *shared, **settings),
            lambda: zeros_like(flagged),
        )
        *whole, failed = map(share, results)
        own = [lax.dynamic_slice_in_dim(x, place * size, size) for x in whole]
        reason = settings["why_not_vmap"]
        return lax.cond(failed, lambda: host_call(fail, own, why_not_vmap=reason), lambda: own)

    @cached_property
    def _blocks_by_process(self) -> dict[int, list[int]]:
        order = [self.mesh.axis_names.index(name) for name in self.axes + self.other_axes]
        devices = self.mesh.devices.transpose(order).reshape(self.blocks, -1)
        owners = np.vectorize(lambda device: device.process_index)(devices)
        runs = np.array_split(np.arange(self.blocks), len(np.unique(owners)))
        if any(len(run) != len(runs[0]) or len(np.unique(owners[run])) != 1 for run in runs):
            raise ValueError(
                "Each process runs its own host envs, so the mesh must give each an equal, "
                f"unbroken stretch of {self.axes}, and keep its other axes within a process."
            )
        return {int(owners[run[0], 0]): run.tolist() for run in runs}

    @cached_property
    def _pick(self) -> Any:
        def pick(rows: PyTree, lanes: jax.Array) -> PyTree:
            return jax.tree.map(lambda x: x[lanes], rows)

        return jax.jit(self.entry(pick), out_shardings=NamedSharding(self.users_mesh, P()))

    def _map(self, fn: Any, in_specs: Any, out_specs: P | None = None) -> Any:
        return jax.shard_map(
            partial(without_empty_inputs, fn),
            mesh=self._inner_mesh,
            in_specs=in_specs,
            out_specs=P(self.axes) if out_specs is None else out_specs,
            check_vma=False,
        )

    def _spec(self, leaf: jax.Array, axes: tuple[str, ...]) -> P:
        # This sets only a layout, so taking some other array for one of lanes changes no value.
        return P(axes) if jnp.ndim(leaf) and len(leaf) in self.sizes else P()

    def _constrain(self, leaf: jax.Array) -> jax.Array:
        layout = NamedSharding(self._inner_mesh, self._spec(leaf, self.axes))
        return lax.with_sharding_constraint(leaf, layout)

    def _typed(self, leaf: jax.Array) -> jax.Array:
        explicit = tuple(name for name in self.axes if name in self.users_mesh.explicit_axes)
        typed = jax.sharding.reshard(
            leaf, NamedSharding(self.users_mesh, self._spec(leaf, explicit))
        )
        # This moves nothing, but tells a program with no sharded input which devices it runs on.
        return jax.device_put(typed, NamedSharding(self.users_mesh, self._spec(leaf, self.axes)))


def _untyped(leaf: Any) -> Any:
    """On a mesh's explicit axes, a layout is part of an array's type. Hooks are spared that."""
    typed = isinstance(leaf, jax.Array) and jax.typeof(leaf).sharding.mesh.explicit_axes
    return jax.sharding.reshard(leaf, P()) if typed else leaf
