"""Read a unified diff or a `*** Begin Patch` text, as git writes them and as models do. No I/O.

A hunk's counts are often wrong, so its end is found from the lines that follow it. Counts only settle whether a line
such as `--- x` removes `-- x` or starts the next file.
"""

import codecs
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cortex_prompts import render

_NUMBERS = re.compile(r"@@ *-(\d{1,12})(?:,(\d{1,12}))? +\+(\d{1,12})(?:,(\d{1,12}))? *(?:@@|$)")
_NO_NUMBERS = re.compile(r"@@(?:[^@]*@@(?= |$)|[ .…\d,+-]*$)?")
_VERB = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*)", re.IGNORECASE)
_HEADING = re.compile(r"([ \t]*)(?:@@|--- |\+\+\+ |diff --git |\*\*\* \w|(?:rename|old mode|similarity|new file) )")
_GIT_FIELD = re.compile(r"((?:rename|copy) (?:from|to)|(?:old|new|new file|deleted file) mode|index) (.+)")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TIMESTAMP = re.compile(r"\t.*| +\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*")
_EPOCH = re.compile(r"\s(?:1970-01-01|1969-12-31) \d\d:\d\d:00(?:\.0+)? [-+]\d{4}$")
_BINARY = re.compile(r"GIT binary patch$|Binary files .* differ$")
_FENCE = re.compile(r"`{3,}|~{3,}")
_BETWEEN_PARTS = re.compile(r"```|~~~|\*\*\*|</\w+>$|EOF$|diff |commit |Index: |[A-Z][a-z']*,? [a-z]")
_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")
_NOT_A_FILE = re.compile(r"(?:^| )1[26]0000$")  # git's modes for a symbolic link and a submodule


class Numbers(NamedTuple):
    old_start: int
    old_count: int
    new_start: int
    new_count: int


class Line(NamedTuple):
    mark: str  # "+", "-", " ", or "" for context that lacks its space
    text: str
    has_cr: bool


@dataclass
class Hunk:
    header: str = ""
    numbers: Numbers | None = None
    anchors: list[str] = field(default_factory=list)  # lines that it comes after, the outermost first
    lines: list[Line] = field(default_factory=list)
    at_end: bool = False
    unterminated: set[str] = field(default_factory=set)  # the marks of the lines that have no line end

    @property
    def old(self) -> list[Line]:
        return [line for line in self.lines if line.mark != "+"]

    @property
    def new(self) -> list[Line]:
        return [line for line in self.lines if line.mark != "-"]

    @property
    def has_change(self) -> bool:
        return any(line.mark in ("+", "-") for line in self.lines)


@dataclass
class FilePatch:
    """One file's part. Its names are as written, and empty for the side on which there is no file."""

    old: str
    new: str
    style: Literal["git", "unified", "begin"]
    hunks: list[Hunk] = field(default_factory=list)
    has_prefixes: bool = True  # whether the names may start with a/ and b/
    is_copy: bool = False
    is_executable: bool | None = None


def parse(text: str) -> list[FilePatch]:
    """Raises ValueError for a text that changes nothing, and for changes that are not to text files."""
    files = _Parser(_lines(text)).read()
    for file in files:
        file.hunks = _with_changes(file.hunks)
        is_moved = file.old != file.new and not (file.has_prefixes and file.old and file.new)
        if not (file.hunks or is_moved or file.is_executable is not None):
            raise ValueError(render("patch.no-hunk-for", name=file.new))
    if not files:
        raise ValueError(render("patch.no-hunk"))
    return files


