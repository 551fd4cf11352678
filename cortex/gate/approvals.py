"""Get an answer to an `ask`: from an earlier approval, from `cortex allow`, or from the session's `approve`."""

import hashlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Literal

from cortex.result import Request
from cortex.store.permits import Permits
from cortex.types import NobodyToAsk, Operation
from cortex.util.threads import in_thread, unless_over

Approve = Callable[[Request], bool]
Answer = Literal["yes", "no", "nobody"]


class Approvals:
    """One for each session."""

    def __init__(self, permits: Permits, approve: Approve | None, session: str) -> None:
        self.permits = permits
        self.session = session
        self.agent = ""  # the saved agent whose run the session is
        self._approve = approve
        self._remembered: set[tuple[str, ...]] = set()
        self._one_at_a_time = threading.Lock()

    @property
    def holder(self) -> str:
        """Who alone can use the permits that are offered. For a saved agent a retry is a new run."""
        return f"agent {self.agent}" if self.agent else f"session {self.session}"

    def answer(self, request: Request, rules: tuple[str, ...], mark: str, is_over: Callable[[], bool]) -> Answer:
        """Blocks until there is one, or the turn is over. An exception from `approve` is passed on."""
        with self._one_at_a_time:
            if (rules in self._remembered and not request.unconfined) or self.permits.use(mark):
                return "yes"
            if self._approve is None or is_over():
                return "nobody"
            try:
                approved = unless_over(in_thread(partial(self._approve, request)), is_over) and not is_over()
            except (NobodyToAsk, InterruptedError):
                return "nobody"
            if approved and request.remembered:
                self._remembered.add(rules)
            return "yes" if approved else "no"


def fingerprint(op: Operation, description: str, holder: str) -> str:
    """The same only for a retry by the same session. It has in full what the description may shorten."""
    parts = (holder, op.kind, description, op.paths, op.content, op.replaced, op.detail, op.stdin or b"", op.unconfined)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
