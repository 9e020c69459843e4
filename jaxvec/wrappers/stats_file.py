"""Keeps a normalizer's statistics in an `.npz` file that holds no pickle.

A Box's are the arrays `mean`, `var` and `count`. For a Dict or Tuple, the Boxes are numbered, as in
`mean.0` and `var.0`, and `structure` is JSON text that says where each number belongs. Agents
each have a count, as `count.0`, in the order that their names have there.
"""

import io
import json
import os
import secrets
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jax
import numpy as np
from numpy.lib.npyio import NpzFile

from jaxvec.support.pytrees import PyTree, same_structure
from jaxvec.wrappers.moments import NAMES, parts_of


def save_stats(path: str | os.PathLike[str], stats: Mapping[str, Any]) -> None:
    """Write what a normalizer's `stats` returned. Only a whole file replaces an earlier one."""
    mean, var, total = parts_of(stats)
    if not same_structure(mean, var):
        raise ValueError("The statistics' mean and var must have the same structure.")
    arrays, counts = {"mean": mean, "var": var}, {"count": total}
    if isinstance(total, dict):
        counts = {f"count.{number}": total[agent] for number, agent in enumerate(sorted(mean))}
    if isinstance(mean, dict | tuple):
        numbers = count()
        structure = _encoded(jax.tree.map(lambda _: next(numbers), mean))
        arrays = {"structure": json.dumps(structure, default=np.generic.item)} | {
            f"{name}.{number}": leaf
            for name, tree in arrays.items()
            for number, leaf in enumerate(jax.tree.leaves(tree))
        }
    data = io.BytesIO()
    plain: dict[str, Any] = {name: np.asarray(x) for name, x in (arrays | counts).items()}
    if any(array.dtype.hasobject for array in plain.values()):
        raise TypeError("Statistics must be arrays of numbers, as X.stats(state) returns.")
    np.savez(data, **plain)
    path = Path(path).expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.npz")
    try:
        draft.write_bytes(data.getvalue())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_stats(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read what `save_stats` wrote, or a Box's statistics that `np.savez` did."""
    with Path(path).expanduser().open("rb") as file:
        try:
            saved = NpzFile(file)
            if "structure" not in saved:
                return {name: saved[name] for name in NAMES}
            numbers = _decoded(json.loads(saved["structure"].item()))
            mean, var = (
                jax.tree.map(lambda number, name=name: saved[f"{name}.{number}"], numbers)
                for name in ("mean", "var")
            )
            if "count" in saved:
                return {"mean": mean, "var": var, "count": saved["count"]}
            counts = {agent: saved[f"count.{number}"] for number, agent in enumerate(numbers)}
            return {"mean": mean, "var": var, "count": counts}
        except (BadZipFile, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} does not hold statistics as jv.save_stats writes them: {error}. If "
                "np.savez wrote those of a Dict or Tuple, and you trust the file, convert it with "
                "`jv.save_stats(path, np.load(path, allow_pickle=True))`."
            ) from error


def _encoded(node: PyTree) -> Any:
    """JSON would turn a tuple into a list, and every key into text."""
    if isinstance(node, dict):
        return {"dict": [[_encoded(key), _encoded(part)] for key, part in node.items()]}
    return {"tuple": list(map(_encoded, node))} if isinstance(node, tuple) else node


def _decoded(node: Any) -> PyTree:
    if not isinstance(node, dict):
        return node
    if "dict" in node:
        return {_decoded(key): _decoded(part) for key, part in node["dict"]}
    return tuple(map(_decoded, node["tuple"]))
