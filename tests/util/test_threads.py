"""`Ticker`."""

import threading

from cortex.util.threads import Ticker
from support import eventually


def is_running(name):
    return any(thread.name == name for thread in threading.enumerate())


def test_a_job_is_called_until_it_is_stopped_and_the_thread_then_ends():
    ticker, calls = Ticker(0.005, "ticker-under-test"), []
    for _ in range(2):  # the second time needs a new thread
        ticker.start(lambda: calls.append(None))
        eventually(lambda: len(calls) >= 3)
        ticker.stop()
        calls.clear()
        eventually(lambda: not is_running("ticker-under-test"))
        assert calls == []


def test_stopping_waits_for_the_call_that_is_under_way():
    ticker, has_begun, order = Ticker(0.005, "ticker"), threading.Event(), []

    def job():
        if not has_begun.is_set():
            has_begun.set()
            threading.Event().wait(0.05)
            order.append("called")

    ticker.start(job)
    assert has_begun.wait(30)
    ticker.stop()
    assert order == ["called"]
