"""What the fabric must know of an event beyond the monitor's observation, and what it needs from the rules.

Every step of the model passes through this module, so the learning itself is elsewhere and is imported on demand.
"""

import re
from typing import Protocol

from msgspec import Struct

from cortex.monitor.events import CHECKS, Observation
from cortex.types import Kind

NEW_SESSION_AFTER = 4 * 3600  # seconds of pause; `cortex run` uses one session id for ever
# The one feature of each type whose responses Cortex fills with lists of commands.
COMMAND_FEATURES = {"E": "error", "I": "service", "R": "check", "P": "before"}
APPROVAL_FEATURE = "approved"  # in the learned responses of type M that hold the user's answers
# A script that is named after a check, such as `./run_tests.sh` or `python scripts/lint.py`.
_NAMED_CHECK = r"(?:\S+ )??(?:\S*/)?(?:run[-_]?)?(test|lint|build|typecheck)s?(?:\.(?:sh|py|m?js))?(?: |$)"


class Details(Struct, frozen=True, omit_defaults=True):
    """How an event came about. It is stored, so each field must keep its name and its meaning."""

    prefix: str = ""  # what must precede the command to repeat it from the project's root, such as `cd web && `
    in_background: bool = False
    refused: bool = False  # by a rule, the user, a sandbox or a harness; for a program, any part of it
    unfit: bool = False  # it ran, but needed approval, or would have in `enforce` mode, or its text cannot repeat it
    service: str = ""  # the one that it could not reach
    cannot_start: bool = False  # its program, script or target does not exist
    jobs: tuple[tuple[str, "Details"], ...] = ()  # the commands that were started as jobs since the previous event


PLAIN = Details()
Job = tuple[str, Details]


class Rules(Protocol):
    """The rules in force. `cortex.policy.suggestions` implements and explains the methods."""

    def allows_command(self, command: str) -> bool: ...

    def allows_file(self, kind: Kind, path: str) -> bool: ...

    def allow_pattern(self, command: str) -> tuple[str, str] | None: ...


def check_kind(seen: Observation) -> str:
    """Which of the project's checks a command is: `tests`, `typecheck`, `lint` or `build`. Empty if it is none."""
    if not seen.command:
        return ""
    if seen.role in CHECKS:
        return seen.role
    is_candidate = seen.role == "run" and any(word in seen.command for word in ("test", "lint", "build", "typecheck"))
    named = re.match(_NAMED_CHECK, seen.command.rpartition(" && ")[2]) if is_candidate else None
    return named[1].replace("test", "tests") if named else ""


def is_commands(response: object) -> bool:
    """A program may store any JSON value, even for Cortex's own features."""
    return isinstance(response, list) and bool(response) and all(isinstance(line, str) for line in response)


def is_long_program(code: str) -> bool:
    """Whether calling it by name would be clearly shorter than sending it again."""
    return len(code) >= 100 and code.count("\n") + code.count("; ") >= 2
