"""From a session's observations to what was tried on each error, and whether that worked. No I/O."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cortex.monitor import commands
from cortex.monitor.events import Observation
from cortex.monitor.fingerprints import digest

WINDOW = 200  # observations between an error and its end
_MOST_COMMANDS = 8  # more than that is a search, not a fix

_WRITES_TEXT = r"<<|^\s*apply_patch\b"
# The monitor takes these for looking or waiting, but they change something.
_ACTS = (
    r"^(?:echo|printf|cat|true|:)\b[^>]*(?<!\d)>>?\s*(?![&>\s]|/dev/)|^find\b.* -(?:delete|exec (?:rm|ch|mv|cp))"
    r"|^wget\b(?!.*(?:--spider|O ?-))|^curl\b.* (?:-\w*[oO] (?!/dev/)|-\w*O$|--output|-X ?(?:P|DEL)|-d |--data)"
    r"|^(?:export|unset|source|\.) |^git branch +(?:-[dDmMu]|\w)"
)
_FORMATS = r"\b(?:black|isort|gofmt -w|fmt|format)\b(?!.*(?:check|--diff))"
# And it takes these for work, but they only report.
_REPORTS = (
    r" (?:--version|-V|--help|--dry-run|--list)(?: |$)|^\S+ (?:-v|-h|-version|version|help)$"
    r"|^(?:whoami|id|uname|hostname|nproc|free|uptime|top|realpath|readlink|basename|dirname|whereis|man|cmp|comm|tac"
    r"|od|xxd|hexdump|strings|column|seq|ldd|locale|dig|nslookup|\w+sum|fgrep|bat|more|history|exit|command -v)(?: |$)"
    r"|\b(?:pip3?|npm|pnpm|yarn|bun|uv|poetry|conda|brew|apt|apt-cache|gem|cargo|go|docker|docker-compose|compose) "
    r"(?:list|ls|show|freeze|check|info|view|why|search|outdated|tree|policy|env$|images|ps|logs|config get)(?: |$)"
    r"|^git (?:remote(?: -v)?$|tag$|stash list|config (?:--\w+ )*(?:-l|--list|--get\S* \S+|\S+)$|describe|reflog"
    r"|shortlog|ls-\w+|cat-file|rev-list|merge-base|check-ignore)|^(?:tar -?t|unzip -l|dpkg -[lLs])"
)
_INLINE = r"\b(?:python[\d.]* -c|node -[ep]) "
_INLINE_ACTS = (
    r"write|open\([^)]*, *\\?['\"][wax]|mkdir|makedirs|touch|unlink|remove|rename|rm|system|subprocess|shutil"
)


class Attempt(NamedTuple):
    error: str
    tried: tuple[str, ...]  # the commands that could be a fix
    completed: tuple[str, ...]  # those of them that did not fail themselves
    worked: bool


class Reader:
    def __init__(self) -> None:
        self._past: deque[Observation] = deque(maxlen=WINDOW)

    def see(self, seen: Observation) -> list[Attempt]:
        """The attempts that this observation decides."""
        attempts: list[Attempt] = []
        for part in self._parts(seen):
            if _is_check(part):
                attempts += self._decided_by(part)
            self._past.append(part)
        return attempts

    def _parts(self, seen: Observation) -> list[Observation]:
        """`FIX && CHECK` counts as both, where CHECK has failed by itself."""
        for joint in re.finditer(" && ", seen.command):
            first, rest = seen.command[: joint.start()], seen.command[joint.end() :]
            key = digest(commands.read(rest).essence)
            if any(past.key == key and past.failed for past in self._past) and could_fix(first):
                return [Observation("run", digest(first), command=first), replace(seen, key=key, command=rest)]
        return [seen]

    def _decided_by(self, check: Observation) -> Iterator[Attempt]:
        """A pass also ends the other errors that the check went through, each with all that came after it."""
        between: list[Observation] = []
        ended: set[str] = set()
        wanted = identity(check)
        for past in reversed(self._past):
            if identity(past) != wanted:
                between.append(past)
                continue
            if not (error := error_of(past)) or (check.failed and error != error_of(check)):
                return
            if error not in ended and (attempt := _attempt(error, between[::-1], not check.failed)):
                yield attempt
            if check.failed:
                return
            ended.add(error)


def identity(seen: Observation) -> str:
    """A program's key also covers the files that it read, which a failed run may not have got to."""
    return seen.program or seen.key


def error_of(seen: Observation) -> str:
    """The fingerprint of a failed command or program. One that says nothing is known only by what was run."""
    if not (seen.failed and _is_check(seen)):
        return ""
    return seen.error if seen.error and (seen.error_line or seen.failing) else digest(seen.key, seen.result)


def could_fix(command: str) -> bool:
    """Looking, waiting and checking fix nothing."""
    acts_inline = bool(re.search(_INLINE_ACTS, command))
    for piece in map(str.strip, re.split(r"&&|\|\||[;|\n()]", re.sub(commands.QUOTED, "Q", command))):
        reading = commands.read(piece)
        if re.search(_REPORTS, piece) or (re.search(_INLINE, piece) and not acts_inline):
            continue
        if reading.role == "lint" and re.search(_FORMATS, piece):
            return True
        if reading.changes or reading.role in ("run", "chore", "build") or re.search(_ACTS, piece):
            return True
    return False


def _is_check(seen: Observation) -> bool:
    return bool(seen.command or seen.program)


def _is_edit(seen: Observation) -> bool:
    """A command that carries a file's text is one too, as is one that was too long to keep."""
    if seen.failed:
        return False
    if not seen.command:
        return seen.changes or seen.role in ("run", "chore")
    return seen.changes and bool(re.search(_WRITES_TEXT, seen.command))


def _attempt(error: str, between: list[Observation], worked: bool) -> Attempt | None:
    if worked and any(map(_is_edit, between)):
        return None
    acts = [seen for seen in between if seen.command and seen.role != "tests" and could_fix(seen.command)]
    completed = tuple(dict.fromkeys(seen.command for seen in acts if not seen.failed))
    if not acts or (worked and not 0 < len(completed) <= _MOST_COMMANDS):
        return None
    return Attempt(error, tuple(seen.command for seen in acts), completed, worked)
