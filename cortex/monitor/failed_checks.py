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
from cortex.monitor.selections import Selection, selections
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


class _TestRun(NamedTuple):
    seen: Observation
    asked: list[Selection]
    failing: frozenset[str]  # empty unless the output names them all


def failed_checks(ran: Iterable[Command]) -> list[Role]:
    """The kinds of check whose last run failed, in the order of `CHECKS`. The commands are given oldest first."""
    status, red = CheckStatus(), dict[str, _TestRun]()
    for command in ran:
        if not (seen := _as_check(command)):
            continue
        if seen.failed or seen.is_sure:
            red.pop(seen.key, None)
        if seen.role != "tests":
            status.add(seen)
            continue
        # The monitor takes any larger run that names no file for the whole suite, which is too loose for a mark.
        if seen.failed or seen.is_sure:
            status.runs.pop(seen.key, None)
        if seen.failed:
            red[seen.key] = _test_run(command)
        elif seen.is_sure and seen.total != 0 and red:
            red = {key: left for key, run in red.items() if (left := _still_failing(run, _test_run(command)))}
    failing = {seen.role for seen in (*status.failing(), *(run.seen for run in red.values()))}
    return [role for role in CHECKS if role in failing]


def _still_failing(red: _TestRun, green: _TestRun) -> _TestRun | None:
    """What is left of a failed run after a later one has passed."""
    # A suite that names no tests may be set up to leave some out. Then it is too small to hold them.
    is_smaller = green.seen.total is not None and green.seen.total < (red.seen.total or 0)
    asked = [one for one in green.asked if one.targets or one.filters or not is_smaller or one in red.asked]
    if red.asked and all(any(one.includes(other) for one in asked) for other in red.asked):
        return None
    if not (red.failing and red.asked):
        return red
    left = {
        name for name in red.failing if not any(all(one.includes_test(name, to) for to in red.asked) for one in asked)
    }
    return red._replace(failing=frozenset(left)) if left else None


@lru_cache(maxsize=512)
def _test_run(command: Command) -> _TestRun:
    seen, tests = _as_check(command), checks.read_tests(command.output)
    assert seen
    names = tests.failing if tests and len(tests.failing) >= tests.failed else []
    return _TestRun(seen, selections(command.text, tests.runner if tests else ""), frozenset(names))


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
