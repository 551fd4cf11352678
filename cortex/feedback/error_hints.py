"""Errors teach: count what fixed each one in the fabric, and say so when it returns."""

import contextlib
import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cortex.config.settings import Settings
from cortex.fabric.fabric import Fabric, LazyFabric, table_of
from cortex.fabric.strength import Reflex, is_failing
from cortex.feedback.traces import all_records, decoded
from cortex.monitor import commands
from cortex.monitor.events import Event, Observation
from cortex.monitor.fingerprints import digest
from cortex.monitor.observations import observe
from cortex.store.database import Database, storable
from cortex.store.observations import Row
from cortex.types import CortexError
from cortex_prompts import render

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


_MOST_HINTS = 2
_RECENT = (
    "SELECT * FROM observations WHERE id > max(?, (SELECT max(id) FROM observations) - 5000) AND session = ? "
    "ORDER BY id DESC LIMIT ?"
)


class ErrorHints:
    """Follows one session through the journal, to which other processes may add."""

    def __init__(self, database: Database, root: str, session: str, settings: Settings) -> None:
        self._database, self._root, self.session, self._settings = database, root, session, settings
        self._reader, self._cursor = Reader(), 0

    def after(self, turn: int, step: Sequence[Observation]) -> list[str]:
        """Learn from a step that has been journalled. Returns lines for the model."""
        rows = self._database.execute(_RECENT, (self._cursor, storable(self.session), WINDOW + len(step)))
        decided: list[tuple[Row, list[Attempt]]] = []
        for row, record in decoded(map(Row._make, reversed(rows))):
            self._cursor = row.id
            if (attempts := self._reader.see(record.seen)) and row.turn == turn:
                decided.append((row, attempts))
        speaks = self._settings.mode == "enforce"
        errors = _left_standing(step) if speaks and self._settings.fabric.hints else []
        if not (decided or errors):
            return []
        hints: list[str] = []
        with contextlib.closing(LazyFabric(self._root, self._settings)) as lazy, contextlib.suppress(CortexError):
            for row, attempts in decided:
                learn(lazy.open(), mark_of(row), attempts)
            if lazy.exists():
                hints = list(_hints(lazy.open(), errors))[:_MOST_HINTS]
        return [*hints, *lazy.notices()] if speaks else []


def mark_of(row: Row) -> bytes:
    """The same whether the row is met live or in training."""
    return hashlib.blake2b(repr((row.id, row.session, row.at)).encode(), digest_size=16).digest()


def learn(fabric: Fabric, mark: bytes, attempts: Iterable[Attempt], at: float | None = None) -> int | None:
    """How many outcomes were counted, or None if this mark has been counted before."""
    table = table_of(fabric)

    def work(_: object) -> int | None:
        if not table.mark_counted(mark):
            return None
        counted = 0
        for attempt in attempts:
            features = {"error": attempt.error}
            numbers = [fix.id for fix in _fixes(fabric, attempt.error) if _was_tried(fix, attempt)]
            if attempt.worked and not numbers:
                numbers = [table.add("E", features, list(attempt.completed))]
            for number in numbers:
                table.count(number, attempt.worked, at)
            counted += len(numbers)
        return counted

    return table.database.run(work, write=True)


def _fixes(fabric: Fabric, error: str) -> list[Reflex]:
    """Anyone may have stored something else under these features."""
    return [
        reflex
        for reflex in fabric.reflexes("E", {"error": error})
        if isinstance(lines := reflex.response, list) and lines and all(isinstance(line, str) for line in lines)
    ]


def _was_tried(fix: Reflex, attempt: Attempt) -> bool:
    """A fix that has stopped working gets no credit for a success that other commands had a part in."""
    needed, ran = _essences(fix.response), _essences(attempt.completed if attempt.worked else attempt.tried)
    return needed == ran if attempt.worked and fix.misses_in_a_row else needed <= ran


def _essences(lines: Iterable[str]) -> set[str]:
    return {commands.read(line).essence for line in lines}


def _left_standing(step: Sequence[Observation]) -> list[str]:
    """The errors that the step did not get past by itself."""
    return list(filter(None, map(error_of, {identity(seen): seen for seen in step}.values())))


def _hints(fabric: Fabric, errors: Iterable[str]) -> Iterator[str]:
    given: list[object] = []
    for error in dict.fromkeys(errors):
        fix = next(filter(_is_worth_offering, _fixes(fabric, error)), None)
        if fix and fix.response not in given:
            given.append(fix.response)
            misses = render("fabric.hint_misses", times=_times(fix.misses)) if fix.misses else ""
            lines = "\n".join(f"  {line}" for line in fix.response)
            yield render("fabric.hint", times=_times(fix.hits), misses=misses, commands=lines)


def _is_worth_offering(fix: Reflex) -> bool:
    return fix.hits > 0 and not is_failing(fix)


def _times(count: int) -> str:
    return f"{count} time" + "s" * (count != 1)


Step = tuple[bytes, list[Attempt], float | None]  # its mark, what it decides, and when


class Trained(NamedTuple):
    events: int
    learned: int  # hits and misses
    known: int  # steps that had been counted before


def from_journal(database: Database) -> Iterator[Step]:
    readers: defaultdict[str, Reader] = defaultdict(Reader)
    for row, record in all_records(database):
        yield mark_of(row), readers[row.session].see(record.seen), row.at


def from_events(events: Iterable[Event], mask: Callable[[str], str]) -> Iterator[Step]:
    """An event is known by all that came before it, so a copy of a file adds nothing, and a longer one its new end."""
    reader, so_far = Reader(), hashlib.blake2b(digest_size=16)
    for event in events:
        so_far.update(ascii(msgspec.structs.astuple(event)).encode())
        yield so_far.digest(), reader.see(observe(event, mask)), None


def train(fabric: Fabric, steps: Iterable[Step]) -> Trained:
    events = learned = known = 0
    for mark, attempts, at in steps:
        events += 1
        if attempts:
            counted = learn(fabric, mark, attempts, at)
            learned, known = learned + (counted or 0), known + (counted is None)
    return Trained(events, learned, known)
