"""Fit several passages into one budget. Short ones stay whole, and long ones share the rest, head and tail."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# The smallest limits among the clients that carry a result.
MAX_BYTES = 20 * 1024
MAX_LINES = 2000


class Section(NamedTuple):
    head: str
    missing: int = 0  # characters that were dropped before the tail
    tail: str = ""

    @property
    def length(self) -> int:
        return len(self.head) + self.missing + len(self.tail)


def fit(passages: Sequence[Section], max_chars: int, gap: Callable[[int], str]) -> list[str]:
    """Texts that fit when they are joined by line feeds. `gap` words what was left out."""

    def within(share: int) -> list[str] | None:
        texts = [_shortened(passage, share, gap) for passage in passages]
        whole = "\n".join(filter(None, texts))
        fits = len(whole) <= max_chars and whole.count("\n") < MAX_LINES and len(whole.encode()) <= MAX_BYTES
        return texts if fits else None

    most = min(max_chars, MAX_BYTES)
    if best := within(most):
        return best
    low, high = 0, most
    while high - low > 1:
        if texts := within(middle := (low + high) // 2):
            best, low = texts, middle
        else:
            high = middle
    return best or [_shortened(passage, 0, lambda _: "…") for passage in passages]


def _shortened(passage: Section, share: int, gap: Callable[[int], str]) -> str:
    if passage.length <= share and not passage.missing:
        return passage.head
    head = passage.head[: share * 2 // 5]
    tail = (passage.tail or passage.head)[len(head) - share :] if share else ""
    # Whole lines, where that costs little.
    if (cut := head.rfind("\n")) > max(0, len(head) - 200):
        head = head[:cut]
    if 0 <= (cut := tail.find("\n")) < min(200, len(tail) - 1):
        tail = tail[cut + 1 :]
    shortened = "\n".join(filter(None, (head, gap(passage.length - len(head) - len(tail)), tail)))
    return shortened if passage.missing or len(shortened) < passage.length else passage.head
