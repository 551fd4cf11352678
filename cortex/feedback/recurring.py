"""Type C: save a program or a series of commands that recurs, and decide which saved programs may be offered.

Something recurs when it works in a second session, or for the third time in one. Until then the fabric holds only a
mark for it, so what happens once leaves no entry. From then on it is a saved program whose name starts with `auto-`.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cortex.fabric.saved_programs import Program, SavedPrograms, is_name
from cortex.fabric.strength import PRUNED
from cortex.feedback import program_text
from cortex.feedback.actions import Action, only_reports
from cortex.feedback.command_text import effects
from cortex.feedback.details import check_kind, is_long_program
from cortex.feedback.knowledge import Knowledge, Outcome, Sighting, mark_of
from cortex.monitor.fingerprints import digest
from cortex.util.masking import MASK

_PREFIX = "auto-"
_LONGEST_SERIES = 6  # commands
_LONGEST_CODE = 4000
_LONGEST_DESCRIPTION = 120
_RUNS_IN_ONE_SESSION = 3
_MOST_OFFERED = 2  # so that they do not push out the programs that were saved on purpose
_DEPENDS_ON_SESSION = r"\bstate\b|\bprograms\.|\bfabric\.|\boutput\(|\bsh\.job\("


class _Candidate(NamedTuple):
    code: str
    description: str
    shorter: str = ""  # the code of the same series without its last command

    @property
    def name(self) -> str:
        return _name(self.code)


# Learning


def learn(knowledge: Knowledge, past: Sequence[Action], step: Sequence[Action], code: str, seen_as: Sighting) -> None:
    """Count a step, with which `past` ends. `code` is its program, if it had one."""
    own = next((action for action in step if action.seen.program), None)
    code, candidates = code.strip(), []
    if own and any(action.has_failed for action in step):
        _count_miss(knowledge, code, seen_as)
        return
    if own and _is_repeatable(code, step, knowledge):
        title = code[2:].partition("\n")[0] if code.startswith("# ") else "; ".join(filter(None, code.split("\n")))
        candidates.append(_Candidate(code, title))
    if any(map(_is_work, step)) and "programs.run(" not in code:
        candidates += _series(past)
    if not candidates:
        return
    recurring: list[_Candidate] = []

    def note() -> int:
        recurring[:] = [one for one in candidates if _recurs(knowledge, one, seen_as.session)]
        return 0

    knowledge.once(seen_as.mark, note)
    if best := next((one for one in recurring if _may_recur(knowledge, one.code)), None):
        knowledge.table.database.run(lambda _: _save(knowledge, best, seen_as.at), write=True)
        knowledge.learned += 1


def _is_repeatable(code: str, step: Sequence[Action], knowledge: Knowledge) -> bool:
    """Whether a program would mean the same in another session, and all its commands can be judged from its text."""
    ran = [action for action in step if _is_command(action)]
    if not (is_long_program(code) or sum(map(_is_work, ran)) > 1):
        return False
    if len(code) > _LONGEST_CODE or re.search(_DEPENDS_ON_SESSION, code):
        return False
    if MASK in knowledge.mask(code) or any(action.details.unfit or action.seen.before for action in step):
        return False
    literal = [text for kind, text in program_text.operations(code) if kind == "shell"]
    return all(any(text.endswith(action.seen.command) for text in map(str.strip, literal)) for action in ran)


def _series(past: Sequence[Action]) -> list[_Candidate]:
    """Each series of two or more commands that ends with the newest, the longest first. Looking is no part of one."""
    lines: list[str] = []
    for action in reversed(past):
        if action.was_refused or (action.has_failed and action.line in lines):
            return []  # it was tried again, so the series is a fix or a way around a refusal
        is_odd = action.details.unfit or action.details.in_background or MASK in action.line
        if action.has_failed or action.changes_code or is_odd or action.seen.role == "user":
            break
        if _is_work(action):
            if action.line in lines or len(lines) == _LONGEST_SERIES:
                break
            lines.insert(0, action.line)
    return [
        _Candidate(_as_code(lines[at:]), "; ".join(lines[at:]), _as_code(lines[at:-1])) for at in range(len(lines) - 1)
    ]


def _is_command(action: Action) -> bool:
    """A program's import of the project's own code is reported like a command, but is none."""
    return bool(action.seen.command) and not action.seen.command.startswith("python -c 'import ")


def _is_work(action: Action) -> bool:
    seen = action.seen
    if not _is_command(action):
        return False
    return not only_reports(seen.command) if check_kind(seen) else action.has_effect


def _as_code(lines: Sequence[str]) -> str:
    return "\n".join(f"print(sh({line!r}, check=True))" for line in lines)


def _name(code: str) -> str:
    return f"{_PREFIX}{digest(code)[:6]}"


def _recurs(knowledge: Knowledge, candidate: _Candidate, session: str) -> bool:
    """Note one more run, and return whether it counts as a recurrence."""
    is_new = knowledge.table.mark_counted
    runs = range(1, _RUNS_IN_ONE_SESSION + 1)
    run = next((number for number in runs if is_new(mark_of(candidate.code, session, number))), 0)
    is_first_ever = is_new(mark_of(candidate.code))
    return (run == 1 and not is_first_ever) or run == _RUNS_IN_ONE_SESSION


def _save(knowledge: Knowledge, candidate: _Candidate, at: float | None) -> None:
    programs, table = SavedPrograms(knowledge.fabric, knowledge.root), knowledge.table
    if not (program := programs.find(candidate.name)):
        if any(candidate.code in one.code for one in programs.saved()):
            return
        text = candidate.description
        description = text if len(text) <= _LONGEST_DESCRIPTION else f"{text[: _LONGEST_DESCRIPTION - 1]}…"
        programs.save(candidate.name, candidate.code, description)
        program = programs.find(candidate.name)
    if program and program.record and program.code == candidate.code:
        table.count(program.record.id, True, at)
    # A series is seen as it grows, so its beginning has just been saved too.
    start = programs.find(_name(candidate.shorter))
    if start and start.record and start.record.hits + start.record.misses == 1:
        knowledge.fabric.forget(start.record.id)


def _count_miss(knowledge: Knowledge, code: str, seen_as: Sighting) -> None:
    """A program that was saved because it recurred has been sent in full, and has failed."""
    for known in knowledge.fabric.reflexes("C", {"program": _name(code)}) if knowledge.exists() else ():
        knowledge.count(seen_as.mark, [Outcome.of(known, False)], seen_as.at)


# Offering


def offer(knowledge: Knowledge, learned_before: Callable[[], float]) -> list[str]:
    """A notice that names the strongest harmless programs. One that recurred must be older than `learned_before()`."""
    learned: list[str] = []

    def is_fit(program: Program) -> bool:
        if not (program.name.startswith(_PREFIX) and (record := program.record)):
            return _is_harmless(knowledge, program.code)
        is_due = len(learned) < _MOST_OFFERED and record.strength >= PRUNED and record.created_at < learned_before()
        if is_due and _may_recur(knowledge, program.code):
            learned.append(program.name)
        return program.name in learned

    return list(map(knowledge.mask, SavedPrograms(knowledge.fabric, knowledge.root).offer(is_fit)))


def _may_recur(knowledge: Knowledge, code: str) -> bool:
    """Unlike a program that was saved on purpose, one that only recurred must leave the code under test alone."""
    lines = (text for kind, text in program_text.operations(code) if kind == "shell")
    return not any(effects(line) & {"edit", "move"} for line in lines) and _is_harmless(knowledge, code)


def _is_harmless(knowledge: Knowledge, code: str, callers: tuple[str, ...] = ()) -> bool:
    """Whether the rules pass every operation that the code spells out. The gate judges the rest when it runs."""
    rules = knowledge.rules
    for kind, text in dict.fromkeys(program_text.operations(code)):
        if kind == "program":
            called = SavedPrograms(knowledge.fabric, knowledge.root).find(text) if is_name(text) else None
            is_fine = not called or text in callers or _is_harmless(knowledge, called.code, (*callers, text))
        elif kind == "question":
            is_fine = False
        else:
            is_fine = rules.allows_command(text) if kind == "shell" else rules.allows_file(kind, text)
        if not is_fine:
            return False
    return True
