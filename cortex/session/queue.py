"""The turns of one session run in the order in which they were sent."""

import contextlib
import threading
from collections.abc import Iterator

from cortex.sandbox.worker_loop import Wakeup


class QueueEntry:
    def __init__(self) -> None:
        self.cancelled = False

    def is_cancelled(self) -> bool:
        return self.cancelled


class Queue:
    def __init__(self) -> None:
        self.wakeup = Wakeup()
        self._changed = threading.Condition()
        self._tickets: list[QueueEntry] = []

    def join(self) -> QueueEntry:
        with self._changed:
            self._tickets.append(ticket := QueueEntry())
        return ticket

    @contextlib.contextmanager
    def served(self, ticket: QueueEntry) -> Iterator[None]:
        """The block starts when the ticket is first in line, or has been cancelled."""
        try:
            with self._changed:
                self._changed.wait_for(lambda: ticket.cancelled or self._tickets[0] is ticket)
            yield
        finally:
            with self._changed:
                self._tickets.remove(ticket)
                self._changed.notify_all()

    def cancel(self, ticket: QueueEntry | None = None) -> None:
        """Without a ticket, the turn that is running."""
        with self._changed:
            for chosen in [ticket] if ticket else self._tickets[:1]:
                chosen.cancelled = True
            self._changed.notify_all()
        self.wakeup.ring()

    def empty(self) -> None:
        with self._changed:
            for ticket in self._tickets:
                self.cancel(ticket)
            self._changed.wait_for(lambda: not self._tickets, 10)
