"""Learn which commands fixed an error, and suggest them when that error comes again.

A check is any command or program. When one fails, other commands run, and the same check runs again, the commands in
between were an attempt at a fix:

    The second run                     Counted in the fabric
    passes, and no file was edited     a hit for each known fix that was run, or else those commands as a new fix
    fails with the same error          a miss for each known fix that was run
    passes after an edit               nothing, since the edit may have been the fix
    fails with another error           nothing yet; if it passes later, that ends both errors

A fix is a learned response of type E: its features are {"error": fingerprint}, and its response is a list of commands.
It is only ever shown to the model, and never run. Attempts are read from the monitor's stored records, live after each
step or later by `cortex fabric train`. Each deciding record has a mark, so that it counts once whichever comes first.
"""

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
from cortex.feedback.traces import ERROR_WINDOW, all_records, decoded
from cortex.monitor import commands
from cortex.monitor.events import Event, Observation
from cortex.monitor.fingerprints import digest
from cortex.monitor.observations import observe
from cortex.store.database import Database
from cortex.store.observations import Row
from cortex.types import CortexError
from cortex.util import log
from cortex.util.terminal import storable
from cortex_prompts import render

_MOST_HINTS = 2  # for one step
_MOST_COMMANDS = 8  # more than that is a search, not a fix
# A session's newest records after a cursor. It looks at no more than 5,000, however quiet the session has been.
_RECENT = (
    "SELECT * FROM observations WHERE id > max(?, (SELECT max(id) FROM observations) - 5000) AND session = ? "
    "ORDER BY id DESC LIMIT ?"
)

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
# Code on the command line counts only if it appears to change something.
_INLINE = r"\b(?:python[\d.]* -c|node -[ep]) "
_INLINE_CHANGES = (
    r"write|open\([^)]*, *\\?['\"][wax]|mkdir|makedirs|touch|unlink|remove|rename|rm|system|subprocess|shutil"
)


# Finding attempts


class Attempt(NamedTuple):
    """The commands that ran between two runs of a check."""

    error: str  # the fingerprint of the first run's error
    tried: tuple[str, ...]  # the commands that could be a fix
    completed: tuple[str, ...]  # those of them that did not fail themselves
    worked: bool  # the second run passed


class AttemptFinder:
    """Finds the attempts in one session's observations, which it is given in order."""

    def __init__(self) -> None:
        self._past: deque[Observation] = deque(maxlen=ERROR_WINDOW)

    def see(self, seen: Observation) -> list[Attempt]:
        """Add an observation. Returns the attempts whose outcome it shows."""
        attempts: list[Attempt] = []
        for part in self._parts(seen):
            if _is_check(part):
                attempts += self._decided_by(part)
            self._past.append(part)
        return attempts

    def _parts(self, seen: Observation) -> list[Observation]:
        """Split `FIX && CHECK` into two observations, if CHECK has failed on its own before."""
        for joint in re.finditer(" && ", seen.command):
            first, rest = seen.command[: joint.start()], seen.command[joint.end() :]
            key = digest(commands.read(rest).normalized)
            if any(past.key == key and past.failed for past in self._past) and could_fix(first):
                return [Observation("run", digest(first), command=first), replace(seen, key=key, command=rest)]
        return [seen]

    def _decided_by(self, check: Observation) -> Iterator[Attempt]:
        """The attempts that end with this run of a check.

        If it fails, that is the one since its previous run. If it passes, there is one for each different error of its
        earlier runs, with all the commands that ran after that error.
        """
        between: list[Observation] = []
        ended: set[str] = set()
        wanted = _identity(check)
        for past in reversed(self._past):
            if _identity(past) != wanted:
                between.append(past)
                continue
            if not (error := _error_of(past)) or (check.failed and error != _error_of(check)):
                return
            if error not in ended and (attempt := _attempt(error, between[::-1], not check.failed)):
                yield attempt
            if check.failed:
                return
            ended.add(error)


def _identity(seen: Observation) -> str:
    """Equal for runs of one check. A program's key is not: it covers the files read, which a failure cuts short."""
    return seen.program or seen.key


def _error_of(seen: Observation) -> str:
    """The fingerprint of a failed check, or empty. If it stated no error, the check itself is part of it."""
    if not (seen.failed and _is_check(seen)):
        return ""
    return seen.error if seen.error and (seen.error_line or seen.failing) else digest(seen.key, seen.result)


def could_fix(command: str) -> bool:
    """Whether any part of a command changes something. One that only reads, waits or tests is no fix."""
    acts_inline = bool(re.search(_INLINE_CHANGES, command))
    for piece in commands.simple_commands(command):
        kind = commands.read(piece)
        if re.search(_REPORTS, piece) or (re.search(_INLINE, piece) and not acts_inline):
            continue
        if kind.role == "lint" and re.search(_FORMATS, piece):
            return True
        if kind.changes or kind.role in ("run", "chore", "build") or re.search(_CHANGES, piece):
            return True
    return False


def _is_check(seen: Observation) -> bool:
    return bool(seen.command or seen.program)


def _is_edit(seen: Observation) -> bool:
    """Whether it edited a file. A heredoc or a patch counts, and so does a command too long to have been stored."""
    if seen.failed:
        return False
    if not seen.command:
        return seen.changes or seen.role in ("run", "chore")
    return seen.changes and bool(re.search(_WRITES_TEXT, seen.command))