def _lines(text: str) -> list[str]:
    """The text's lines, without the indentation and the line ends that all of them have."""
    lines = text.removeprefix("\ufeff").split("\n")
    if not lines[-1].strip():
        lines.pop()
    # The first line may follow the quotes that open an indented string.
    heading = next(filter(None, map(_HEADING.match, lines[1:] + lines[:1])), None)
    if heading and heading.string.endswith("\r"):
        lines = [line.removesuffix("\r") for line in lines]
    if heading and (margin := heading[1]):
        lines = [line.removeprefix(margin) if line.strip() or line.startswith(margin) else "" for line in lines]
    return [line.lstrip() for line in lines[:1]] + lines[1:]


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines, self._at = lines, 0
        self._files: list[FilePatch] = []
        self._is_fenced = False

    def read(self) -> list[FilePatch]:
        while self._at < len(self._lines):
            line = self._peek().rstrip()
            if verb := _VERB.match(line):
                self._begin_section(verb[1].lower(), _unquoted(verb[2]))
            elif line.startswith("diff --git "):
                self._git_section(line.removeprefix("diff --git "))
            elif self._starts_names() or (line.startswith(("--- ", "+++ ")) and self._peek(1).startswith("@@")):
                self._files.append(FilePatch(*self._names(), "unified"))
                self._headless_hunk()
            elif line.startswith("@@"):
                self._hunk(line)
            elif _BINARY.match(line):
                raise ValueError(render("patch.binary", line=line[:200]))
            else:
                self._is_fenced ^= bool(_FENCE.match(line))
                self._at += 1
        return self._files

    def _peek(self, ahead: int = 0) -> str:
        return self._lines[self._at + ahead] if self._at + ahead < len(self._lines) else ""

    def _starts_names(self) -> bool:
        return self._peek().startswith("--- ") and self._peek(1).startswith("+++ ")

    def _names(self) -> tuple[str, str]:
        count = 2 if self._starts_names() else 1
        names = _name(self._peek()), _name(self._peek(count - 1))
        self._at += count
        return names

    def _begin_section(self, verb: str, name: str) -> None:
        file = FilePatch("" if verb == "add" else name, "" if verb == "delete" else name, "begin", has_prefixes=False)
        self._files.append(file)
        self._at += 1
        if self._peek().lower().startswith("*** move to:"):
            file.new = _unquoted(self._peek().partition(":")[2].strip())
            self._at += 1
        if verb == "update" and self._starts_names():
            self._at += 2
        self._hunk("")

    def _git_section(self, names: str) -> None:
        file = FilePatch(*_git_names(names), "git")
        self._files.append(file)
        self._at += 1
        fields = {}
        while (found := _GIT_FIELD.match(self._peek())) or self._peek().startswith(("similarity ", "dissimilarity ")):
            if found:
                fields[found[1]] = found[2].strip()
            self._at += 1
        if any(_NOT_A_FILE.search(value) for key, value in fields.items() if key.endswith(("mode", "index"))):
            raise ValueError(render("patch.not-a-file", name=file.new))
        is_prefixed = file.old != file.new
        if self._starts_names():
            file.old, file.new = self._names()
        file.old = "" if "new file mode" in fields else file.old
        file.new = "" if "deleted file mode" in fields else file.new
        file.has_prefixes = is_prefixed or bool(file.old and file.new)
        for verb in ("rename", "copy"):
            if f"{verb} from" in fields and f"{verb} to" in fields:
                file.old, file.new = _unquoted(fields[f"{verb} from"]), _unquoted(fields[f"{verb} to"])
                file.has_prefixes, file.is_copy = False, verb == "copy"
        if mode := fields.get("new mode") or fields.get("new file mode"):
            file.is_executable = mode.endswith("755")
        self._headless_hunk()

    def _headless_hunk(self) -> None:
        if self._peek().startswith((" ", "+", "-")):
            self._hunk("")

    def _hunk(self, header: str) -> None:
        if not self._files:
            raise ValueError(render("patch.no-file"))
        if header.startswith("@@@"):
            raise ValueError(render("patch.combined"))
        file, hunk = self._files[-1], _started(header)
        self._at += bool(header)
        old = new = 0
        while self._at < len(self._lines) and not self._ends_hunk(file, hunk, old, new):
            line = self._peek()
            self._at += 1
            if line.startswith("\\ ") and hunk.lines:
                hunk.unterminated.add(hunk.lines[-1].mark or " ")
            elif line.rstrip().lower() == "*** end of file":
                hunk.at_end = True
            elif line.rstrip() in ("...", "…") and file.old:  # lines left out
                file.hunks.append(_trimmed(hunk, file))
                hunk = Hunk()
            else:
                mark = line[0] if line.startswith(("+", "-", " ")) else ""
                hunk.lines.append(Line(mark, line[len(mark) :].removesuffix("\r"), line.endswith("\r")))
                old, new = old + (mark != "+"), new + (mark != "-")
        file.hunks.append(_trimmed(hunk, file))

    def _ends_hunk(self, file: FilePatch, hunk: Hunk, old: int, new: int) -> bool:
        """`old` and `new` count the lines that the hunk has so far."""
        line = self._peek()
        if line.startswith(("@@", "diff --git ", "*** End Patch", "*** Begin Patch")) or _VERB.match(line):
            return True
        if _BINARY.match(line) or (self._is_fenced and _FENCE.match(line)):
            return True
        if line == "-- " and re.match(r"\d+\.\d+", self._peek(1)):  # the signature of git format-patch
            return True
        if file.style == "begin" or not self._starts_names():
            return False
        first, second = _name(line), _name(self._peek(1))
        is_named = not (first and second) or (first[:2], second[:2]) == ("a/", "b/")
        left = (hunk.numbers.old_count - old, hunk.numbers.new_count - new) if hunk.numbers else (0, 0)
        is_repeated = first == second and file.style != "git" and " " not in first
        if self._peek(2).startswith("@@"):
            return is_named or left != (1, 1) or is_repeated
        return is_named or (is_repeated and "." in first and min(left) < 1)


