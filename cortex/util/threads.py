"""Run code that may never return, and wait for it only as long as the turn lasts; call a function at intervals."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Value = TypeVar("Value")


def in_thread(job: Callable[[], Value]) -> Future[Value]:
    """Start `job` in a daemon thread, which unlike an executor's does not keep the process from exiting."""
    future: Future[Value] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def unless_over(future: Future[Value], is_over: Callable[[], bool]) -> Value:
    """The future's result. Raises InterruptedError if the turn ends first, and leaves the thread to finish."""
    while not wait([future], 0.02).done:
        if is_over():
            future.cancel()
            raise InterruptedError("the turn has ended")
    if (error := future.exception()) and not isinstance(error, Exception):
        raise RuntimeError(f"it raised {error!r}")
    return future.result()


class Ticker:
    """Calls a job at intervals between `start` and `stop`, in a daemon thread. The job must not raise.

    The thread stays for an interval after `stop`, so that a series of short jobs neither starts nor wakes one for each.
    """

    def __init__(self, seconds: float, name: str) -> None:
        self._seconds, self._name = seconds, name
        self._lock = threading.Lock()
        self._job: Callable[[], object] | None = None
        self._has_thread = self._was_started = False

    def start(self, job: Callable[[], object]) -> None:
        """The first call comes within one interval."""
        with self._lock:
            if not self._has_thread:
                threading.Thread(target=self._run, name=self._name, daemon=True).start()
            self._job, self._has_thread, self._was_started = job, True, True

    def stop(self) -> None:
        """Waits for a call that is under way."""
        with self._lock:
            self._job = None

    def _run(self) -> None:
        while True:
            time.sleep(self._seconds)
            with self._lock:
                if self._job:
                    self._job()
                elif not self._was_started:
                    self._has_thread = False
                    return
                self._was_started = False
