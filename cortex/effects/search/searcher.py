"""The host's half of `glob` and `grep`, with the caches of one session."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from cortex.effects.search import ripgrep
from cortex.effects.search.repository import Run
from cortex.effects.search.ripgrep import Candidates, Prefilter, Targets
from cortex.effects.search.selection import Query, Selected, Selection
from cortex.effects.search.tree import Tree
from cortex.util.files import peek, stamp
from cortex_sdk.text import PROBE, detect

Check = Callable[[], None]  # raises when the work is no longer wanted
Kind = Literal["narrow", "wide", "binary"]  # wide is UTF-16 or UTF-32

# Other files are looked at first, to keep large binaries from ripgrep. This saves time and changes no result.
_USUALLY_TEXT = frozenset(
    """c cc cfg cjs cpp cs css csv dart ex go h hpp html ini java js json jsx kt lock lua md mjs php pl py pyi rb rs rst
    scala scss sh sql svelte svg swift toml ts tsx txt vue xml yaml yml""".split()  # noqa: SIM905
)
_OWN_DATABASE = ("/history.db", "/history.db-wal", "/history.db-shm")
_WORTH_A_PROCESS = 1 << 18  # bytes of a single file
_MOST_KINDS = 200_000


class _Plan:
    """How one selection of files is handed to ripgrep, kept for the next search of the same files."""

    def __init__(self, selected: Selected) -> None:
        self.selected = selected
        self.unusual: list[str] = []
        self._usual: list[str] = []
        self._last: tuple[list[str], Targets] | None = None
        for name in selected.files:
            plain = name.rpartition(".")[2] in _USUALLY_TEXT and ripgrep.can_name(name)
            (self._usual if plain else self.unusual).append(name)

    def targets(self, also: list[str]) -> Targets:
        last = self._last
        if last is None or last[0] != also:
            last = self._last = (also, Targets(self._usual + also, self.selected.sizes))
        return last[1]


class Searcher:
    def __init__(self, root: str, run: Run) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._tree = Tree(root, run)
        self._selection = lru_cache(maxsize=16)(Selection)
        self._kinds: dict[str, tuple[object, Kind]] = {}
        self._plan = _Plan(Selected([], [], [], {}))

    def glob(self, query: Query, check: Check) -> list[str]:
        """Sorted. A link counts if it leads to a file."""
        files, links, directories, _ = self._select(query, check)
        others = [link for link in links if os.path.isfile(query.directory + link)] + directories
        return sorted(files + others) if others else files

    def sift(self, query: Query, sieve: Prefilter | None, check: Check) -> Candidates:
        """Everything in a directory that could match, less binaries and links."""
        return self._sift(query.directory, self._select(query, check), sieve, check)

    def sift_file(self, query: Query, name: str, sieve: Prefilter | None, check: Check) -> Candidates:
        """The same for one file in the query's directory, ignored or not."""
        large = os.path.getsize(query.directory + name) > _WORTH_A_PROCESS
        files = [name] if self._selection(query).takes(name) else []
        return self._sift(query.directory, Selected(files, [], [], {}), sieve if large else None, check)

    def _select(self, query: Query, check: Check) -> Selected:
        selection = self._selection(query)

        def enter(directory: str) -> bool:
            check()
            return selection.enters(directory)

        with self._lock:
            return selection.of(self._tree.walk(query.directory, query.include_ignored, enter, selection.walk))

    def _sift(self, directory: str, selected: Selected, sieve: Prefilter | None, check: Check) -> Candidates:
        def kind(name: str) -> Kind:
            check()
            return self._kind(directory + name)

        program = ripgrep.locate()
        if program is None or sieve is None:
            return Candidates({}, [name for name in selected.files if kind(name) != "binary"])
        plan = self._plan
        if plan.selected is not selected:
            plan = self._plan = _Plan(selected)
        narrow: list[str] = []
        left: list[str] = []
        for name in plan.unusual:
            if (found := kind(name)) != "binary":
                (narrow if found == "narrow" and ripgrep.can_name(name) else left).append(name)
        lines, whole = ripgrep.sift(program, self._run, directory, plan.targets(narrow), sieve, check)
        if sieve.clue:  # then a binary's NULs may have gone unseen
            for name in [name for name in lines if kind(name) != "narrow"]:
                del lines[name]
                whole.append(name)
        return Candidates(lines, left + [name for name in whole if kind(name) != "binary"])

    def _kind(self, path: str) -> Kind:
        # Were the host to open and close its own database, it would lose SQLite's locks on it.
        if path.endswith(_OWN_DATABASE):
            return "binary"
        now = stamp(path)
        known = self._kinds.get(path)
        if known and known[0] == now:
            return known[1]
        encoding = detect(peek(path, PROBE), cut=True)
        kind: Kind = "binary" if encoding is None else "wide" if encoding.unit > 1 else "narrow"
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        self._kinds[path] = (now, kind)
        return kind
