"""Wait for another process without sleeping, for as long as that pays. The worker and the host both use it.

In a run of quick calls, waking a process on another core costs more than the call does. But spinning helps only while
the other side runs on another core. If it waits for this one, as beside a busy process, it is held up instead. Yielding
the core is no cure: the kernel may hand it straight back, or give a third process a whole time slice.
"""

import os
import select
from time import perf_counter

_SPIN_SECONDS = 200e-6
_BACKOFF = 4
_MOST_SKIPPED = 256


class Spinner:
    """After a spin in vain it leaves out the next, and ever more of them until one succeeds."""

    def __init__(self) -> None:
        self._has_cores = not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) > 1
        self._to_skip = 0
        self._penalty = 1

    def poll(self, poller: "select.poll") -> list[tuple[int, int]]:
        """The events that come within a fraction of a millisecond. If there are none, the caller blocks."""
        if self._to_skip:
            self._to_skip -= 1
            return []
        if not self._has_cores:
            return []
        if events := poller.poll(0):  # this proves nothing, since the other side may have run in our place
            return events
        end = perf_counter() + _SPIN_SECONDS
        while not (events := poller.poll(0)):
            if perf_counter() > end:
                self._to_skip, self._penalty = self._penalty, min(self._penalty * _BACKOFF, _MOST_SKIPPED)
                return []
        self._penalty = 1
        return events
