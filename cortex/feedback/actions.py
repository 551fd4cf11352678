"""What a session has done, as the fabric reads it: its actions without the refusals, and what each is good for."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cortex.feedback.command_text import effects, is_idle_inline_code
from cortex.feedback.details import Details
from cortex.feedback.traces import ERROR_WINDOW
from cortex.monitor import commands
from cortex.monitor.events import Observation
from cortex.monitor.fingerprints import digest

MOST_COMMANDS = 8  # more than that is a search, not a fix

_WRITES_TEXT = r"<<|^\s*apply_patch\b"
# The monitor classifies these commands as looking or waiting, but they change something.
_CHANGES = (
    r"^(?:echo|printf|cat|true|:)\b[^>]*(?<!\d)>>?\s*(?![&>\s]|/dev/)|^find\b.* -(?:delete|exec (?:rm|ch|mv|cp))"
    r"|^wget\b(?!.*(?:--spider|O ?-))|^curl\b.* (?:-\w*[oO] (?!/dev/)|-\w*O$|--output|-X ?(?:P|DEL)|-d |--data)"
    r"|^(?:export|unset|source|\.) |^git branch +(?:-[dDmMu]|\w)"
)
_FORMATS = r"\b(?:black|isort|gofmt -w|fmt|format)\b(?!.*(?:check|--diff))"
# It classifies these as work, but they only report.
_REPORTS = (
    r" (?:--version|-V|--help|--dry-run|--list)(?: |$)|^\S+ (?:-v|-h|-version|version|help)$"
    r"|^(?:whoami|id|uname|hostname|nproc|free|uptime|top|realpath|readlink|basename|dirname|whereis|man|cmp|comm|tac"
    r"|od|xxd|hexdump|strings|column|seq|ldd|locale|dig|nslookup|\w+sum|fgrep|bat|more|history|exit|command -v)(?: |$)"
    r"|\b(?:pip3?|npm|pnpm|yarn|bun|uv|poetry|conda|brew|apt|apt-cache|gem|cargo|go|docker|docker-compose|compose) "
    r"(?:list|ls|show|freeze|check|info|view|why|search|outdated|tree|policy|env$|images|ps|logs|config get)(?: |$)"
    r"|^git (?:remote(?: -v)?$|tag$|stash list|config (?:--\w+ )*(?:-l|--list|--get\S* \S+|\S+)$|describe|reflog"
    r"|shortlog|ls-\w+|cat-file|rev-list|merge-base|check-ignore)|^(?:tar -?t|unzip -l|dpkg -[lLs])"
)


class Action(NamedTuple):
    """One thing that the model did, and that was not refused."""

    seen: Observation
    details: Details
    is_job: bool = False  # it is the start of a job, whose outcome is not known
    was_refused: bool = False  # the same was refused earlier in the session

    @property
    def line(self) -> str:
        """The command as it would be repeated from the project's root."""
        command, details = self.seen.command, self.details
        return f"{details.prefix}{command}{' &' if details.in_background and not command.endswith('&') else ''}"

    @property
    def identity(self) -> str:
        """Equal for runs of one command or program. A program's key is not: it covers the files read."""
        return self.seen.program or self.seen.key

    @property
    def has_failed(self) -> bool:
        return self.seen.failed or bool(self.details.service)

    @property
    def is_edit(self) -> bool:
        """Whether it edited a file. A heredoc counts, and so does a command too long to have been stored."""
        seen = self.seen
        if seen.command and "edit" in effects(self.line):  # even if it failed, since a later part may be what did
            return True
        if seen.failed:
            return False
        if not seen.command:
            return seen.changes or seen.role in ("run", "chore")
        return seen.changes and bool(re.search(_WRITES_TEXT, seen.command))

    @property
    def changes_code(self) -> bool:
        """Whether a later check runs on other code: after an edit, a stash, a change of branch or the like."""
        return self.is_edit or "move" in effects(self.line)

    @property
    def has_effect(self) -> bool:
        """Whether it is a command that changes something, other than a run of the tests."""
        return bool(self.seen.command) and self.seen.role != "tests" and has_effect(self.seen.command)

    @property
    def could_fix(self) -> bool:
        return self.seen.role != "tests" and could_fix(self.seen.command)


class Past:
    """The newest actions of one session, oldest first."""

    def __init__(self) -> None:
        self.actions: deque[Action] = deque(maxlen=ERROR_WINDOW)
        self._refused: deque[str] = deque(maxlen=ERROR_WINDOW)

    def parts(self, seen: Observation, details: Details) -> list[Action]:
        """The actions that an event stands for: the jobs that were started before it, and itself unless it was refused.

        `FIX && CHECK` is two actions, if CHECK has failed on its own before.
        """
        jobs = [Action(Observation("run", digest(text), command=text), job, True) for text, job in details.jobs]
        if details.refused:
            self._refused.append(seen.key)
            return jobs
        for joint in re.finditer(" && ", seen.command):
            first, rest = seen.command[: joint.start()], seen.command[joint.end() :]
            key = digest(commands.read(rest).normalized)
            if any(past.seen.key == key and past.has_failed for past in self.actions) and has_effect(first):
                fix = Observation("run", digest(first), command=first)
                check = replace(seen, key=key, command=rest)
                return [*jobs, Action(fix, Details(details.prefix, unfit=details.unfit)), Action(check, details)]
        return [*jobs, Action(seen, details, was_refused=seen.key in self._refused)]


class Attempt(NamedTuple):
    """The commands that ran between a failure and the next try."""

    tried: tuple[str, ...]  # the commands that change something
    completed: tuple[str, ...]  # those of them that could be a fix, and did not fail themselves
    worked: bool  # the next try passed


def attempt_in(between: Sequence[Action], worked: bool) -> Attempt | None:
    """None if nothing can be learned. Other code may be why it passed, and so may what needed approval."""
    if worked and any(action.changes_code or action.details.unfit for action in between):
        return None
    acts = [action for action in between if action.has_effect]
    completed = tuple(dict.fromkeys(action.line for action in acts if action.could_fix and not action.has_failed))
    if not acts or (worked and not 0 < len(completed) <= MOST_COMMANDS):
        return None
    return Attempt(tuple(action.line for action in acts), completed, worked)


def could_fix(command: str) -> bool:
    """Whether a command changes something besides git's records."""
    return any("bookkeeping" not in effects(piece) for piece in _parts_with_effect(command))


def has_effect(command: str) -> bool:
    """Whether any part of a command does more than read, wait or test."""
    return any(_parts_with_effect(command))


def _parts_with_effect(command: str) -> Iterator[str]:
    for piece in commands.simple_commands(command):
        if only_reports(piece) or is_idle_inline_code(piece, command):
            continue
        kind = commands.read(piece)
        is_work = kind.role in ("run", "chore", "build") or (kind.role == "lint" and formats(piece))
        if kind.changes or is_work or re.search(_CHANGES, piece):
            yield piece


def only_reports(command: str) -> bool:
    """Whether it only prints its version, its help or the like."""
    return bool(re.search(_REPORTS, command))


def formats(command: str) -> bool:
    return bool(re.search(_FORMATS, command))


def normalized(lines: Iterable[str]) -> set[str]:
    """The commands without what only trims their output, for comparing them."""
    return {commands.read(line).normalized for line in lines}
