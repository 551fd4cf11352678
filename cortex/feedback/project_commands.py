"""Types R and P: learn the commands that run a project's checks and the set-up that they need, and tell later sessions.

    Type  Features                  A hit                                  A miss
    R     {"check": kind}           the command passes                     it cannot start
    P     {"before": "first check"} it ran before the first check passed   that check passed without it, or it failed

A check that starts and finds problems counts as neither. The response is a list of commands, for R a list of one.
"""

import re
from collections.abc import Iterator, Sequence

from cortex.fabric.strength import PRUNED, Reflex
from cortex.feedback.actions import MOST_COMMANDS, Action, formats, has_effect, normalized, only_reports
from cortex.feedback.command_text import is_named_like_set_up
from cortex.feedback.details import check_kind
from cortex.feedback.knowledge import Knowledge, Outcome
from cortex.monitor import commands
from cortex.monitor.events import CHECKS
from cortex_prompts import render

_SET_UP = {"before": "first check"}
_LONGEST = 200  # characters of a command
_RUNS_NO_CHECK = r" --(?:co|collect-only|listTests|no-run|watch)\b|\b(?:clean|install)\b"
# It selects single tests or files, which suits one task and not the next.
_SELECTS = (
    r"::| -k | -t | -run[ =]| --(?:lf|last-failed|grep|filter)\b|test_\w+|_test\b|\.(?:test|spec)\."
    r"|(?:pytest|mypy|pyright|check|lint|flake8|py_compile|tsc|cc|g\+\+|clang|javac|rustc) .*"
    r"\.(?:py|[jt]sx?|c|cpp|java|rs)\b"
)


def check_outcomes(knowledge: Knowledge, past: Sequence[Action], now: Action) -> Iterator[Outcome]:
    """What this run shows about the command for a check."""
    if now.details.cannot_start:
        yield from (Outcome.of(known, False) for known in _known_as(knowledge, now))
    if not _is_passed_check(now) or now.details.unfit:
        return
    features, line = {"check": check_kind(now.seen)}, commands.read(now.line).normalized
    rivals = knowledge.commands("R", features)
    if same := [known for known in rivals if known.response == [line]]:
        yield Outcome.of(same[0], True)
        return
    is_needless = _is_narrow(line) and any(map(_is_current, rivals))
    if not is_needless and _only_checks(now, line) and knowledge.is_harmless([line]):
        yield Outcome("R", features, [line], True)


def set_up_outcomes(knowledge: Knowledge, past: Sequence[Action], now: Action) -> Iterator[Outcome]:
    """What this run shows about the set-up. `past` must reach back to the start of the session."""
    if not now.seen.command or not (now.has_failed or _is_passed_check(now)) or any(map(_is_passed_check, past)):
        return
    known = knowledge.commands("P", _SET_UP)
    if now.has_failed:
        yield from (Outcome.of(one, False) for one in known if normalized([now.line]) <= normalized(one.response))
        return
    ran = normalized(action.line for action in past if action.seen.command and not action.has_failed)
    used = [one for one in known if normalized(one.response) <= ran]
    yield from (Outcome.of(one, one in used) for one in known if one in used or one.misses_in_a_row < 2)
    steps = _set_up_in(past, now)
    lines = list(dict.fromkeys(action.line for action in steps if action.could_fix))
    is_covered = any(normalized(lines) <= normalized(one.response) for one in used)
    is_fit = all(not action.details.unfit and len(action.line) <= _LONGEST for action in steps)
    is_new = 0 < len(lines) <= MOST_COMMANDS and not is_covered
    if is_new and is_fit and knowledge.is_harmless(lines) and knowledge.is_allowed([one.line for one in steps]):
        yield Outcome("P", _SET_UP, lines, True)


