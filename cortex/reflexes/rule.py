"""What a rule is made of."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

# `minor` rules are dropped by the bold appetite; `fussy` ones apply only with the cautious one.
Weight = Literal["firm", "minor", "fussy"]


class Rule(Struct, frozen=True, eq=False):
    reflex: str
    id: str
    action: Literal["ask", "deny"]
    reason: str
    safer: str
    stops: tuple[str, ...] = ()  # commands that must match
    passes: tuple[str, ...] = ()  # ... and look-alikes that must not
    when: tuple[str, ...] = ()  # command patterns, in the language of `shell.matching`
    test: Callable[[Any], object] | None = None  # a further condition on a matching command
    weight: Weight = "firm"
    leaves: bool = False  # once approved, it can only work outside the confinement


class Finding(Struct, frozen=True, gc=False):
    rule: Rule
    matched: str
