"""`Knowledge`: the fabric as Cortex itself uses it, with the rules applied to what goes in and to what comes out.

The store is not trusted: an older release, an import or a program may have put anything there. So each suggestion is
judged when it is made, and the next best takes the place of one that the rules object to.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cortex.fabric import captions
from cortex.fabric.fabric import Fabric, LazyFabric, table_of
from cortex.fabric.storage import Table
from cortex.fabric.strength import Reflex, is_failing
from cortex.feedback.actions import Attempt, normalized
from cortex.feedback.command_text import effects
from cortex.feedback.details import Rules, is_commands
from cortex.util.terminal import printable
from cortex_prompts import render


class Outcome(NamedTuple):
    """A hit or a miss that is to be counted."""

    type: str
    features: dict[str, str]
    response: Any
    worked: bool
    last_used: float = 0  # of the response, if it is known already
    caption: captions.Caption | None = None  # for features that are a hash

    @classmethod
    def of(cls, known: Reflex, worked: bool) -> "Outcome":
        return cls(known.type, known.features, known.response, worked, known.last_used)


class Sighting(NamedTuple):
    """Where and when an event happened."""

    session: str
    mark: bytes
    at: float | None


def mark_of(*parts: object) -> bytes:
    """A name for something that must count only once. Marks are stored, so this must not change."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


class Knowledge:
    """Methods raise FabricError. Reading never creates the fabric's file."""

    def __init__(self, fabric: Fabric | LazyFabric, root: str, rules: Rules, mask: Callable[[str], str]) -> None:
        self._fabric, self.root, self.rules, self.mask = fabric, root, rules, mask
        self.learned = 0  # hits and misses that this instance has counted
        self.known = 0  # events that had been counted before

    @property
    def fabric(self) -> Fabric:
        return self._fabric.open() if isinstance(self._fabric, LazyFabric) else self._fabric

    @property
    def table(self) -> Table:
        return table_of(self.fabric)

    def exists(self) -> bool:
        return not isinstance(self._fabric, LazyFabric) or self._fabric.exists()

    def commands(self, type: str, features: dict[str, str] | None = None) -> list[Reflex]:
        """The responses that are lists of commands, the strongest first."""
        found = self.fabric.reflexes(type, features) if self.exists() else ()
        return [reflex for reflex in found if is_commands(reflex.response)]

    def is_harmless(self, lines: Sequence[str]) -> bool:
        """Whether the commands leave the code and its history alone, and the rules pass them."""
        return not any(map(effects, lines)) and self.is_allowed(lines)

    def is_allowed(self, lines: Sequence[str]) -> bool:
        """Whether the rules pass each command, and all of them as one script, where a `cd` affects those after it."""
        return all(map(self.rules.allows_command, dict.fromkeys([*lines, "\n".join(lines)])))

    def best(self, candidates: Iterable[Reflex]) -> Reflex | None:
        """The first that has worked, is not failing, and is harmless."""
        working = (one for one in candidates if one.hits and not is_failing(one))
        return next((one for one in working if self.is_harmless(one.response)), None)

    def served(self, type: str, features: dict[str, str]) -> Reflex | None:
        """The strongest served response that is harmless. A program may have stored its commands in any shape."""
        for one in self.fabric.reflexes(type, features):
            texts = list(_strings_in(one.response))
            are_words = len(texts) > 1 and not any(" " in text for text in texts[:2])  # as in ["git", "stash"]
            if one.served and self.is_harmless(texts) and (not are_words or self.is_harmless([" ".join(texts)])):
                return one
        return None

    def shown(self, command: str) -> str:
        return printable(self.mask(command))

    def hint(self, section: str, fix: Reflex, **more: str) -> str:
        """A prompt's section, filled in with a fix and its counts."""
        misses = render("fabric.hint_misses", times=times(fix.misses)) if fix.misses else ""
        lines = "\n".join(f"  {self.shown(line)}" for line in fix.response)
        return render(section, times=times(fix.hits), misses=misses, commands=lines, **more)

    def outcomes(self, type: str, features: dict[str, str], attempt: Attempt) -> Iterator[Outcome]:
        """An outcome for each known fix that the attempt ran. If it worked with none of them, it is a new fix."""
        if attempt.worked and not self.is_allowed(list(dict.fromkeys(attempt.tried))):
            return
        tried = [fix for fix in self.commands(type, features) if _was_tried(fix, attempt)]
        yield from (Outcome.of(fix, attempt.worked) for fix in tried)
        if attempt.worked and not tried and not any(map(effects, attempt.completed)):
            yield Outcome(type, features, list(attempt.completed), True)

    def count(self, mark: bytes, outcomes: Iterable[Outcome], at: float | None) -> None:
        """Count outcomes, unless their mark has been counted before. `at` is when they happened, if that is known.

        A miss must not count against a response that was learned after it, when training comes to it again. The time
        shows that. Without a time, the mark is stored even if there is no outcome.
        """
        due = [one for one in outcomes if one.worked or at is None or at >= one.last_used]

        def work() -> int:
            for one in due:
                self.table.count(self.table.add(one.type, one.features, one.response), one.worked, at)
                captions.add(self.table, one.type, one.features, one.caption or {})
            return len(due)

        if due:
            self.once(mark, work)
        elif at is None:
            self.table.mark_counted(mark)

    def once(self, mark: bytes, work: Callable[[], int]) -> None:
        """Call `work` in a transaction, if the mark is new. It returns how many outcomes it counted."""
        table = self.table
        counted = table.database.run(lambda _: work() if table.mark_counted(mark) else None, write=True)
        self.learned, self.known = self.learned + (counted or 0), self.known + (counted is None)


def times(count: int) -> str:
    return "1 time" if count == 1 else f"{count} times"


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _was_tried(fix: Reflex, attempt: Attempt) -> bool:
    """Whether the attempt ran all the fix's commands.

    After a miss, a fix gets a hit only if nothing else ran, since the other commands may be what worked.
    """
    needed, ran = normalized(fix.response), normalized(attempt.completed if attempt.worked else attempt.tried)
    return needed == ran if attempt.worked and fix.misses_in_a_row else needed <= ran