def _set_up_in(past: Sequence[Action], check: Action) -> list[Action]:
    """The commands that are named like set-up or start a job, and those that alone made this check pass.

    After an edit, a command is more likely part of the task. So there it counts only after a check that could not run.
    A move to other code is like an edit once a check has failed. Before that, it only picks the code to work on.
    """
    steps: list[Action] = []
    checks = (at for at, one in enumerate(past) if check_kind(one.seen) or one.identity == check.identity)
    failed_at = next((at for at in checks if past[at].has_failed), len(past))
    edits = [one.changes_code if at >= failed_at else one.is_edit for at, one in enumerate([*past, check])]
    is_unedited = not any(edits)
    is_early, is_fixing = True, False
    for action, is_edit in zip(past, edits, strict=False):
        is_early &= not is_edit
        if action.has_failed:
            is_early |= bool(check_kind(action.seen)) and not _has_found_problems(action)
            is_fixing |= is_unedited and action.identity == check.identity
        elif action.has_effect and not action.changes_code:
            prepares = action.details.in_background or is_named_like_set_up(action.seen.command)
            if is_fixing or (is_early and prepares):
                steps.append(action)
    # What needed approval may be what made the check pass.
    return [] if is_fixing and any(action.details.unfit for action in past) else steps


def _has_found_problems(check: Action) -> bool:
    """Whether some tests passed, or a linter listed its findings. Then the check itself is in working order."""
    seen = check.seen
    return (
        seen.problems is not None and (seen.total is None or seen.total > seen.problems) and not check.details.service
    )


def introduction(knowledge: Knowledge) -> list[str]:
    """The lines for the start of a session: the commands for the checks, and the set-up."""
    lines = []
    found = {kind: knowledge.best(filter(_is_current, _ranked(knowledge, kind))) for kind in CHECKS}
    if checks := [f"{kind} `{knowledge.shown(one.response[0])}`" for kind, one in found.items() if one]:
        lines.append(render("fabric.checks", commands=", ".join(checks)))
    fullest_first = sorted(knowledge.commands("P", _SET_UP), key=lambda one: -len(one.response))
    if set_up := knowledge.best(filter(_is_current, fullest_first)):
        lines.append(render("fabric.set_up", commands=", ".join(f"`{knowledge.shown(it)}`" for it in set_up.response)))
        if any(line.endswith("&") for line in set_up.response):
            lines.append(render("fabric.job_hint"))
    return lines


def other_command(knowledge: Knowledge, failed: Action, learned_before: float) -> tuple[Reflex, str] | None:
    """For a check that cannot start: the command that did work, with its hint."""
    if not failed.details.cannot_start:
        return None
    same = _known_as(knowledge, failed)
    kind = check_kind(failed.seen) or next((str(one.features["check"]) for one in same), "")
    others = [one for one in _ranked(knowledge, kind) if one not in same and one.created_at < learned_before]
    if kind in CHECKS and (found := knowledge.best(others)):
        return found, render("fabric.other_check", kind=kind, command=knowledge.shown(found.response[0]))
    return None


def _known_as(knowledge: Knowledge, action: Action) -> list[Reflex]:
    line = commands.read(action.line).normalized
    return [one for kind in CHECKS for one in knowledge.commands("R", {"check": kind}) if one.response == [line]]


def _ranked(knowledge: Knowledge, kind: str) -> list[Reflex]:
    """A check's commands, the best first: one that started last time, then one that runs everything."""
    found = (one for one in knowledge.commands("R", {"check": kind}) if len(one.response) == 1)
    short = (one for one in found if len(one.response[0]) <= _LONGEST)
    return sorted(short, key=lambda one: (one.misses_in_a_row > 0, _is_narrow(one.response[0])))


def _is_current(known: Reflex) -> bool:
    """Nothing has gone wrong when a session starts, so it is told only what is recent and worked last time."""
    return known.hits > 0 and not known.misses_in_a_row and known.strength >= PRUNED


def _is_passed_check(action: Action) -> bool:
    seen = action.seen
    if not (check_kind(seen) and seen.is_sure) or action.has_failed or action.details.in_background:
        return False
    return seen.total != 0 and not only_reports(seen.command) and not re.search(_RUNS_NO_CHECK, seen.command)


def _only_checks(action: Action, line: str) -> bool:
    """Whether the command is short, and does nothing but prepare its shell and run one program."""
    if action.seen.changes or "\n" in action.seen.command or len(line) > _LONGEST or formats(action.seen.command):
        return False
    pieces = commands.simple_commands(action.seen.command)
    working = [piece for piece in pieces if commands.read(piece).role != "look"]
    prepares = ("export ", "source ", ". ")
    return len(working) == 1 and not any(
        has_effect(p) for p in pieces if p not in working and not p.startswith(prepares)
    )


def _is_narrow(line: str) -> bool:
    return bool(re.search(_SELECTS, line))
