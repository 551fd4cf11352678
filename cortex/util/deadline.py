"""A turn's time limit."""

import contextlib
import threading
import time
from collections.abc import Iterator


class Deadline:
    """It is paused while the program waits for approval, or for a command that has a timeout of its own.

    Pauses may overlap, and come from any thread.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_over = False  # the turn has ended, for whatever reason
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = 0.0
        self.start()

    def start(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    def left(self) -> float:
        """In seconds; negative once the time is up."""
        with self._lock:
            return self._deadline - (self._paused_at if self._pauses else time.monotonic())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if not self._pauses:
                self._paused_at = time.monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._deadline += time.monotonic() - self._paused_at
