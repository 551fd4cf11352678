"""Bounds on how much, and how often, a caller may send."""

import math
import time
from collections.abc import Callable

from fastapi import HTTPException, Request


class Rate:
    """A bucket for each name, which holds a minute's calls and refills evenly. For the event loop's thread."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, name: str) -> int:
        """The seconds until a call would pass; 0 if this one does, and then it counts."""
        if not self.per_minute:
            return 0
        now = self._clock()
        left, then = self._buckets.get(name, (self.per_minute, now))
        left = min(self.per_minute, left + (now - then) * self.per_minute / 60)
        if left < 1:
            return math.ceil((1 - left) * 60 / self.per_minute)
        self._buckets[name] = (left - 1, now)
        return 0


async def read_body(request: Request, largest: int) -> bytes:
    """Counts as it reads, since a chunked body declares no length."""
    too_large = HTTPException(413, f"the body is larger than {largest >> 10:,} KiB")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest:
            raise too_large
    return bytes(body)
