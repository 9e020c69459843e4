"""Frozen dataclasses that are pytrees, and lane-wise operations on pytrees."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxvec.support.arguments import check_names
from jaxvec.support.flax_states import register_with_flax

T = TypeVar("T")
PyTree = Any


class ChangedTypeError(TypeError):
    """A state did not keep its structure, shapes and dtypes."""


def static(default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is never traced, such as one that sets a shape."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Struct:
    """Every subclass is a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inherited = getattr(cls, "__dataclass_fields__", {})
        dataclasses.dataclass(frozen=True)(cls)
        for field in fields_of(cls):
            # A dataclass would silently keep the parent's default.
            if field.name in vars(cls) and inherited.get(field.name) is field:
                raise TypeError(
                    f"{cls.__name__}.{field.name} overrides a field, so it needs a type "
                    f"annotation: write `{field.name}: <type> = <default>`."
                )
        jax.tree_util.register_dataclass(cls)
        register_with_flax(cls, _dynamic_names(cls))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed."""
        check_names(changes, [f.name for f in fields_of(self)], f"field of {type(self).__name__}")
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def fields_of(struct: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(struct)


def check_dynamic_fields(struct: Struct, values: Any, name: str) -> None:
    """Check that `values` is a dict of the struct's fields that may be traced."""
    if not isinstance(values, Mapping):
        raise TypeError(f"{name} must be a dict of field name: value, got {values!r}.")
    kind = f"field of {type(struct).__name__} that can differ between lanes"
    check_names(values, _dynamic_names(struct), kind)


def _dynamic_names(struct: Any) -> list[str]:
    return [field.name for field in fields_of(struct) if not field.metadata.get("static")]


def select(mask: Any, chosen: T, other: T) -> T:
    """Take each lane from `chosen` where `mask` is true and from `other` elsewhere.

    For dicts by agent, `mask` may be a dict by agent too.
    """
    if isinstance(mask, Mapping):
        return jax.tree.map(select, dict(mask), chosen, other)

    def pick(a: jax.Array, b: jax.Array) -> jax.Array:
        if a is b:
            return a
        lanes, (short, long) = jnp.shape(mask), sorted(map(jnp.shape, (a, b)), key=len)
        if len(lanes) <= len(short) < len(long) and lanes and short[: len(lanes)] == lanes:
            raise ValueError(
                f"select got arrays of shapes {short} and {long}, which would broadcast across "
                "lanes. Give both the same shape."
            )
        return jnp.where(jnp.reshape(mask, lanes + (1,) * (len(long) - len(lanes))), a, b)

    return jax.tree.map(pick, chosen, other)


def select_shared(
    mask: ArrayLike, chosen: Mapping[str, Any], other: Mapping[str, Any], path: str = "info"
) -> dict:
    """Like `select`, for the keys that a step's info and a reset's share, at any depth."""

    def pick(name: str, a: PyTree, b: PyTree) -> PyTree:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            return select_shared(mask, a, b, f"{path}[{name!r}]")
        if jax.tree.map(jnp.shape, a) != jax.tree.map(jnp.shape, b):
            raise ValueError(
                f"{path}[{name!r}] must have one shape after a reset and after a step, but with "
                f"the lane axis it is both {describe(a)} and {describe(b)}. Give both the same "
                "shape, or different names."
            )
        with jax.numpy_dtype_promotion("standard"):
            return select(mask, a, b)

    return {name: pick(name, value, other[name]) for name, value in chosen.items() if name in other}


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict:
    """Return the (nested) dict `base` with the entries of `top` in place of its own."""
    return dict(base) | {
        name: overlay(base[name], value) if isinstance(value, Mapping) else value
        for name, value in top.items()
    }


