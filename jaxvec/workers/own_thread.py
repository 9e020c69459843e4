"""Makes and runs a `Group` on one thread.

JAX calls back from any of its threads, and some envs work only on the thread that made them: those
with an OpenGL context or a SQLite connection, say.
"""

import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from jaxvec.workers.buffers import Buffers, Plan
from jaxvec.workers.group import Group
from jaxvec.workers.runner import Factory, Infos, LaneSpaces

Reply = SimpleQueue[tuple[Any, BaseException | None]]


class OwnThread:
    controls_lanes = True

    def __init__(self, factories: Sequence[Factory]) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._was_interrupted = False
        # A daemon is still running at exit, when the envs are closed.
        self._thread = threading.Thread(
            target=_serve, args=[self._jobs], name="jaxvec", daemon=True
        )
        self._thread.start()
        try:
            self.group: Group = self._run(Group, factories)
        except BaseException:
            self._jobs.put(None)
            raise

    def spaces(self) -> list[LaneSpaces]:
        return self._run(self.group.spaces)

    def time_limit(self) -> int | None:
        return self._run(self.group.time_limit)

    def ask_spare(self, factory: Factory, fn: Callable[[Any], Any]) -> Any:
        return self._run(self.group.ask_spare, factory, fn)

    def attach(self, plan: Plan) -> Buffers:
        return self.group.attach(plan)

    def give_objects(self, rows: Sequence[Any]) -> None:
        self._run(self.group.give_objects, rows)

    def info_names(self) -> dict[str, bool]:
        return self.group.info_names()

    def settle(self) -> None:
        if self._was_interrupted:
            self._run(self.group.settle)

    def step(self, keep_infos: bool) -> Infos | None:
        # Changing threads twice takes as long as several light envs do.
        if self.group.suits_any_thread:
            return self.group.step(keep_infos)
        return self._run(self.group.step, keep_infos)

    def begin_step(self, keep_infos: bool) -> Callable[[], Infos | None]:
        return self._begin(self.group.step, keep_infos)

    def reset(self, seeds: Sequence[int] | None, options: Any, keep_infos: bool) -> Infos | None:
        return self._run(self.group.reset, seeds, options, keep_infos)

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        return self._run(self.group.call, name, args, kwargs, lanes)

    def get_attr(self, name: str) -> list[Any]:
        return self._run(self.group.get_attr, name)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        self._run(self.group.set_attr, name, values)

    def close(self) -> None:
        try:
            self._run(self.group.close)
        finally:
            self._jobs.put(None)

    def _run(self, fn: Callable[..., Any], *args: Any) -> Any:
        # The garbage collector may close the envs from their own thread.
        if threading.current_thread() is self._thread:
            return fn(*args)
        return self._begin(fn, *args)()

    def _begin(self, fn: Callable[..., Any], *args: Any) -> Callable[[], Any]:
        reply: Reply = SimpleQueue()
        self._was_interrupted = True
        self._jobs.put((reply, fn, args))
        return partial(self._end, reply)

    def _end(self, reply: Reply) -> Any:
        result, error = reply.get()
        self._was_interrupted = False
        if error is not None:
            raise error
        return result


def is_importing() -> bool:
    """During an import, another thread that needed the same module would wait for ever."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_globals.get("__name__") == "importlib._bootstrap" for frame in frames)


def _serve(jobs: SimpleQueue[Any]) -> None:
    for reply, fn, args in iter(jobs.get, None):
        try:
            reply.put((fn(*args), None))
        except BaseException as error:
            reply.put((None, error))
