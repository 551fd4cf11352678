"""Wait for code that is not ours, and that may never return, for no longer than the turn lasts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Value = TypeVar("Value")


def in_thread(job: Callable[[], Value]) -> Future[Value]:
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
    """Raises InterruptedError when the turn ends first. A thread cannot be stopped, so it is left to finish."""
    while not wait([future], 0.02).done:
        if is_over():
            future.cancel()
            raise InterruptedError("the turn has ended")
    if (error := future.exception()) and not isinstance(error, Exception):
        raise RuntimeError(f"it raised {error!r}")
    return future.result()