def _attempt(error: str, between: list[Observation], worked: bool) -> Attempt | None:
    """None if nothing can be learned from what ran between the two runs."""
    if worked and any(map(_is_edit, between)):
        return None
    acts = [seen for seen in between if seen.command and seen.role != "tests" and could_fix(seen.command)]
    completed = tuple(dict.fromkeys(seen.command for seen in acts if not seen.failed))
    if not acts or (worked and not 0 < len(completed) <= _MOST_COMMANDS):
        return None
    return Attempt(error, tuple(seen.command for seen in acts), completed, worked)


# Counting attempts in the fabric


def _mark_of(row: Row) -> bytes:
    """A row's unique mark, the same live and in training. Marks are stored, so this must not change."""
    return hashlib.blake2b(repr((row.id, row.session, row.at)).encode(), digest_size=16).digest()


def _learn(fabric: Fabric, mark: bytes, attempts: Iterable[Attempt], at: float | None = None) -> int | None:
    """Count the attempts as hits and misses. Returns how many, or None if this mark has been counted before."""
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
    """The known fixes, the strongest first. Other responses are skipped, since a program may store anything."""
    return [
        reflex
        for reflex in fabric.reflexes("E", {"error": error})
        if isinstance(lines := reflex.response, list) and lines and all(isinstance(line, str) for line in lines)
    ]


def _was_tried(fix: Reflex, attempt: Attempt) -> bool:
    """Whether the attempt ran all the fix's commands.

    After a miss, a fix gets a hit only if nothing else ran, since the other commands may be what worked.
    """
    needed, ran = _essences(fix.response), _essences(attempt.completed if attempt.worked else attempt.tried)
    return needed == ran if attempt.worked and fix.misses_in_a_row else needed <= ran


def _essences(lines: Iterable[str]) -> set[str]:
    return {commands.read(line).normalized for line in lines}


# Giving hints


class ErrorHints:
    """Learns and hints for one session. It reads the stored records, since hooks in other processes add to them."""

    def __init__(self, database: Database, root: str, session: str, settings: Settings) -> None:
        self._database, self._root, self.session, self._settings = database, root, session, settings
        self._finder, self._cursor = AttemptFinder(), 0

    def after(self, turn: int, step: Sequence[Observation]) -> list[str]:
        """Learn from a step whose records are stored already. Returns hints for the errors that it left."""
        rows = self._database.execute(_RECENT, (self._cursor, storable(self.session), ERROR_WINDOW + len(step)))
        decided: list[tuple[Row, list[Attempt]]] = []
        for row, record in decoded(map(Row._make, reversed(rows))):
            self._cursor = row.id
            if (attempts := self._finder.see(record.seen)) and row.turn == turn:
                decided.append((row, attempts))
        is_enforcing = self._settings.mode == "enforce"
        errors = _unresolved_errors(step) if is_enforcing and self._settings.fabric.hints else []
        if not (decided or errors):
            return []
        hints: list[str] = []
        lazy = LazyFabric(self._root, self._settings)
        with contextlib.closing(lazy), log.log_errors("the fabric could not be used for hints", CortexError):
            for row, attempts in decided:
                _learn(lazy.open(), _mark_of(row), attempts)
            if lazy.exists():
                hints = list(_hints(lazy.open(), errors))[:_MOST_HINTS]
        return [*hints, *lazy.notices()] if is_enforcing else []


def _unresolved_errors(step: Sequence[Observation]) -> list[str]:
    """The errors of the checks whose last run in this step failed."""
    return list(filter(None, map(_error_of, {_identity(seen): seen for seen in step}.values())))


def _hints(fabric: Fabric, errors: Iterable[str]) -> Iterator[str]:
    """A hint with the best fix for each error, without repeating a fix."""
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
    return "1 time" if count == 1 else f"{count} times"


# cortex fabric train


class TrainingStep(NamedTuple):
    """One event to learn from."""

    mark: bytes
    attempts: list[Attempt]  # those whose outcome it shows
    at: float | None  # when it happened, if that is known


class Trained(NamedTuple):
    """The result of training. The field names are keys of `--json` output."""

    events: int
    learned: int  # hits and misses
    known: int  # steps that had been counted before


def from_observations(database: Database) -> Iterator[TrainingStep]:
    """The steps of all recorded sessions."""
    finders: defaultdict[str, AttemptFinder] = defaultdict(AttemptFinder)
    for row, record in all_records(database):
        yield TrainingStep(_mark_of(row), finders[row.session].see(record.seen), row.at)


def from_events(events: Iterable[Event], mask: Callable[[str], str]) -> Iterator[TrainingStep]:
    """The steps in a file of events.

    A mark hashes the event and all before it. So a copy of a file adds nothing, and a longer one adds only its end.
    """
    finder, so_far = AttemptFinder(), hashlib.blake2b(digest_size=16)
    for event in events:
        so_far.update(ascii(msgspec.structs.astuple(event)).encode())
        yield TrainingStep(so_far.digest(), finder.see(observe(event, mask)), None)


def train(fabric: Fabric, steps: Iterable[TrainingStep]) -> Trained:
    """Count the steps' attempts in the fabric."""
    events = learned = known = 0
    for mark, attempts, at in steps:
        events += 1
        if attempts:
            counted = _learn(fabric, mark, attempts, at)
            learned, known = learned + (counted or 0), known + (counted is None)
    return Trained(events, learned, known)
