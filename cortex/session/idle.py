"""Find the sessions that nobody is using, and have them give back what they can make again.

A session is busy, waiting or asleep. It falls asleep once it has waited for `IDLE_SECONDS`, or sooner if too many
others wait, so that a host's memory and descriptors follow its active sessions. One thread serves them all, and ends
when all are asleep. Waking takes no work here, since each part of a session starts again on its next use.
"""

import contextlib
import os
import resource
import threading
import time
import weakref
from collections.abc import Callable, Iterator

from cortex.util import log
from cortex_sdk import kernel

IDLE_SECONDS = 20.0
MAX_WAITING = 64
FEW_SESSIONS = 3  # as many as the MCP server keeps open; see `are_few`
_DESCRIPTORS_A_SESSION = 32  # about twice what one needs, which leaves room for the application's own
_BACKLOG = 4  # sessions beyond the limit; with more, a caller does the thread's work before its own


class IdleWatch:
    """Calls `release` while its session is not in use: never during a `busy` block, and never after `close`.

    `release` returns False if something had to stay, such as a job's processes, and is then called again later.
    """

    def __init__(self, release: Callable[[], bool]) -> None:
        self._release: Callable[[], bool] | None = release
        self._lock = threading.RLock()  # held during `release`
        self._users = 0
        _open.add(self)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """The block starts once a release that has begun is over. Blocks may overlap."""
        with self._lock:
            self._users += 1
        try:
            _timer.pause(self)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._release and not self._users:
                    _timer.start(self)

    def close(self) -> None:
        with self._lock:
            self._release = None
        _open.discard(self)
        _timer.forget(self)

    def sleep(self) -> None:
        """Release now, unless the session is in use."""
        with self._lock:
            if self._release and not self._users:
                is_done = False
                with log.log_errors("an idle session was not released"):
                    is_done = self._release()
                if is_done:
                    _timer.forget(self)
                else:
                    _timer.start(self, is_partly_asleep=True)


_open: "weakref.WeakSet[IdleWatch]" = weakref.WeakSet()


def are_few() -> bool:
    """Whether the host has so few sessions that each may keep what is slow to start, or would be missed."""
    return len(_open) <= FEW_SESSIONS


class _Timer:
    """It takes no session's lock while it holds its own."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._watched: set[IdleWatch] = set()  # the next two, and those that have been busy since they were there
        # With the time since which each is there, oldest first.
        self._waiting: dict[IdleWatch, float] = {}
        self._partly_asleep: dict[IdleWatch, float] = {}
        self._has_thread = False
        self._limit = MAX_WAITING

    def start(self, watch: IdleWatch, *, is_partly_asleep: bool = False) -> None:
        with self._changed:
            self._unlist(watch)
            (self._partly_asleep if is_partly_asleep else self._waiting)[watch] = time.monotonic()
            if watch not in self._watched or len(self._waiting) > self._limit:
                self._watched.add(watch)
                descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                self._limit = min(MAX_WAITING, max(descriptors // _DESCRIPTORS_A_SESSION, 1))
                self._changed.notify()
            if not self._has_thread:
                with contextlib.suppress(RuntimeError):  # no thread can be started now; the next call tries again
                    threading.Thread(target=self._run, name="cortex-idle", daemon=True).start()
                    self._has_thread = True

    def pause(self, watch: IdleWatch) -> None:
        self._unlist(watch)
        if len(self._waiting) > self._limit + _BACKLOG and (other := self._take_due()[0]):
            other.sleep()

    def forget(self, watch: IdleWatch) -> None:
        with self._changed:
            self._unlist(watch)
            self._watched.discard(watch)
            if not self._watched:
                self._changed.notify()

    def _unlist(self, watch: IdleWatch) -> None:
        with self._changed:
            self._waiting.pop(watch, None)
            self._partly_asleep.pop(watch, None)

    def _take_due(self) -> tuple[IdleWatch | None, float]:
        """A session that should sleep now, or else the seconds until one may."""
        with self._changed:
            pause = IDLE_SECONDS
            for watches in (self._waiting, self._partly_asleep):
                if watch := next(iter(watches), None):
                    left = watches.get(watch, 0) + IDLE_SECONDS - time.monotonic()
                    if left <= 0 or len(self._waiting) > self._limit:
                        self._unlist(watch)
                        return watch, 0
                    pause = min(pause, left)
            return None, pause

    def _run(self) -> None:
        has_released = False
        while True:
            with self._changed:
                watch, pause = self._take_due()
                if not (watch or has_released):
                    if not self._watched:
                        self._has_thread = False
                        return
                    self._changed.wait(pause)
                    continue
            if watch:
                watch.sleep()
            elif len(self._waiting) < self._limit and hasattr(kernel.libc, "malloc_trim"):
                kernel.libc.malloc_trim(0)  # glibc keeps what was freed in the middle of its heap
            has_released = bool(watch)


def _start_anew() -> None:
    """A fork of the host has no such thread, and must not release its parent's sessions."""
    global _timer
    _timer = _Timer()
    _open.clear()


_timer = _Timer()
os.register_at_fork(after_in_child=_start_anew)