def _started(header: str) -> Hunk:
    hunk = Hunk(header)
    if found := _NUMBERS.match(header):
        hunk.numbers = Numbers(*(int(number or 1) for number in found.groups()))
    if (found := found or _NO_NUMBERS.match(header)) and (anchor := header[found.end() :].strip()):
        hunk.anchors.append(anchor)
    elif found and not hunk.numbers and re.search(r"[^\W\d]{2}", between := found[0].strip("@ ")):
        hunk.anchors.append(between)  # as in "@@ def total @@"
    return hunk


def _trimmed(hunk: Hunk, file: FilePatch) -> Hunk:
    """Without the prose and the empty lines that follow it. Prose may hold a list, but no other change."""
    end = len(hunk.lines)
    first_change = next((at for at, line in enumerate(hunk.lines) if line.mark in ("+", "-")), end)
    for at in range(end - 1, first_change, -1):
        mark, text, _ = hunk.lines[at]
        if mark == "+" or (mark == "-" and not re.match(r" \S|--$", text)):
            break
        # A list counts as prose only after an empty line; straight after context, its items are removed lines.
        is_apart = hunk.lines[at - 1][:2] == ("", "") or all(line.mark != "-" for line in hunk.lines[at:end])
        if not mark and text and is_apart and (file.style != "begin" or file.old) and _is_prose(hunk.lines, at):
            end = at
    del hunk.lines[end:]
    only_context = hunk.numbers and hunk.numbers.old_count and not any(line.mark or line.text for line in hunk.old)
    while hunk.lines and hunk.lines[-1][:2] == ("", "") and not only_context:
        hunk.lines.pop()
    return hunk


def _is_prose(lines: list[Line], at: int) -> bool:
    """An unmarked line may also be the rest of an added one, which a `\\n` in the program's string has split."""
    before = next(lines[earlier] for earlier in range(at - 1, -1, -1) if lines[earlier][:2] != ("", ""))
    if before.mark != "+":
        return True
    opened, rest = (_APOSTROPHE.sub("", line.text) for line in (before, lines[at]))
    if any(opened.count(quote) % 2 and rest.count(quote) % 2 for quote in "\"'"):
        return False
    return before is not lines[at - 1] or bool(_BETWEEN_PARTS.match(lines[at].text))


def _with_changes(hunks: list[Hunk]) -> list[Hunk]:
    """A hunk that changes nothing and has no numbers says where the next one is."""
    kept: list[Hunk] = []
    anchors: list[str] = []
    for hunk in hunks:
        if hunk.has_change:
            hunk.anchors, anchors = anchors + hunk.anchors, []
            kept.append(hunk)
        elif not hunk.numbers:
            anchors += hunk.anchors + [line.text.strip() for line in hunk.lines if line.text.strip()][:1]
    return kept


def _name(line: str) -> str:
    """The name in a `---` or `+++` line."""
    name = _unquoted(_TIMESTAMP.sub("", line[4:].strip()))
    return "" if name in ("/dev/null", "a/dev/null", "b/dev/null") or _EPOCH.search(line) else name


def _git_names(names: str) -> tuple[str, str]:
    """The two names after `diff --git`, which does not quote a name for its spaces."""
    middle = len(names) // 2
    if found := re.fullmatch(f'({_QUOTED}) (.+)|([^"]+) ({_QUOTED})', names):
        return _unquoted(found[1] or found[3]), _unquoted(found[2] or found[4])
    if names[middle : middle + 1] != " " and " b/" in names:
        middle = names.index(" b/")
    return names[:middle], names[middle + 1 :]


def _unquoted(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    escaped = codecs.decode(name[1:-1].encode("utf-8", "surrogateescape"), "unicode_escape")
    return escaped.encode("latin-1", "replace").decode("utf-8", "surrogateescape")
