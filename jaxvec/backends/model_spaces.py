"""Reads an `Env`'s spaces, and finds out whether its varying fields change them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxvec.core import Env
from jaxvec.core.backend import Side
from jaxvec.core.env import agents_of
from jaxvec.support.pytrees import PyTree, is_traced, same_structure


def read_space(env: Env, side: str) -> Space:
    try:
        with jax.ensure_compile_time_eval():
            return getattr(env._untraced(), f"{side}_space")
    except (jax.errors.JAXTypeError, jax.errors.UnexpectedTracerError) as error:
        raise TypeError(
            f"{type(env).__name__}'s spaces depend on a traced field that has no default. Give the "
            "field a default, which will set the bounds, or declare it with jv.static()."
        ) from error


def read_agents(env: Env) -> tuple[Any, ...]:
    with jax.ensure_compile_time_eval():
        return agents_of(env._untraced())


def space_moves(env: Env, side: Side, fields: Mapping[str, PyTree]) -> bool:
    """Say whether a space depends on a field that is traced, drawn, or among per-lane `fields`."""
    verdict = []

    def probe() -> None:
        changes = {name: _one_lane(getattr(env, name), lanes) for name, lanes in fields.items()}
        played = env.replace(**changes)._in_play() if changes else env._in_play()
        if played is env and not is_traced(env):
            return verdict.append(False)
        try:
            with jax.ensure_compile_time_eval():
                verdict.append(getattr(played, f"{side}_space") != read_space(env, side))
        except Exception:
            # Gymnasium and NumPy refuse a traced bound with errors of many types.
            verdict.append(True)

    jax.eval_shape(probe)
    return verdict[0]


def _one_lane(shared: PyTree, lanes: PyTree) -> PyTree:
    """Trace the arrays of a field, but for those that every lane leaves as they were."""

    def pick(old: Any, rows: Any) -> Any:
        is_known = old is not None and not is_traced((old, rows))
        if is_known and np.shape(rows)[1:] == np.shape(old) and np.allclose(rows, old, 1e-7, 0):
            return old
        return jnp.asarray(rows)[0]

    if same_structure(shared, lanes) or jax.tree_util.all_leaves([shared]):
        return jax.tree.map(pick, shared, lanes)
    return jax.tree.map(lambda rows: pick(None, rows), lanes)
