"""Imports optional libraries, and names the extra that provides a missing one."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Guard the imports of an extra's libraries."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This needs jaxvec's `{extra}` extra: in a clone, run "
            f'`pip install ".[{extra}]"`.',
            name=error.name,
        ) from error
