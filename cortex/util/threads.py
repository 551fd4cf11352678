"""Run code that may never return, such as a user's callback, and wait for it only as long as the turn lasts."""

import threading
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
