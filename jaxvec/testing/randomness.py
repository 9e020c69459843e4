"""Finds draws that are made while tracing, and so are frozen into the compiled code."""

import inspect
import pickle
import random
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxvec.compiler import fingerprint
from jaxvec.testing.faults import explained, fault

# A fresh generator's coin flip gives the same trace this many times in one check of 2,000.
_TRACES = 12
# Large programs are slow to trace, so they are traced fewer times: twice at least.
_TRACED_OPERATIONS = 600
_DRAW = re.compile(r"\b(np|numpy)\.random\b|(?<![\w.])(random|\w*rng)\.\w+\(|\.\w*rng\.\w+\(")
_REMEDY = (
    "Compiled code would repeat one draw in every lane and episode. Draw with jax.random, from "
    "the `key` argument (in a wrapper, from request.keys(self))."
)


def trace_pure(subject: Any, method: str, fn: Callable[..., Any], *args: Any) -> Any:
    """Return the shapes of `fn(*args)`, if tracing it works and always gives the same program."""

    def trace() -> tuple[list[Any], Any]:
        with explained(subject, method):
            return fingerprint(fn, *args)

    before = _generator_states(subject)
    program, shapes = trace()
    for name, state in _generator_states(subject).items():
        if state != before.get(name, state):
            problem = f"uses NumPy's or Python's randomness: it draws from {name}. {_REMEDY}"
            raise fault(subject, method, problem, _find_draw(subject, method))
    for _ in range(1, np.clip(_TRACED_OPERATIONS // (len(program) + 1), 2, _TRACES)):
        if trace()[0] != program:
            problem = (
                "is another program each time it is traced, so it uses NumPy's or Python's "
                f"randomness, a clock, or a Python object that it changes. {_REMEDY} Keep whatever "
                "changes in the state."
            )
            raise fault(subject, method, problem, _find_draw(subject, method))
    return shapes


def _generator_states(subject: Any) -> dict[str, bytes]:
    """Snapshot the global generators, and those held by the subject, its classes or its module."""
    states = {"numpy.random": np.random.get_state(), "Python's `random`": random.getstate()}
    holders = [subject, *type(subject).__mro__, sys.modules.get(type(subject).__module__)]
    for holder in holders:
        for name, value in getattr(holder, "__dict__", {}).items():
            if type(value) in (np.random.Generator, np.random.RandomState, random.Random):
                states[f"`{name}`"] = value
    return {name: pickle.dumps(state) for name, state in states.items()}


def _find_draw(subject: Any, method: str) -> str:
    """Point at the first line of the method, or else of another, that reads like a draw."""
    methods = [code for _, code in inspect.getmembers(type(subject), inspect.isfunction)]
    for code in (getattr(type(subject), method), *methods):
        try:
            lines, first = inspect.getsourcelines(code)
        except (OSError, TypeError):
            continue
        for number, line in enumerate(lines, first):
            if _DRAW.search(line) and "key" not in line:
                return f"{inspect.getfile(inspect.unwrap(code))}:{number}: {line.strip()}"
    return ""
