"""Tell which checks a turn left failing, from the commands that the journal has of it.

A program that runs failing tests still ends `ok`. Nothing is stored for this, so it works on every turn ever recorded.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cortex.monitor import commands
from cortex.monitor.check_status import CheckStatus
from cortex.monitor.events import CHECKS, Event, Observation, Role
from cortex.monitor.observations import observe
from cortex_sdk import checks

# Programs whose exit code 1 is an answer and not a failure.
_QUESTION = re.compile(r"(?:! )?(?:[ef]?grep|rg|ag|git grep|test|\[\[?|diff|cmp) ")
# A project's own script, such as `./run_tests.sh` or `python test_a.py`, whose output no reader knows.
_TEST_SCRIPT = re.compile(
    r"(?:(?:python[\d.]*|node|ruby|(?:ba)?sh) )?(?:\S*[/_.-])?(?:run)?tests?(?:[_.-][^\s/]*)?(?: |$)"
)


class Command(NamedTuple):
    """A command that has ended."""

    text: str
    output: str  # its end
    exit_code: int | None  # None where a harness reports none


def failed_checks(ran: Iterable[Command]) -> list[Role]:
    """The kinds of check whose last run failed, in the order of `CHECKS`. The commands are given oldest first."""
    status = CheckStatus()
    for seen in filter(None, map(_as_check, ran)):
        status.add(seen)
        if seen.is_sure and not seen.failed:
            status.runs = {key: run for key, run in status.runs.items() if not _reran(seen, run.seen)}
    failing = {seen.role for seen in status.failing()}
    return [role for role in CHECKS if role in failing]


def _reran(green: Observation, red: Observation) -> bool:
    """Whether a passing run names every test that failed, or their files, which is how a fix is often checked."""
    if green.role != red.role or not red.failing or (green.total or 0) < (red.problems or 0):
        return False
    named = {word.strip("'\"").removeprefix("./") for word in green.command.split()}
    return all(name in named or ("-k" not in named and name.partition("::")[0] in named) for name in red.failing)


@lru_cache(maxsize=512)  # a live page asks about the same turns every two seconds
def _as_check(command: Command) -> Observation | None:
    """What the monitor sees in a command, if that is a check. A failure is put down to the right part of it."""
    kind, exit_code = commands.read(command.text), command.exit_code
    if kind.role in ("look", "wait"):
        return None
    parts = commands.simple_commands(command.text[:4000]) or [""]
    if all(_QUESTION.match(part) or commands.read(part).role == "look" for part in parts):
        return None  # to the monitor, `test "$a" = b` runs tests
    if exit_code and kind.hides_exit and _QUESTION.match(parts[-1]):
        exit_code = None  # `pytest | grep FAILED`
    seen = observe(Event("Bash", command.text, output=command.output, exit_code=exit_code), str)
    if seen.role == "run" and _TEST_SCRIPT.match(parts[-1]) and not _QUESTION.match(parts[-1]):
        seen.role = "tests"
    if seen.role not in CHECKS:
        return None
    if seen.role != "tests":
        seen.is_sure |= not seen.failed  # a build has no summary to go by
    elif seen.total and not seen.problems and len(parts) > 1:
        _blame_another_part(seen, parts, command.output)
    return seen


def _blame_another_part(seen: Observation, parts: list[str], output: str) -> None:
    """The tests passed. In `pytest && mypy` or `pytest && git commit`, something else may have failed."""
    roles = [commands.read(part).role for part in parts]
    others = [role for role in roles if role in CHECKS and role != "tests"]
    reports = [one for one in checks.read_diagnostics(checks.plain(output)) if one.errors] if others else []
    if reports:
        seen.role, seen.failed = "typecheck" if reports[0].tool in ("mypy", "tsc") else "lint", True
    elif seen.failed and roles[-1] not in ("tests", "run"):
        seen.role, seen.failed = (others[-1], True) if roles[-1] in CHECKS else ("tests", False)
