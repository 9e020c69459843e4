"""Words a fault: what it is, where in the user's code, and how to mend it."""

import inspect
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxvec.core.results import NotScalarError, ResultError
from jaxvec.errors import JaxvecError
from jaxvec.support.pytrees import ChangedTypeError

_NOT_THE_USERS = [Path(jax.__file__).parent, Path(np.__file__).parent, Path(__file__).parents[1]]

_CONTROL_FLOW = (
    "uses a traced value in Python control flow (if, while, and, or, not, min, max, range) or as "
    "a Python number. Use jnp.where, jax.lax.cond, jax.lax.while_loop and the operators &, | and "
    "~; declare a field that sets a shape with jv.static()."
)
# The first that matches counts.
_TRACING_ERRORS = {
    jax.errors.TracerArrayConversionError: (
        "hands a traced value to NumPy, or indexes a NumPy array with one. Use jax.numpy instead."
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python int, to index a list or to drive Python control flow. "
        "Index jnp.asarray(the_list), and loop with jax.lax.fori_loop."
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a traced mask, so the shape would depend on the values. Use jnp.where."
    ),
    jax.errors.ConcretizationTypeError: _CONTROL_FLOW,
}
# For the engine's own errors that do not say how to mend them.
_REMEDIES = {
    ChangedTypeError: " Build the state alike everywhere: 0.0, not 0, for a float.",
    NotScalarError: " To reduce it, use .sum(), .any() or [0].",
}


class EnvCheckError(JaxvecError):
    """`check_env` found a fault."""


def fault(subject: Any, method: str | None, problem: str, place: str = "") -> EnvCheckError:
    """`problem` goes on from the name of the class and its method."""
    name, place = name_of(subject, method), place or _definition(subject, method)
    return EnvCheckError(f"{name} {problem}" + (f"\n  At {place}" if place else ""))


def name_of(subject: Any, method: str | None) -> str:
    return type(subject).__name__ + (f".{method}" if method else "")


@contextmanager
def explained(subject: Any, method: str | None = None) -> Iterator[None]:
    """Turn any error into a fault that points at the last line of the user's code that ran."""
    try:
        yield
    except (EnvCheckError, MemoryError):
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
        place = f"{frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
        raise fault(subject, method, _diagnose(error, name_of(subject, method)), place) from error


def _diagnose(error: Exception, source: str) -> str:
    for kind, problem in _TRACING_ERRORS.items():
        if isinstance(error, kind):
            return problem
    remedy = _REMEDIES.get(type(error), "")
    if isinstance(error, ResultError) and error.source == source:
        return error.problem + remedy
    return f"failed with {type(error).__name__}: {error}{remedy}"


def _is_users(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib")) and not any(
        part.endswith("-packages") for part in path.parts
    )
    return not (is_standard or any(map(path.is_relative_to, _NOT_THE_USERS)))


def _definition(subject: Any, method: str | None) -> str:
    code: Any = inspect.unwrap(getattr(type(subject), method)) if method else type(subject)
    try:
        filename, line = inspect.getfile(code), inspect.getsourcelines(code)[1]
    except (OSError, TypeError):  # It was typed at a prompt.
        return ""
    return f"{filename}:{line}" if _is_users(filename) else ""
