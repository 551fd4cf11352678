"""The values of a project's secret files and of the user's logins, kept up to date in memory for masking.

Masking must not cost a walk of a large tree. So the search for files starts near the top, and goes further only once
commands run. What that finds is noted in the project's data, for hooks and other short processes.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import filterfalse, islice
from typing import TYPE_CHECKING, NamedTuple

from cortex.config import loading, logins
from cortex.config.paths import project_directory
from cortex.config.settings import Settings
from cortex.types import CortexError
from cortex.util.files import peek, stamp, write_atomic
from cortex.util.masking import MASK, Masker, Span, map_strings, open_projects, register_project, with_masks
from cortex.util.secret_files import SecretFiles
from cortex.util.secrets import is_secret

if TYPE_CHECKING:
    from cortex.util.value_search import ValueSearch

_NEAR, _FAR = 2000, 200_000  # directory entries
_NOTED = "secret-files"  # their paths, each ended by a NUL
_NOTE_SECONDS = 600  # for which a short process relies on that file
_LARGEST_FILE = 1 << 20
_BUDGET = 4 << 20  # bytes that are read at a time; encodings are kept for a thirty-second of that
_MOST_HIDDEN = 200
_ALWAYS_CHECKED = 32
_PAUSE_PER_FILE = 50e-6  # seconds between checks, where there are more files than that
_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_FOR_TESTS = frozenset(("test", "tests", "testing", "testdata", "fixtures", "spec", "e2e", "ci", "dev", "development"))


class _ThreadState(threading.local):
    looks_once = has_looked = False


class ProjectSecrets:
    """Safe to share between threads. A value stays known after it has left its file.

    Nothing here may log, since the logger's filter calls it.
    """

    def __init__(self, root: str, *, is_brief: bool = False) -> None:
        """`is_brief` is for a hook, which starts anew for each call and so searches and reads less."""
        self.root = root
        self._near, self._budget = (_NEAR // 4, _BUDGET // 32) if is_brief else (_NEAR, _BUDGET)
        self._lock = threading.RLock()
        self._thread = _ThreadState()
        self._files = SecretFiles(root, self._near)
        self._found: frozenset[str] | None = None
        self._is_far = False
        self._noted: frozenset[str] | None = None
        self._note_stamp: object = None
        self._patterns: tuple[str, ...] = ()
        self._named: list[str] | None = []  # the files that those name without a search; None if that is out of date
        self._stamps: dict[str, object] = {}  # of the files to read, the likeliest first
        self._contents: dict[str, int] = {}  # their hashes
        self._next_check = 0.0
        self._values: set[str] = set()
        self._encodings_left = self._budget // 32
        self._searches: dict[bool, ValueSearch] = {}  # by whether the values' files are hidden from commands
        self._is_strict = False
        self._logins = logins.directory()
        self._matches_pattern: Callable[[str], bool] = lambda _: False
        register_project(self)

    def spans(self, text: str) -> list[Span]:
        """Where the values stand in a text. It first reads the files that have changed."""
        if not (thread := self._thread).has_looked:
            with self._lock:
                self._update()
            logins.SECRETS.update(self._logins)
            thread.has_looked = thread.looks_once
        return self._known_spans(text)

    @contextlib.contextmanager
    def looking_once(self) -> Iterator[None]:
        """In the block, this thread checks the files only for its first text. All its texts must exist by then."""
        self._thread.looks_once = True
        try:
            yield
        finally:
            self._thread.looks_once = self._thread.has_looked = False

    def values(self) -> list[str]:
        """The values that have been read so far."""
        with self._lock:
            return list(self._values)

    def mask_data(self, data: object) -> object:
        """JSON data with the values masked in its strings. It is the same object if it has none.

        It reads no file, since it follows the masking of the same turn's text.
        """
        strings: list[str] = []
        pending = [data]
        while pending and (self._searches or not logins.SECRETS.is_empty):
            if isinstance(item := pending.pop(), str):
                strings.append(item)
            elif isinstance(item, (list, dict)):
                pending += [*item, *item.values()] if isinstance(item, dict) else item
        # The strings are searched as one text, since a value may be spread over a list of lines.
        strings.reverse()
        if not (spans := self._known_spans(whole := "\n".join(strings))):
            return data
        masked = iter(with_masks(whole, spans).split("\n"))
        changed = {text: new for text in strings if (new := "\n".join(islice(masked, text.count("\n") + 1))) != text}
        try:
            return map_strings(data, lambda text: changed.get(text, text))
        except RecursionError:
            return MASK

    def refresh(self, settings: Settings | None = None) -> None:
        """Read what has changed, without any pause. Give the settings if they may have changed."""
        with self._lock:
            self._is_strict = settings.sandbox == "strict" if settings else self._is_strict
            if settings and (hide := settings.shell.hide) != self._patterns:
                self._files.close()
                budget, self._patterns = _FAR if self._is_far else self._near, hide
                self._matches_pattern = matches = _pattern_test(self.root, hide)
                self._files = SecretFiles(self.root, budget, matches=lambda path: is_secret(path) or matches(path))
            if self._patterns or self._named:
                self._named = None
            self._next_check = 0.0

    def search_far(self, *, unless_noted: bool = False) -> None:
        """From now on, search all of a large tree. With `unless_noted`, what was noted a short while ago will do."""
        with self._lock:
            if self._is_far:
                return
            if self._found is None:
                self._files.current()
            if unless_noted and self._files.is_partial:
                with contextlib.suppress(OSError, CortexError):
                    if 0 <= time.time() - os.path.getmtime(self._note_path()) < _NOTE_SECONDS:
                        return
            if self._files.is_partial:
                self._is_far, self._found = True, None
                self._files.widen(_FAR)
                self._update()

    def is_like_new(self) -> bool:
        """Whether the hook server may use this object for the next hook, in place of a new one.

        It may not once another process has noted other secret files, since the note is read only once; after the far
        search, whose watches and listings it would hold for good; or when it has no budget left to encode new values.
        """
        with self._lock:
            is_note_current = self._noted is None or stamp(self._note_path()) == self._note_stamp
            return is_note_current and not self._is_far and self._encodings_left > 0

    def release(self) -> None:
        """Give back the watches and listings, until the next text is masked."""
        self._files.release()

    def close(self) -> None:
        """Release the kernel's watches. Masking still works afterwards."""
        self._files.close()

    def _known_spans(self, text: str) -> list[Span]:
        found = [span for search in self._searches.copy().values() for span in search.spans(text)]
        return found + logins.SECRETS.spans(text)

    def _update(self) -> None:
        found = self._files.current()
        if found is not self._found or self._named is None or (self._noted is None and self._files.is_partial):
            if self._named is None:
                self._named = list(islice(_named_files(self.root, self._patterns), _MOST_HIDDEN))
            noted = self._exchange_note(found) if self._is_far or self._files.is_partial else ()
            ranked = sorted({*found, *noted, *self._named}, key=_rank)
            paths = [*filter(is_secret, ranked), *islice(filterfalse(is_secret, ranked), _MOST_HIDDEN)]
            self._found, self._stamps = found, {path: self._stamps.get(path) for path in paths}
            self._next_check = 0.0
        is_due = len(self._stamps) <= _ALWAYS_CHECKED or time.monotonic() >= self._next_check
        left = self._budget
        for path, old in islice(self._stamps.items(), None if is_due else _ALWAYS_CHECKED):
            if left > 0 and (new := stamp(path)) != old:
                data = peek(path, min(left, _LARGEST_FILE if is_secret(path) else _LARGEST_FILE // 16))
                self._learn(path, data)
                self._stamps[path], left = new, left - len(data)
        if is_due:
            self._next_check = time.monotonic() + len(self._stamps) * _PAUSE_PER_FILE

    def _learn(self, path: str, data: bytes) -> None:
        if not data or self._contents.get(path) == hash(data):
            return
        # A hook in a project without secrets is spared these imports.
        from cortex.util.secret_values import template_values, values_in
        from cortex.util.value_search import ValueSearch

        directory, name = os.path.split(path)
        is_public = self._is_committed_for_tests(path)
        if is_public and data.lstrip().startswith(b"-----BEGIN "):
            return
        ordinary = {os.path.basename(self.root)}
        for template in {*_TEMPLATES, f"{name}.example"}:
            if content := peek(f"{directory}/{template}", 1 << 16):
                ordinary |= template_values(content)
        # If pieces were masked, a program could guess a hidden value letter by letter, and see when it is right.
        is_hidden = self._is_hidden(path)
        search = self._searches.get(is_hidden) or ValueSearch(finds_pieces=not is_hidden)
        for value in sorted(values_in(name, data, ordinary, only_random=is_public) - self._values, key=len):
            # An environment file that comes late, as after a rotation, must not find the budget used up.
            search.add(value, encoded=self._encodings_left > (-self._budget // 32 if "env" in name else 0))
            self._encodings_left -= len(value)
            self._values.add(value)
            self._searches[is_hidden] = search
        self._contents[path] = hash(data)

    def _is_hidden(self, path: str) -> bool:
        """Whether commands may be unable to read the file."""
        if self._is_strict or not self._patterns:
            return self._is_strict
        named = {os.path.realpath(one) for one in self._named or ()}
        return os.path.islink(path) or self._matches_pattern(path) or os.path.realpath(path) in named

    def _is_committed_for_tests(self, path: str) -> bool:
        """Such a file is public, and its words stand in the source too. Running git would take too long here."""
        relative = path.removeprefix(f"{self.root}/")
        if _FOR_TESTS.isdisjoint(relative.replace("/", ".").replace("_", ".").split(".")):
            return False
        git = os.path.join(self.root, os.fsdecode(peek(f"{self.root}/.git", 4096)[8:].strip()) or ".git")
        entry = os.fsencode(relative)
        return bytes([len(entry) & 0xFF]) + entry + b"\0" in _index(f"{git}/index", stamp(f"{git}/index"))

    def _exchange_note(self, found: frozenset[str]) -> frozenset[str]:
        """Note what the far search has found, or else return what an earlier one noted."""
        with contextlib.suppress(OSError, CortexError):
            if self._is_far and found is not self._found:
                self._noted = found
                if os.path.isdir(os.path.dirname(path := self._note_path())):
                    write_atomic(path, b"".join(os.fsencode(os.path.relpath(one, self.root)) + b"\0" for one in found))
            elif self._noted is None:
                self._noted = frozenset()
                self._note_stamp = stamp(self._note_path())
                names = peek(self._note_path()).split(b"\0")[:-1]
                self._noted = frozenset(os.path.join(self.root, os.fsdecode(name)) for name in names)
        return self._noted or frozenset()

    def _note_path(self) -> str:
        return os.path.join(project_directory(self.root), _NOTED)


def project_mask(root: str) -> Callable[[str], str]:
    """The function that masks a project's secrets, for code that has no `PolicyEngine` and so no `engine.mask`."""
    secrets = _shared_secrets(root)
    secrets.refresh(_settings(root, tuple(stamp(file.path) for file in loading.files(root))))
    # Reading `_data` avoids decoding each variable.
    return _masker(secrets, tuple(getattr(os.environ, "_data", os.environ).items())).mask


def project_values(root: str) -> set[str]:
    """The values that `project_mask` has found so far."""
    same = (one for one in open_projects() if isinstance(one, ProjectSecrets) and one.root == root)
    return {value for secrets in same for value in secrets.values()}


_shared_secrets = lru_cache(16)(ProjectSecrets)


class _OpenAt(NamedTuple):
    """All that this process knows of one project. A session may have seen files and values that others have not."""

    own: ProjectSecrets

    def spans(self, text: str) -> list[Span]:
        same = (one for one in open_projects() if isinstance(one, ProjectSecrets) and one.root == self.own.root)
        return [span for secrets in same for span in secrets.spans(text)]


@lru_cache(16)
def _masker(secrets: ProjectSecrets, environment_key: object) -> Masker:
    return Masker(os.environ, [_OpenAt(secrets)])


@lru_cache(16)
def _settings(root: str, stamps: object) -> Settings:
    try:
        return loading.load(root, os.environ).settings
    except CortexError:  # whoever needs the settings reports that
        from cortex.config import recovery

        return recovery.load(root, os.environ).settings


@lru_cache(1)
def _index(path: str, version: object) -> bytes:
    return peek(path)


def _rank(path: str) -> tuple[bool, int, str]:
    return "env" not in os.path.basename(path), path.count("/"), path


def _pattern_test(root: str, patterns: Iterable[str]) -> Callable[[str], bool]:
    """A test that takes the patterns as `.gitignore` does, or more widely. A hook cannot afford to import pathspec."""
    import fnmatch

    globs = []
    for pattern in patterns:
        name = pattern.removeprefix(root).removeprefix("./").replace("**/", "*").strip("/")
        globs += [name, f"{name}/*", f"*/{name}", f"*/{name}/*"]
    hidden = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda path: bool(hidden.match(path, len(root) + 1))


def _named_files(root: str, patterns: Iterable[str]) -> Iterator[str]:
    for pattern in filter(str.strip, patterns):
        import glob  # few projects have the setting

        for path in glob.iglob(os.path.expanduser(pattern), root_dir=root, include_hidden=True):
            if not os.path.isdir(path := os.path.join(root, path)):
                yield path
            for directory, _, names in islice(os.walk(path), _MOST_HIDDEN):
                yield from (f"{directory}/{name}" for name in names)
