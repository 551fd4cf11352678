"""Find the frames of a stack that are in the project's own code, and fill in their function and source line."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from cortex_sdk.checks.failures import Failure, Frame

_LIBRARY = (
    r"(?:^|/)(?:site-packages|dist-packages|node_modules|\.venv|\.tox|\.nox|\.cargo|\.rustup|\.yarn|vendor|pkg/mod"
    r"|lib/python\d[\d.]*|_testmain\.go)(?:/|$)"
)
_DEFINITION = (
    r"\s*(?:(?:export|default|pub(?:\(\w+\))?|const|async|unsafe|static|public|private|protected|get|set|#\[\w+\]) +)*"
    r"(?:(?:def|fn|function\*?|func(?: \([^)]*\))?) +(\w+)"
    r"|(?:(?:let|var) +)?(?:[\w$]+\.)*([\w$]+) *[=:] *(?:async +)?(?:function\b|(?:\([^()]*\)|\w+)(?:: [^=]+)? *=>)"
    r"|(?!(?:if|for|while|switch|catch|with|match|function|func|return)\b)(#?[\w$]+) ?\([^()'\"]*\)(?:: [^{]+)? *\{$)"
)
_STRING_OR_COMMENT = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`)|(?:^|\s)(?:#|//) .*"""
_MOST_FRAMES = 200
_LONGEST_STATEMENT = 12  # lines


class Project:
    """The files that a command's output may name.

    `directories` are those that a relative path may start from, the likeliest first. `read` gives a file's text, or ""
    if it cannot be read. `find` gives the project's files whose path ends as its argument does.
    """

    def __init__(
        self, root: str, directories: Sequence[str], read: Callable[[str], str], find: Callable[[str], list[str]]
    ) -> None:
        self.root, self._directories, self._read, self._find = root, directories, read, find
        self._paths: dict[str, tuple[str, bool]] = {}
        self._lines: dict[str, list[str]] = {}

    def own_frames(self, failure: Failure) -> list[Frame]:
        """The failure's frames in the project, the deepest first, with paths that are relative to the project."""
        located = [(frame, *self._locate(frame.file)) for frame in failure.frames]
        # A file that is not there is taken on trust only if no other is, as when the tests ran in a container.
        any_exists = any(exists for _, _, exists in located)
        frames: dict[tuple[str, int], Frame] = {}
        for frame, path, exists in located:
            if path and (exists or not any_exists) and len(frames) < _MOST_FRAMES and (frame.line or not frames):
                frames.setdefault((path, frame.line), frame._replace(file=path))
        own = list(frames.values())
        if failure.is_logged and len(own) > 1:
            return [next((frame for frame in own if not re.search(r"\.Logf?\(", self.filled(frame).source)), own[0])]
        return own

    def path(self, printed: str) -> str:
        """The project's name for a file that the output names, or "" if it is not the project's own."""
        return self._locate(printed)[0]

    def filled(self, frame: Frame) -> Frame:
        """One of `own_frames`, with what the runner did not print read from its file."""
        if (frame.source and frame.function) or not frame.line:
            return frame
        above = self._up_to(frame)
        if len(above) < frame.line:
            return frame
        return frame._replace(function=frame.function or _enclosing(above), source=frame.source or above[-1].strip())

    def statement(self, frame: Frame) -> str:
        """A filled frame's source, joined with the lines that close its brackets."""
        rows = self._rows(frame.file)[frame.line - 1 : frame.line - 1 + _LONGEST_STATEMENT]
        if not rows or rows[0].strip() != frame.source:  # the file has changed, or is not there
            return frame.source
        if (length := statement_length(rows)) == 1:
            return frame.source
        code = "\n".join(re.sub(_STRING_OR_COMMENT, r"\1", row[:300]).strip() for row in rows[:length])
        return re.sub(r"(?<=[(\[])\n|,?\n(?=[)\].])", "", code).replace("\n", " ")

    def lines_above(self, frame: Frame, count: int) -> list[tuple[int, str]]:
        """The numbered lines of code that lead up to a frame's line, within its function."""
        rows, found = self._up_to(frame), list[tuple[int, str]]()
        if len(rows) == frame.line:
            for number in range(frame.line - 1, max(frame.line - 1 - count, 0), -1):
                row = rows[number - 1].rstrip()
                if row.endswith(('"""', "*/")):
                    break
                if row:
                    found.insert(0, (number, row))
                if re.match(_DEFINITION, row[:300]):
                    break
        return found

    def _up_to(self, frame: Frame) -> list[str]:
        return self._rows(frame.file)[: frame.line]

    def _rows(self, file: str) -> list[str]:
        if file not in self._lines:
            self._lines[file] = self._read(os.path.join(self.root, file)).split("\n")
        return self._lines[file]

    def _locate(self, printed: str) -> tuple[str, bool]:
        """The path, as for `path`, and whether the file exists."""
        if printed not in self._paths:
            self._paths[printed] = self._search(printed)
        return self._paths[printed]

    def _search(self, printed: str) -> tuple[str, bool]:
        if not printed or re.match(r"<|node:|internal/.*\.js$|native$|.*\0", printed):
            return "", False
        candidates = list(self._candidates(printed))
        found = next(filter(os.path.isfile, candidates), "")
        if not found and not printed.startswith(("/", ".")) and not re.search(_LIBRARY, printed):
            elsewhere = self._find(printed)  # a workspace's script ran in one of its packages
            found = elsewhere[0] if len(elsewhere) == 1 else ""
        path = found or candidates[0]
        for top in (self.root, self._directories[0]):
            if path.startswith(top.rstrip("/") + "/"):
                is_own = not re.search(_LIBRARY, path[len(top) :])
                return path.removeprefix(self.root + "/") if is_own else "", bool(found) and is_own
        return "", False

    def _candidates(self, printed: str) -> Iterator[str]:
        parts = printed.split("/")
        # Go's log lines come with their package, whose name starts with that of the module.
        for skipped in range(len(parts) if printed.endswith(".go") and parts[0] else 1):
            for directory in self._directories:
                yield os.path.normpath(os.path.join(directory, "/".join(parts[skipped:])))


def statement_length(rows: Iterable[str]) -> int:
    """How many of these lines it takes to close the brackets that the first one opens, or 1 if that is many."""
    depth = 0
    for count, row in enumerate(islice(rows, _LONGEST_STATEMENT), 1):
        code = re.sub(_STRING_OR_COMMENT, "", row[:300])
        depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if depth <= 0:
            return count
    return 1


def _enclosing(rows: list[str]) -> str:
    """The name of the innermost named function around the last of these lines, going by their indents."""
    indent = 1 << 30
    for row in reversed(rows):
        code = row.lstrip()
        if code and len(row) - len(code) < indent and not code.startswith((")", "//", "*", "# ")):
            indent = len(row) - len(code)
            if found := re.match(_DEFINITION, row[:300].rstrip()):
                return found[1] or found[2] or found[3]
            if not indent:
                break
    return ""
