"""Lets Ctrl-C end a compiled loop.

Python handles a signal on the main thread, between bytecodes. While that thread waits inside a
compiled loop whose callbacks run on XLA's threads, the signal stays pending. But its number is
written at once to the signal wake-up descriptor, where a callback can find it.
"""

import contextlib
import signal
import socket
import sys
import threading
import time

_CHECK_SECONDS = 0.02


class _Watcher:
    def __init__(self) -> None:
        self.sockets: tuple[socket.socket, socket.socket] | None = None
        self.next_check = 0.0
        self.main_was_at: tuple[int, int] | None = None

    def watch(self) -> None:
        """Take the wake-up descriptor, unless it is someone else's."""
        if self.sockets or threading.current_thread() is not threading.main_thread():
            return
        self.sockets = reader, writer = socket.socketpair()
        reader.setblocking(False)
        writer.setblocking(False)
        if (taken := signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(taken)

    def check(self) -> None:
        """Raise KeyboardInterrupt if a Ctrl-C waits for the main thread."""
        if (now := time.monotonic()) < self.next_check or not self.sockets:
            return
        self.next_check = now + _CHECK_SECONDS
        main = threading.main_thread()
        if threading.current_thread() is main:
            self._drain()
            return
        frame = sys._current_frames().get(main.ident or 0)
        was_at, self.main_was_at = self.main_was_at, frame and (id(frame), frame.f_lasti)
        # If the main thread has moved since the last check, it has handled the signal itself.
        pending = signal.SIGINT in self._drain() and was_at == self.main_was_at
        if pending and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            raise KeyboardInterrupt

    def _drain(self) -> bytes:
        """Return the signals that came since the last call."""
        with contextlib.suppress(BlockingIOError):
            return self.sockets[0].recv(4096) if self.sockets else b""
        return b""


_watcher = _Watcher()
watch, check = _watcher.watch, _watcher.check
