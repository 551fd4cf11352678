"""The entry point of `glob` and `grep` in the host process. It joins the directory walk, the patterns and ripgrep."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from cortex.effects.search import ripgrep
from cortex.effects.search.repository import Run
from cortex.effects.search.ripgrep import Candidates, Prefilter, Targets
from cortex.effects.search.selection import Query, Selected, Selection
from cortex.effects.search.tree import FEW_STATS, Tree
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.util.files import peek, stamp
from cortex_sdk.text import PROBE, detect

CancelCheck = Callable[[], None]  # raises if the search should stop
Kind = Literal["narrow", "wide", "binary"]  # "wide" is UTF-16 or UTF-32, and "narrow" any other text

# Files with these extensions go straight to ripgrep. Any other is probed first, so that ripgrep does not read large
# binaries. This affects only speed.
_USUALLY_TEXT = frozenset(
    """c cc cfg cjs cpp cs css csv dart ex go h hpp html ini java js json jsx kt lock lua md mjs php pl py pyi rb rs rst
    scala scss sh sql svelte svg swift toml ts tsx txt vue xml yaml yml""".split()  # noqa: SIM905
)
_OWN_DATABASE = ("/history.db", "/history.db-wal", "/history.db-shm")
_RIPGREP_MIN_BYTES = 1 << 18  # a single file up to this size is searched faster without starting ripgrep
_MAX_CACHED_KINDS = 200_000


class _RipgrepPlan:
    """The ripgrep arguments for one selection of files, cached for the next search of the same files."""

    def __init__(self, selected: Selected) -> None:
        self.selected = selected
        self.unknown_files: list[str] = []
        self._text_files: list[str] = []
        self._last: tuple[list[str], Targets] | None = None
        for name in selected.files:
            is_text = name.rpartition(".")[2] in _USUALLY_TEXT and ripgrep.can_pass(name)
            (self._text_files if is_text else self.unknown_files).append(name)

    def targets(self, extra_files: list[str]) -> Targets:
        """The files with a text extension, plus `extra_files`, which a probe found to be text."""
        last = self._last
        if last is None or last[0] != extra_files:
            last = self._last = (extra_files, Targets(self._text_files + extra_files, self.selected.file_counts))
        return last[1]


def _new_selection(query: Query) -> Selection:
    retry_in_thread()  # a pattern may have thousands of choices to compile
    return Selection(query)


class Searcher:
    """Lists and searches files for one session, and caches what it learns. Threads may share it.

    `glob` may be called in the worker loop. It answers there if nothing has changed, and else moves to a thread.
    """

    def __init__(self, root: str, run: Run) -> None:
        self._root, self._run = root, run
        self._lock = threading.Lock()
        self._tree = Tree(root, run, retry_in_thread)
        self._selection_for = lru_cache(maxsize=16)(_new_selection)
        self._kinds: dict[str, tuple[object, Kind]] = {}
        self._plan = _RipgrepPlan(Selected([], [], [], {}))
        self._last_glob: tuple[Selected, list[str], list[str]] | None = None  # with the links to files, and the result
        self._last_joined: tuple[list[str], int, str] = ([], 0, "")

    def release(self) -> None:
        """Give back all that is cached, and the inotify instance. A later search works, and is as slow as a first."""
        with self._lock:
            self._tree.release()
            self._selection_for.cache_clear()
            self._kinds, self._plan = {}, _RipgrepPlan(Selected([], [], [], {}))
            self._last_glob, self._last_joined = None, ([], 0, "")

    def glob(self, query: Query, check_cancelled: CancelCheck) -> list[str]:
        """The sorted paths that match the query. A link is listed if it leads to a file. Do not change the list."""
        selected = self._select(query, check_cancelled)
        if len(selected.links) > FEW_STATS:
            retry_in_thread()
        if not (selected.links or selected.directories):
            return selected.files
        links = [link for link in selected.links if os.path.isfile(query.directory + link)]
        last = self._last_glob
        if not last or last[0] is not selected or last[1] != links:
            last = self._last_glob = selected, links, sorted(selected.files + links + selected.directories)
        return last[2]

    def joined(self, paths: list[str], most: int) -> str:
        """The first paths of a result of `glob`, joined by NUL. A repeated call reuses the text."""
        last = self._last_joined
        if last[0] is not paths or last[1] != most:
            last = self._last_joined = paths, most, "\0".join(paths[:most])
        return last[2]

    def candidates(self, query: Query, prefilter: Prefilter | None, check_cancelled: CancelCheck) -> Candidates:
        """The lines and files under the query's directory that could match, leaving out binaries and links.

        Without a prefilter, every text file is a candidate.
        """
        return self._candidates(query.directory, self._select(query, check_cancelled), prefilter, check_cancelled)

    def file_candidates(
        self, query: Query, name: str, prefilter: Prefilter | None, check_cancelled: CancelCheck
    ) -> Candidates:
        """Like `candidates`, for one file in the query's directory. The file is searched even if git ignores it."""
        large = os.path.getsize(query.directory + name) > _RIPGREP_MIN_BYTES
        files = [name] if self._selection_for(query).accepts_file(name) else []
        return self._candidates(
            query.directory, Selected(files, [], [], {}), prefilter if large else None, check_cancelled
        )

    def _select(self, query: Query, check_cancelled: CancelCheck) -> Selected:
        selection = self._selection_for(query)

        def enter(directory: str) -> bool:
            check_cancelled()
            return selection.may_contain_match(directory)

        if not self._lock.acquire(blocking=False):
            retry_in_thread()
            self._lock.acquire()
        try:
            return selection.select(self._tree.walk(query.directory, query.include_ignored, enter, selection.walk))
        finally:
            self._lock.release()

    def _candidates(
        self, directory: str, selected: Selected, prefilter: Prefilter | None, check_cancelled: CancelCheck
    ) -> Candidates:
        def kind(name: str) -> Kind:
            check_cancelled()
            return self._kind(directory + name)

        program = ripgrep.locate()
        if program is None or prefilter is None:
            return Candidates({}, [name for name in selected.files if kind(name) != "binary"])
        plan = self._plan
        if plan.selected is not selected:
            plan = self._plan = _RipgrepPlan(selected)
        searchable: list[str] = []
        unfiltered: list[str] = []
        for name in plan.unknown_files:
            if (found := kind(name)) != "binary":
                (searchable if found == "narrow" and ripgrep.can_pass(name) else unfiltered).append(name)
        lines, whole = ripgrep.find_candidates(
            program, self._run, directory, plan.targets(searchable), prefilter, check_cancelled
        )
        if prefilter.wide_pattern:  # ripgrep was not looking for NULs, so a matching file may be wide or binary
            for name in [name for name in lines if kind(name) != "narrow"]:
                del lines[name]
                whole.append(name)
        return Candidates(lines, unfiltered + [name for name in whole if kind(name) != "binary"])

    def _kind(self, path: str) -> Kind:
        """Classify a file by its first bytes. The answer is cached until the file changes."""
        # Closing any descriptor of a file drops the process's POSIX locks on it, so never open our own SQLite files.
        if path.endswith(_OWN_DATABASE):
            return "binary"
        now = stamp(path)
        known = self._kinds.get(path)
        if known and known[0] == now:
            return known[1]
        encoding = detect(peek(path, PROBE), cut=True)
        kind: Kind = "binary" if encoding is None else "wide" if encoding.unit > 1 else "narrow"
        if len(self._kinds) > _MAX_CACHED_KINDS:
            self._kinds.clear()
        self._kinds[path] = (now, kind)
        return kind
