"""Send a request to a hosted service again after a rate limit, an overload or a lost connection.

The SDKs' own retries are turned off. They count attempts rather than time, miss errors that arrive within a stream,
and cannot tell the run's log that they wait. Only the one request is repeated, so no program runs twice.
"""

import random
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import httpx2
from tenacity import AsyncRetrying, RetryCallState

from cortex.agents.steps.basic import Context, StepError

T = TypeVar("T")

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0  # seconds
_ATTEMPTS_TO_CONNECT = 6  # an address that has never answered is more likely wrong than busy


class Failure(NamedTuple):
    """A failed request that may succeed later."""

    cause: str  # a clause that names the service and the status
    retry_after: float | None = None  # the seconds that the service asked for


def is_transient(status: int) -> bool:
    """Whether waiting may help. 501 and 505 say what a server cannot do at all."""
    return status in (408, 409, 429) or (status >= 500 and status not in (501, 505))


class Retrier:
    """Retries one step's requests to one service. `failure_of` returns None for an error that waiting cannot fix."""

    def __init__(self, context: Context, failure_of: Callable[[BaseException], Failure | None]) -> None:
        self._context, self._failure_of = context, failure_of
        self._has_connected = False

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Returns the first answer. `Context.wait` ends the attempts when the step is cancelled or out of time."""
        try:
            async for attempt in AsyncRetrying(retry=self._should_retry, wait=self._seconds, before_sleep=self._report):
                with attempt:
                    answer = await request()
        except Exception:  # not a cancellation, after which the step's error needs the cause
            self._context.delay.cause = ""
            raise
        self._context.delay.cause = ""
        return answer

    def _should_retry(self, state: RetryCallState) -> bool:
        error = state.outcome.exception() if state.outcome else None
        self._has_connected |= not _is_caused_by(error, httpx2.ConnectError, httpx2.ConnectTimeout)
        if error is None or _is_caused_by(error, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError):
            return False
        if (failure := self._failure_of(error)) is None:
            return False
        self._failure = failure
        return self._has_connected or state.attempt_number < _ATTEMPTS_TO_CONNECT

    def _seconds(self, state: RetryCallState) -> float:
        """How long to wait. Raises StepError if the service asks for more time than the step has."""
        (cause, asked), left = self._failure, self._context.seconds_left
        if asked is None:
            # Waits shrink towards the deadline, so that the end of the step's time is used too.
            longest = min(FIRST_WAIT * 2 ** min(state.attempt_number - 1, 16), LONGEST_WAIT, max(left / 2, FIRST_WAIT))
            return random.uniform(longest / 2, longest)
        if asked > max(left, FIRST_WAIT):
            raise StepError(f"{cause}; it asks for a wait of {asked:.0f} s, and the step has {max(left, 0):.0f} s left")
        # The growing floor keeps a server that always says "at once" from being flooded.
        floor = min(state.attempt_number * FIRST_WAIT / 20, LONGEST_WAIT)
        return max(asked, floor) + random.uniform(0, min(asked, max(left - asked, 0), 4) / 4)

    def _report(self, state: RetryCallState) -> None:
        self._context.delay.cause = cause = self._failure.cause
        seconds = round(state.upcoming_sleep, 3)
        text = f"waiting {seconds:.1f} s to retry, because {cause}"
        self._context.emit({"type": "retry", "attempt": state.attempt_number, "seconds": seconds, "text": text})


def _is_caused_by(error: BaseException | None, *kinds: type[Exception]) -> bool:
    return error is not None and (isinstance(error, kinds) or _is_caused_by(error.__cause__, *kinds))
