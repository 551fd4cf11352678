"""The project's source files in one language, and the occurrences of a name in them."""

import os
import re

from cortex.code.languages import language_of
from cortex.code.references.hierarchy import Heading
from cortex.code.references.occurrence import SCRIPTS, Occurrence, Occurrences
from cortex.code.references.positions import Lines
from cortex.effects import editing, reading
from cortex.effects.search.ripgrep import Prefilter
from cortex.effects.search.selection import Query
from cortex.session.handlers.context import Turn
from cortex.session.handlers.search import readable_files
from cortex.session.handlers.text_files import TextFile
from cortex_prompts import abbreviate_list, render
from cortex_sdk import text, wire

_MAX_FILE_BYTES = 2 << 20
_FILES_PER_CALL = 16
_DEPENDENCIES = re.compile(r"/(?:node_modules|site-packages)/")  # in case git does not ignore them
_DOCS = re.compile(r"/(?!CHANGE|HISTORY|NEWS)[^/]*\.(?:md|mdx|rst)$", re.IGNORECASE)  # a changelog keeps old names
_SEVERAL_BASES = re.compile(r"\bclass +(\w+) *(?:\[|\([^:]{0,2000}?,)")
# Files that no server reads, but that may name a definition: their suffixes, and what comes before the name.
_OTHER_FILES = {
    "python": {".toml": r"\w:", ".cfg": r"\w:", ".ipynb": "", ".pyx": ""},
    "javascript": {".vue": "", ".svelte": "", ".astro": ""},
}


class Sources:
    """Only files that a program may read without a further verdict: none that is ignored, secret or guarded."""

    def __init__(self, turn: Turn, target: TextFile) -> None:
        self._turn = turn
        self.language = language_of(target.path) or ""
        self._family = next((group for group in (SCRIPTS, ("c", "cpp")) if self.language in group), (self.language,))
        self._others = _OTHER_FILES.get(self._family[0], {})
        self.listed = readable_files(
            turn,
            wire.Scope(os.fsencode(turn.zones.root), [b"**"], [], False),
            lambda name: not _DEPENDENCIES.search(f"/{name}"),
        )
        self.paths = {path for path in self.listed if language_of(path) in self._family}
        self.files = {target.path: target}
        self._lines: dict[str, Lines] = {}

    def lines(self, path: str) -> Lines:
        if path not in self._lines:
            self._lines[path] = Lines(self.files[path].text)
        return self._lines[path]

    def text_for_server(self, path: str) -> str | None:
        return self.lines(path).text if self._read(path) else None

    def occurrences(self, name: str) -> Occurrences:
        turn, spelled = self._turn, self._spelling(name, self.paths)
        if unread := [turn.zones.short(path) for path in spelled if not self._read(path)]:
            turn.note(render("references.unread", name=name, files=abbreviate_list(unread, 3)))
        files = [(path, language_of(path), self.files[path].text) for path in spelled if path in self.files]
        files = [file for file in files if name in file[2]]
        calls = [(files[start : start + _FILES_PER_CALL], name) for start in range(0, len(files), _FILES_PER_CALL)]
        results = turn.parsers.map("cortex.code.references.scanning:scan", calls, turn.raise_if_over)
        return Occurrences(Occurrence(*fields) for result in results for fields in result)

    def headings(self, path: str) -> list[Heading]:
        turn, args = self._turn, (language_of(path), self.files[path].text)
        rows = turn.parsers.call("cortex.code.references.headings:headings", args, turn.raise_if_over)
        return [Heading(*row) for row in rows]

    def in_other_files(self, name: str) -> list[Occurrence]:
        """Where the name is in an entry point, a notebook or a component's template."""
        paths = {path for path in self.listed if os.path.splitext(path)[1] in self._others}
        return [
            Occurrence(path, found.start(1), "string")
            for path in filter(self._read, self._spelling(name, paths))
            for found in re.finditer(
                rf"{self._others[os.path.splitext(path)[1]]}(?<![\w$])({re.escape(name)})(?![\w$])",
                self.files[path].text,
            )
        ]

    def mentions(self, name: str, changed: dict[str, str], in_code: set[tuple[str, int]]) -> list[str]:
        """Each `path:line` in the docs, or in the comments of a changed file, that still has the name."""
        docs = {path for path in self.listed if _DOCS.search(path)}
        texts = {path: self.files[path].text for path in filter(self._read, self._spelling(name, docs))} | changed
        word = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
        return [
            f"{self._turn.zones.short(path)}:{number}"
            for path, content in texts.items()
            for number, line in enumerate(content.split("\n"), 1)
            if word.search(line) and (path, number) not in in_code
        ]

    def classes_with_several_bases(self) -> list[tuple[str, int]]:
        """The path and offset of the name of each such Python class, and perhaps of some others."""
        paths = filter(self._read, self._matching(r"class [^:]*(?:,|[(\[]\s*(?:#.*)?$)", self.paths))
        return [(path, found.start(1)) for path in paths for found in _SEVERAL_BASES.finditer(self.files[path].text)]

    def _spelling(self, name: str, paths: set[str]) -> list[str]:
        # Outside ASCII, the name's bytes depend on the file's encoding.
        return self._matching(max(re.split(r"\W", name, flags=re.ASCII), key=len), paths)

    def _matching(self, pattern: str, paths: set[str]) -> list[str]:
        """Those of the files that may match a pattern of ripgrep's."""
        if not paths:
            return []
        root = os.path.join(self._turn.zones.root, "")
        patterns = tuple({f"**/*{os.path.splitext(path)[1]}" for path in paths})
        prefilter = Prefilter(pattern, None, 0, False) if pattern else None
        rows, whole = self._turn.searcher.candidates(
            Query(root, patterns, (), False), prefilter, self._turn.raise_if_over
        )
        return sorted(paths.intersection(root + file for file in (*rows, *whole)))

    def _read(self, path: str) -> bool:
        if path not in self.files:
            self._turn.raise_if_over()
            name = self._turn.zones.short(path)
            try:
                data = reading.read(path, min(_MAX_FILE_BYTES, self._turn.max_file))
                encoding, decoded = editing.decode_exactly(data, name, None, text.guess)
            except (OSError, ValueError):
                return False
            self.files[path] = TextFile(path, name, data, encoding, decoded)
        return True
