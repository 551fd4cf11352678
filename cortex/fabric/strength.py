"""The record of a learned response, and the rules by which it gains and loses strength.

Strength is hits / (hits + misses + 1). It halves with each half-life for which the response goes unused.

    State     Condition                                    Effect
    learning  neither of the next two                      `lookup` does not return it
    served    strength 0.80 or more, after 5 observations  `lookup` and `route` return it
    hardened  has reached 0.90, after 5 observations       it does not decay, and answers when every fallback is down
    weak      strength under 0.25, and not hardened        `maintain` removes it

Two misses in a row end both serving and hardening, until the next hit. An index in `storage` and the queries in
`served` repeat the condition for serving in SQL, so changing it needs a migration.
"""

from typing import Any

from msgspec import Struct

UNTRIED = 0.5  # the strength before any observation
SERVED = 0.80
HARDENED = 0.90
PRUNED = 0.25
MIN_OBSERVATIONS = 5
SOFTENING_MISSES = 2  # in a row
DAY = 86_400
DECAY_GRACE = 60  # seconds without decay; otherwise a strength of exactly 0.80 would never be served


class Hit(Struct, frozen=True):
    """What `Fabric.lookup` finds.

    Attributes:
        response: The JSON value that was given to `observe`.
        strength: Its strength now, from 0.80 to 1.
        hardened: Whether it has been right so often that it no longer decays.

    >>> from cortex.fabric import Fabric
    >>> with Fabric(":memory:") as fabric:
    ...     for _ in range(9):
    ...         _ = fabric.observe("R", {"lang": "en"}, "coder")
    ...     fabric.lookup("R", {"lang": "en"})
    Hit(response='coder', strength=0.9, hardened=True)
    """

    response: Any
    strength: float
    hardened: bool


class Reflex(Struct, frozen=True):
    """The record of one learned response, as it was when it was read.

    Attributes:
        id: Its number, for `Fabric.forget`.
        type: One of the letters R, I, E, C, M and P; see `Fabric`.
        features: The situation that it responds to.
        response: Any JSON value.
        strength: From 0 to 1: hits / (hits + misses + 1), less any decay. It is 0.5 before the first observation.
        hits: How often it worked.
        misses: How often it failed.
        misses_in_a_row: The misses since the last hit. With two it is neither served nor hardened.
        hardened: Whether it has been right so often that it no longer decays.
        served: Whether it is strong enough for `lookup` and `route`.
        created_at: When it was first recorded, in seconds since the epoch.
        last_used: When it was last observed, or served by `route`. Decay starts from then.

    >>> from cortex.fabric import Fabric
    >>> with Fabric(":memory:") as fabric:
    ...     reflex = fabric.observe("I", {"service": "db"}, ["restart"])
    >>> reflex.response, reflex.hits, reflex.strength, reflex.served
    (['restart'], 1, 0.5, False)
    """

    id: int
    type: str
    features: dict[str, Any]
    response: Any
    strength: float
    hits: int
    misses: int
    misses_in_a_row: int
    hardened: bool
    served: bool
    created_at: float
    last_used: float


def earned(hits: int, misses: int) -> float:
    """The strength before decay."""
    return hits / (hits + misses + 1) if hits or misses else UNTRIED


def decayed(strength: float, hardened: bool, unused: float, half_life: float) -> float:
    """The strength after `unused` seconds. `half_life` is in seconds too."""
    return strength if hardened or unused < DECAY_GRACE else strength * 0.5 ** (unused / half_life)


def is_hardened(was_hardened: bool, hits: int, misses: int, misses_in_a_row: int) -> bool:
    if misses_in_a_row >= SOFTENING_MISSES:
        return False
    return was_hardened or (hits + misses >= MIN_OBSERVATIONS and earned(hits, misses) >= HARDENED)


def is_served(strength: float, observations: int, misses_in_a_row: int) -> bool:
    return strength >= SERVED and observations >= MIN_OBSERVATIONS and misses_in_a_row < SOFTENING_MISSES


def is_failing(reflex: Reflex) -> bool:
    """Whether its outcomes are bad. Decay is left out, so a good response that is merely old is not failing."""
    return reflex.misses_in_a_row >= SOFTENING_MISSES or earned(reflex.hits, reflex.misses) < PRUNED
