"""Wait awake for a moment. In a loop of quick calls, waking a sleeping process costs more than the call does."""

import os
import select
from time import perf_counter

_MOMENT = 200e-6


def spin_poll(poller: "select.poll") -> list[tuple[int, int]]:
    """The poller's events, if any come within the moment."""
    end = perf_counter() + _MOMENT
    while not (events := poller.poll(0)) and perf_counter() < end:
        os.sched_yield()  # the other side may need this very core
    return events
