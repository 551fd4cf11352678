"""How a reflex gains and loses strength."""

from typing import Any

from msgspec import Struct

UNTRIED = 0.5
SERVED = 0.80
HARDENED = 0.90
PRUNED = 0.25
ENOUGH = 5  # observations
SOFTENING = 2  # misses in a row
DAY = 86_400
FRESH = 60  # seconds without decay, or a strength of exactly 0.80 would never be served


class Hit(Struct, frozen=True):
    response: Any
    strength: float
    hardened: bool


class Reflex(Struct, frozen=True):
    id: int
    type: str
    features: dict[str, Any]
    response: Any
    strength: float  # now, after decay
    hits: int
    misses: int
    misses_in_a_row: int
    hardened: bool
    served: bool  # whether it is strong enough for `lookup`
    created_at: float
    last_used: float


def earned(hits: int, misses: int) -> float:
    return hits / (hits + misses + 1) if hits or misses else UNTRIED


def decayed(strength: float, hardened: bool, unused: float, half_life: float) -> float:
    return strength if hardened or unused < FRESH else strength * 0.5 ** (unused / half_life)


def is_hardened(was_hardened: bool, hits: int, misses: int, misses_in_a_row: int) -> bool:
    if misses_in_a_row >= SOFTENING:
        return False
    return was_hardened or (hits + misses >= ENOUGH and earned(hits, misses) >= HARDENED)


def is_served(strength: float, observations: int, misses_in_a_row: int) -> bool:
    return strength >= SERVED and observations >= ENOUGH and misses_in_a_row < SOFTENING


def is_failing(reflex: Reflex) -> bool:
    """By its outcomes alone, however long it has gone unused."""
    return reflex.misses_in_a_row >= SOFTENING or earned(reflex.hits, reflex.misses) < PRUNED
