"""The definition of a built-in rule.

This is a module of its own because the tables in `rules/`, the shell analysis and the catalogue all import it.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

# A `firm` rule always applies, a `minor` one unless the appetite is bold, and a `fussy` one only if it is cautious.
Weight = Literal["firm", "minor", "fussy"]


class Rule(Struct, frozen=True, eq=False):
    """A reason to deny an operation or to ask. Without `when`, other code decides when it fires."""

    reflex: str  # the name of its group, such as `keep-work`
    id: str
    action: Literal["ask", "deny"]
    reason: str  # why it fired, for the model and the user
    safer: str  # what to do instead
    stops: tuple[str, ...] = ()  # example commands that it must fire on; the tests try each
    passes: tuple[str, ...] = ()  # similar commands that it must not fire on
    when: tuple[str, ...] = ()  # the commands that it fires on, as patterns in the language of `shell.matching`
    test: Callable[[Any], object] | None = None  # a further condition on such a command
    weight: Weight = "firm"
    needs_unconfined: bool = False  # whether the command, once approved, must run outside the sandbox to work


class Finding(Struct, frozen=True, gc=False):
    """A rule that fired, and the command or path that it fired on."""

    rule: Rule
    matched: str