def zeros_like(shapes: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def zero_unless(mask: Any, tree: T) -> T:
    return select(mask, tree, zeros_like(tree))


def strong(tree: PyTree) -> PyTree:
    """Make every leaf an array with a definite dtype: a weak one would cause a recompile."""

    def convert(leaf: ArrayLike) -> jax.Array:
        array = jnp.asarray(check_fits("An array", leaf))
        return jnp.asarray(array, array.dtype) if jax.typeof(array).weak_type else array

    return jax.tree.map(convert, tree)


def check_fits(name: str, value: T) -> T:
    """Refuse NumPy integers that would wrap around in JAX's 32 bits."""
    if isinstance(value, np.ndarray | np.integer) and not fits_jax(value):
        raise ValueError(
            f"{name} holds integers from {value.min()} to {value.max()}, which do not fit "
            f"{jax.dtypes.canonicalize_dtype(value.dtype)}. Turn on jax_enable_x64, or make them "
            "smaller."
        )
    return value


def fits_jax(array: Any) -> bool:
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    return (
        array.dtype.kind not in "iu"
        or narrow == array.dtype
        or (array.astype(narrow) == array).all()
    )


def conform(new: PyTree, old: PyTree, name: str) -> PyTree:
    """Give `new` the dtypes of `old` where nothing but rounding is lost; else it is an error."""

    def fits(a: jax.Array, b: jax.Array) -> bool:
        if a.shape != b.shape or is_key(a) or is_key(b):
            return (a.shape, a.dtype) == (b.shape, b.dtype)
        # A weak value is a Python number, which takes any width of its kind.
        weak_int = jax.typeof(a).weak_type and a.dtype.kind == "i" and b.dtype.kind in "iu"
        floats = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (a, b))
        return weak_int or floats or jnp.can_cast(a.dtype, b.dtype)

    new = jax.tree.map(jnp.asarray, new)
    same_tree = same_structure(new, old)
    if not (same_tree and jax.tree.all(jax.tree.map(fits, new, old))):
        raise ChangedTypeError(
            f"{name} must keep its structure, shapes and dtypes, but it went from\n"
            f"  {describe(old)} to\n  {describe(new)}."
        )
    return strong(
        jax.tree.map(lambda a, b: a if a.dtype == b.dtype else a.astype(b.dtype), new, old)
    )


def has_lane_axis(tree: PyTree, num_envs: int) -> bool:
    return all(jnp.shape(leaf)[:1] == (num_envs,) for leaf in jax.tree.leaves(tree))


def same_structure(a: PyTree, b: PyTree) -> bool:
    structure: Any = jax.tree.structure(a)
    return structure == jax.tree.structure(b)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_tracing() -> bool:
    """Say whether operations are being staged, as under `jit` and `scan`."""
    return is_traced(jax.lax.neg(0))


def is_array(value: Any) -> bool:
    """Say whether `value` is one array or one number."""
    return isinstance(value, int | float | complex) or hasattr(value, "dtype")


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def describe(tree: PyTree) -> str:
    """Show a pytree's structure, dtypes and shapes, for an error message."""
    shown = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)
    return str(shown).replace("'", "")


def replace_nodes(tree: PyTree, kind: type[T], fn: Callable[[T], Any]) -> PyTree:
    """Return the tree with `fn(node)` in place of its outermost nodes of type `kind`."""
    return jax.tree.map(
        lambda node: fn(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


def replace_in_order(value: Any, kind: type[T], fn: Callable[[T], Any]) -> Any:
    """Like `replace_nodes`, for a user's own object, whose dicts JAX would sort."""
    if isinstance(value, kind):
        return fn(value)
    if type(value) in (dict, defaultdict):
        twin = value.copy()
        twin.update((key, replace_in_order(part, kind, fn)) for key, part in value.items())
        return twin
    parts, structure = children(value)
    if jax.tree_util.all_leaves([value]):
        return value
    return structure.unflatten(replace_in_order(part, kind, fn) for part in parts)


def children(node: PyTree) -> tuple[list[PyTree], Any]:
    """Flatten one level of a pytree. A leaf is its own child."""
    return jax.tree.flatten(node, is_leaf=lambda part: part is not node)


def find(tree: PyTree, kind: type[T]) -> T | None:
    """Return the outermost node of type `kind`, if there is one."""
    return next(iter(find_all(tree, kind)), None)


def find_all(tree: PyTree, kind: type[T]) -> list[T]:
    """Return the nodes of type `kind` that are inside no other."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
