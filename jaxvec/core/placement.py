"""Where a batch's lanes live. By default they are together; `jv.shard` spreads them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from jaxvec.compiler import HostFunction, at_once, host_call, tuned, update_if_any, varying
from jaxvec.support.memory import check_room
from jaxvec.support.pytrees import PyTree

Function = TypeVar("Function", bound=Callable[..., Any])


class Placement:
    """Hooks always see whole batches. They ask here for what must happen beside the lanes."""

    # What a backend's `repr` adds.
    label = ""
    processes = 1

    @property
    def sums_are_dear(self) -> bool:
        """Whether each round of sums over the lanes costs launches, or an exchange."""
        return jax.default_backend() != "cpu"

    def resized(self, num_envs: int) -> "Placement":
        """Return the placement of a layer of the same stack that has another number of lanes."""
        return self

    def entry(self, fn: Callable[..., Any], *, tune: bool = False) -> Callable[..., Any]:
        """Return `fn` as callers should see it: with results whose types and layout are steady."""
        fn = tuned(fn) if tune else fn

        def call(*args: Any, **kwargs: Any) -> Any:
            axes = varying.axes_of((args, kwargs))
            return varying.alike(fn(*varying.alike(args, axes), **kwargs), axes)

        return call

    def eager_entry(self, fn: Callable[..., Any], *, waited_for: bool) -> Callable[..., Any]:
        """Like `entry`, for a function that is called from Python, many times over."""
        return at_once(fn, waited_for=waited_for) if jax.default_backend() == "cpu" else tuned(fn)

    def check_room(self, what: str, arrays: PyTree, copies: int = 1) -> None:
        """Refuse arrays that a CPU's memory cannot hold. An accelerator refuses them itself."""
        if jax.default_backend() == "cpu":
            size = copies * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))
            check_room(what, size // self.processes, "Use fewer lanes or steps.")

    def lanewise(self, fn: Function) -> Function:
        """Return `fn`, run on each device's own lanes. Its arrays all have a lane axis."""
        return fn

    def over_lanes(
        self, summarize: Callable[..., Any], merge: Callable[..., Any], rows: PyTree
    ) -> Any:
        """Return `summarize(rows)`. Given stacked summaries of parts, `merge` returns the same."""
        return summarize(rows)

    def update_if_any(self, fn: Callable[..., PyTree], mask: jax.Array, old: PyTree) -> PyTree:
        """Return `fn(mask, old)`, and skip it for an empty mask where that is quicker."""
        return update_if_any(fn, mask, old)

    def once(self, mask: jax.Array) -> jax.Array:
        """Within `lanewise`, clear `mask` on all but one of the devices that hold its lanes."""
        return mask

    def shortlist(self, count: int, mask: jax.Array, rows: PyTree) -> tuple[jax.Array, PyTree]:
        """Return a mask and rows, the same on every device, with the last `count` masked lanes."""
        return mask, rows

    def fetch(self, rows: PyTree, lanes: Sequence[int]) -> PyTree:
        """Bring some lanes to the host."""
        return jax.tree.map(lambda x: x[list(lanes)], jax.device_get(rows))

    def own_lanes(self, num_envs: int) -> range:
        """Return the lanes whose host envs run in this process."""
        return range(num_envs)

    def host_call(
        self,
        fn: HostFunction,
        like: Sequence[Any],
        rows: Sequence[Any],
        shared: Sequence[Any] = (),
        **settings: Any,
    ) -> list[Any]:
        """Call `fn(*rows, *shared)` once in each process, with its own lanes of `rows`."""
        mesh = jax.sharding.get_abstract_mesh()
        if any(mesh.shape[axis] > 1 for axis in mesh.manual_axes) and (
            mesh.size > jax.process_count()
        ):
            raise TypeError(
                "A host env has one real state, so several devices cannot each step it inside "
                "shard_map or pmap. Use jv.shard(env) under plain jit."
            )
        return host_call(fn, like, *rows, *shared, **settings)
