"""Calls that are begun now and collected later, and the errors of calling out of order."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import gymnasium
import jax

from jaxvec.errors import ClosedError, JaxvecError

# JAX's context managers that change a step. Each holds only on the thread that entered it.
_SETTINGS: Any = (
    jax.debug_infs,
    jax.debug_nans,
    jax.default_device,
    jax.default_matmul_precision,
    jax.enable_x64,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    jax.threefry_partitionable,
)


class CallOrderError(JaxvecError, RuntimeError):
    """An export's methods were called in an order that has no meaning."""


class ResetNeededError(CallOrderError, gymnasium.error.ResetNeeded):
    """An export was used before its first reset."""


class ExportClosedError(ClosedError, gymnasium.error.ClosedEnvironmentError):
    """An export was used after `close`."""


class Pending:
    """At most one call, from its `name_async` to its `name_wait`."""

    def __init__(self) -> None:
        self.name: str | None = None
        self._future: Future[Any] = Future()

    def begin(self, name: str, fn: Callable[..., Any], *args: Any, threaded: bool = True) -> None:
        """Run `fn` on another thread; compiled code and workers do not hold the GIL."""
        self.check_none(f"{name}_async")
        if threaded:
            self._future = self._thread.submit(
                _with_settings, [x.value for x in _SETTINGS], fn, *args
            )
        else:
            self._future = Future()
            self._future.set_result(fn(*args))
        self.name = name

    def collect(self, name: str, timeout: float | None = None) -> Any:
        if self.name != name:
            raise CallOrderError(f"{name}_wait() has nothing to wait for: call {name}_async first.")
        if not self.settle(timeout):
            raise TimeoutError(f"{name}_wait() timed out after {timeout:g} seconds. Call it again.")
        self.name = None
        return self._future.result()

    def settle(self, timeout: float | None = None) -> bool:
        """Wait for the call to end, and say whether it has."""
        return self.name is None or self._future.done() or bool(wait([self._future], timeout).done)

    def discard(self) -> None:
        self.settle()
        self.name = None

    def check_none(self, user: str) -> None:
        if self.name:
            raise CallOrderError(
                f"`{user}` cannot run while a {self.name} is pending: call {self.name}_wait first."
            )

    def close(self) -> None:
        self.discard()
        if thread := vars(self).pop("_thread", None):
            thread.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_none("A copy")
        return Pending, ()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "jaxvec")


def _with_settings(values: list[Any], fn: Callable[..., Any], *args: Any) -> Any:
    with ExitStack() as stack:
        for setting, value in zip(_SETTINGS, values, strict=True):
            if setting.value != value:
                stack.enter_context(setting(value))
        return fn(*args)
