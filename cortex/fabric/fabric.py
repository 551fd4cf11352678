"""The fabric's public interface: `Fabric`, `project_fabric` and `message_features`, and the host's `LazyFabric`."""

import math
import os
import re
import sqlite3
import threading
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from cortex.config import loading
from cortex.config.paths import FABRIC_FILE, project_directory, real_directory
from cortex.config.settings import Settings
from cortex.fabric import canonical_json
from cortex.fabric.canonical_json import load, trigger_of
from cortex.fabric.storage import FabricDatabase, FabricError, Table
from cortex.fabric.strength import DAY, DECAY_GRACE, SERVED, Hit, Reflex, decayed
from cortex.types import CortexError
from cortex.util import log

Features = Mapping[str, Any]
Fallback = Callable[[Any], Any]

_TURN_TIMEOUT = 2  # seconds that a turn or a hook waits for another writer

_SCRIPTS = {"CJK": "zh", "HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "CYRILLIC": "ru", "ARABIC": "ar"}
_SCRIPTS |= {"HEBREW": "he", "GREEK": "el", "DEVANAGARI": "hi", "THAI": "th", "LATIN": "en"}
_CODE = (
    r"(?m)```|`[^`\n]{1,200}`|\w\(\)|=>|Traceback \(most|[{}][ \t]*$|\);[ \t]*$"
    r"|\b(?:def|function|fn|func) \w+\(|^[ \t]{0,40}(?:class \w+[:(]|import [\w.]+$|from [\w.]+ import |#include\b)"
)
_QUESTION = r"(?i)[?\uff1f\u061f](?!\w+=)|^\s*(?:what|why|how|when|where|which|who)\b|[吗呢]\s*$"
_SAMPLE = 4000  # characters that are read at each end of a long message


class NoAnswer(CortexError):
    """Raised by `Fabric.route` when no response is strong enough and no fallback answers.

    The message lists the fallbacks' exceptions, and `__cause__` is the last of them.

    >>> with Fabric(":memory:") as fabric:
    ...     fabric.route("R", {}, lambda features: None)
    Traceback (most recent call last):
    cortex.fabric.fabric.NoAnswer: no learned response is served and no fallback answered
    """


class Fabric:
    """Learned responses in a SQLite file. Threads may share one instance; each process opens its own.

    A situation is a type and a dict of features. The order of keys does not matter, and 1.0 equals 1. The types only
    keep uses apart: R for routing, I for infrastructure recovery, E for error recovery, C for stored programs, M for
    memory archiving and P for prewarming. A response is served after five hits with no miss.

    Args:
        path: The file, which is made if it is missing, or ":memory:".
        half_life_days: How long an unused response takes to lose half its strength.
        clock: Gives the time, in seconds since the epoch.
        on_notice: Called with a sentence when a damaged file has been renamed and replaced with an empty one. By
            default that is a warning of the logger `cortex.fabric`.
        timeout: How many seconds to wait for another writer.

    Raises:
        ValueError: `half_life_days` is not a positive number.
        FabricError: The file cannot be used. Every method but `close` may raise this too.

    >>> with Fabric("reflexes.db") as fabric:
    ...     features = message_features("Why does `make` fail?")
    ...     for _ in range(5):
    ...         _ = fabric.observe("R", features, "coder", success=True)
    ...     fabric.lookup("R", message_features("Why is `ls` slow?")).response
    'coder'
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        half_life_days: float = 14,
        clock: Callable[[], float] = time.time,
        on_notice: Callable[[str], object] | None = None,
        timeout: float = 30,
    ) -> None:
        if not (isinstance(half_life_days, (int, float)) and 0 < half_life_days <= math.inf):
            raise ValueError(f"half_life_days must be a positive number, not {half_life_days!r}")
        self._half_life, self._clock = half_life_days * DAY, clock
        self._database = FabricDatabase(os.fspath(path), timeout, on_notice or _warn)
        self._table = Table(self._database, self._half_life, clock)

    def lookup(self, type: str, features: Features) -> Hit | None:
        """Return the strongest served response for these features, or None. It changes nothing.

        Args:
            type: R, I, E, C, M or P.
            features: The situation, as a dict of JSON data.

        Raises:
            TypeError, ValueError: The type or the features are not valid.

        >>> with Fabric(":memory:") as fabric:
        ...     for _ in range(5):
        ...         before = fabric.lookup("R", {"lang": "en"})
        ...         _ = fabric.observe("R", {"lang": "en"}, "coder")
        ...     before, fabric.lookup("R", {"lang": "en"}).response
        (None, 'coder')
        """
        trigger, database = trigger_of(type, features), self._database
        try:  # this bypasses `FabricDatabase.run`, which costs more than the lookup itself
            with database.lock:
                rows = database.served.of(trigger)
            best, least = None, SERVED
            for _, response, strength, hardened, last_used in rows:
                if not hardened:
                    strength = decayed(strength, False, self._clock() - last_used, self._half_life)
                if strength >= least:
                    best, least = Hit(load(response), strength, hardened == 1), strength
            return best
        except (sqlite3.Error, OSError, ValueError):  # the usual path replaces a damaged file, or raises FabricError
            log.exception("the fast lookup failed")
            served = [reflex for reflex in self._table.rivals(type, features) if reflex.served]
            return Hit(served[0].response, served[0].strength, served[0].hardened) if served else None

    def observe(self, type: str, features: Features, response: Any, success: bool = True) -> Reflex:
        """Count one outcome of a response, and return its updated record.

        Args:
            type: R, I, E, C, M or P.
            features: The situation, as a dict of JSON data.
            response: Any JSON value. Each response to the same features has its own record.
            success: True for a hit, False for a miss.

        Raises:
            TypeError, ValueError: An argument is not valid. Nothing is counted.

        >>> with Fabric(":memory:") as fabric:
        ...     _ = fabric.observe("I", {"service": "db"}, "restart")
        ...     reflex = fabric.observe("I", {"service": "db"}, "restart", success=False)
        >>> reflex.hits, reflex.misses
        (1, 1)
        """
        if success not in (True, False):
            raise TypeError(f"success must be True or False, not {success!r}")

        def work(_: object) -> Reflex:
            self._table.count(number := self._table.add(type, features, response), success)
            return self._table.select("id = ?", (number,))[0]

        return self._database.run(work, write=True)

    def route(self, type: str, features: Features, fallback: Fallback | Iterable[Fallback] = ()) -> Any:
        """Return a served response, or else ask the fallbacks and learn from the first answer.

        That answer counts as a hit, and as a miss for the other responses to these features. Serving a response delays
        its decay but is not a hit, so report how it went with `observe`.

        Args:
            type: R, I, E, C, M or P.
            features: The situation, as a dict of JSON data.
            fallback: A function of the features, or several to try in order. One that raises or returns None is down.
                If all are down, a hardened response is returned even if it is not served.

        Raises:
            NoAnswer: Every fallback is down, and no response is hardened.
            TypeError, ValueError: An argument is not valid, or the answer is not JSON data.

        >>> asked = []
        >>> def ask_model(features):
        ...     asked.append(features)
        ...     return "coder"
        >>> with Fabric(":memory:") as fabric:
        ...     answers = {fabric.route("R", {"lang": "en"}, ask_model) for _ in range(20)}
        >>> answers, len(asked)
        ({'coder'}, 5)
        """
        chain = [fallback] if callable(fallback) else list(fallback)
        if not all(map(callable, chain)):
            raise TypeError("fallback must be a function, or a list of functions")
        rivals = self._table.rivals(type, features)
        if served := next((reflex for reflex in rivals if reflex.served), None):
            return self._use(served)
        failures: list[Exception] = []
        for ask in chain:
            try:
                answer = ask(features)
            except Exception as error:
                log.exception("a fallback failed")
                failures.append(error)
                continue
            if answer is not None:
                with log.log_errors("a fallback's answer was not recorded", FabricError):  # it is still returned
                    self._record(type, features, answer)
                return answer
        if hardened := next((reflex for reflex in rivals if reflex.hardened), None):
            return self._use(hardened)
        causes = "".join(f"; {error!r}" for error in failures)
        last = failures[-1] if failures else None
        raise NoAnswer(f"no learned response is served and no fallback answered{causes}") from last

    def reflexes(self, type: str | None = None, features: Features | None = None) -> list[Reflex]:
        """Return records, whether served or not, the strongest first.

        Args:
            type: Only those of this type.
            features: Only those for these features. This needs `type` too.

        Raises:
            TypeError, ValueError: The type or the features are not valid.

        >>> with Fabric(":memory:") as fabric:
        ...     for response in ("writer", "coder", "coder"):
        ...         _ = fabric.observe("R", {"lang": "en"}, response)
        ...     [(reflex.response, reflex.hits) for reflex in fabric.reflexes("R")]
        [('coder', 2), ('writer', 1)]
        """
        if type is None and features is None:
            return self._table.select()
        canonical_json.check_type(type)
        return self._table.select("type = ?", (type,)) if features is None else self._table.rivals(str(type), features)

    def forget(self, id: int) -> bool:
        """Remove one record, and return whether it existed.

        Args:
            id: The record's `Reflex.id`.

        >>> with Fabric(":memory:") as fabric:
        ...     reflex = fabric.observe("R", {}, "coder")
        ...     fabric.forget(reflex.id), fabric.forget(reflex.id)
        (True, False)
        """
        return abs(id) < 1 << 63 and bool(self._table.remove(lambda: self._table.select("id = ?", (id,))))

    def maintain(self) -> list[Reflex]:
        """Remove and return the records that are not hardened and whose strength is under 0.25.

        >>> with Fabric(":memory:") as fabric:
        ...     _ = fabric.observe("R", {}, "good"), fabric.observe("R", {}, "bad", success=False)
        ...     [reflex.response for reflex in fabric.maintain()]
        ['bad']
        """
        return self._table.remove(self._table.weak)

    def close(self) -> None:
        """Close the file, as leaving a `with` block does. Closing again is harmless; other calls raise FabricError.

        >>> fabric = Fabric(":memory:")
        >>> fabric.close()
        """
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, reflex: Reflex) -> Any:
        """Serve a response. That delays its decay, but is not a hit, since it may still be wrong."""
        if (now := self._clock()) - reflex.last_used >= DECAY_GRACE:
            with log.log_errors("the use of a response was not recorded", FabricError):
                self._table.rows("UPDATE reflexes SET last_used = ? WHERE id = ?", (now, reflex.id))
        return reflex.response

    def _record(self, kind: str, features: Features, answer: object) -> None:
        """Count a hit for the answer and a miss for its rivals, so that varying answers never get served."""

        def work(_: object) -> None:
            number = self._table.add(kind, features, answer)
            for reflex in self._table.rivals(kind, features):
                is_answer = reflex.id == number
                self._table.count(reflex.id, is_answer, None if is_answer else reflex.last_used)

        self._database.run(work, write=True)


def table_of(fabric: Fabric) -> Table:
    """The queries behind a fabric, for Cortex's own code. They are not part of the public interface."""
    return fabric._table


def _warn(notice: str) -> None:
    log.logger("cortex.fabric").warning("%s", notice)


def project_fabric(root: str | os.PathLike[str], *, on_notice: Callable[[str], object] | None = None) -> Fabric:
    """Open the fabric that a project's programs, hooks and `cortex fabric` use, with the project's half-life.

    Args:
        root: The project's directory. The file itself is in Cortex's data directory.
        on_notice: As for `Fabric`.

    Raises:
        FabricError: The file cannot be used.
        CortexError: `root` is not a directory, or the project's settings are not valid.

    >>> with project_fabric(".") as fabric:
    ...     fabric.observe("P", {"hour": 9}, "sales").hits
    1
    """
    root = real_directory(root)
    settings = loading.load(root, os.environ).settings
    return Fabric(_path(root), half_life_days=settings.fabric.half_life_days, on_notice=on_notice)


class LazyFabric:
    """A project's fabric, opened on first use, since most turns do not need it."""

    def __init__(self, root: str, settings: Settings) -> None:
        self.root, self._settings = root, settings
        self._path = _path(root)  # now, since another project may later be put at this path
        self._lock = threading.Lock()
        self._fabric: Fabric | None = None
        self._notices: list[str] = []

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def open(self) -> Fabric:
        with self._lock:
            self._fabric = self._fabric or Fabric(
                self._path,
                half_life_days=self._settings.fabric.half_life_days,
                on_notice=self._notices.append,
                timeout=_TURN_TIMEOUT,
            )
            return self._fabric

    def notices(self) -> list[str]:
        """The notices about a damaged file that have come since the last call."""
        return [self._notices.pop(0) for _ in range(len(self._notices))]

    def release(self) -> None:
        if self._fabric:
            self._fabric._database.release()

    def close(self) -> None:
        if self._fabric:
            self._fabric.close()


def _path(root: str) -> str:
    return os.path.join(project_directory(root, create=True), FABRIC_FILE)


def message_features(text: str, source: str = "user") -> dict[str, Any]:
    """Describe a message by a few coarse features, so that similar messages share a learned response.

    Args:
        text: The message.
        source: Where it came from. It is returned as it is.

    Returns:
        A dict with `lang`, `has_code`, `is_question`, `length` and `source`. The language is guessed from the script,
        so all Latin text is "en". The length is "short" under 80 characters, "medium" under 400, and else "long".

    Raises:
        TypeError: `text` is not a string.

    >>> message_features("Why does `make` fail?")
    {'lang': 'en', 'has_code': True, 'is_question': True, 'length': 'short', 'source': 'user'}
    """
    if not isinstance(text, str):
        raise TypeError(f"a message must be a string, not a {type(text).__name__}")
    sample = text if len(text) <= 2 * _SAMPLE else f"{text[:_SAMPLE]}\n{text[-_SAMPLE:]}"
    return {
        "lang": _language(sample),
        "has_code": bool(re.search(_CODE, sample)),
        "is_question": bool(re.search(_QUESTION, sample)),
        "length": "short" if len(text) < 80 else "medium" if len(text) < 400 else "long",
        "source": source,
    }


def _language(text: str) -> str:
    """The language of the dominant script. Japanese mixes kana with Chinese characters, which then count for it."""
    letters: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        language = _SCRIPTS.get(unicodedata.name(letter, "").partition(" ")[0], "other")
        letters[language] += count * (1 if language == "en" else 4)  # names and code are in Latin in any language
    if letters["ja"]:
        letters["ja"] += letters.pop("zh", 0)
    return letters.most_common(1)[0][0] if letters else "other"
