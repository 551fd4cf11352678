"""Wait for another process without sleeping, for as long as that pays. The worker and the host both use it.

In a run of quick calls, waking a process on an idle core costs more than the call does. But spinning helps only while
there are cores enough. On one core the kernel may not hand over to the other side, and beside a busy process a yield
gives away a whole time slice. Blocking is cheap in both cases, since no core is idle.
"""

import os
import select
from time import perf_counter

_SPIN_SECONDS = 600e-6  # well over a call that passes a project rule, and well under a time slice
_BACKOFF = 4
_MOST_SKIPPED = 1024


class Spinner:
    """After a spin that took too long it leaves out the next, and ever more of them unless most succeed."""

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
        end = perf_counter() + _SPIN_SECONDS
        while not (events := poller.poll(0)):
            os.sched_yield()  # a project rule's process may need this very core
            if perf_counter() > end:
                self._to_skip, self._penalty = self._penalty, min(self._penalty * _BACKOFF, _MOST_SKIPPED)
                return []
        if self._penalty > 1:
            self._penalty -= 1
        return events
