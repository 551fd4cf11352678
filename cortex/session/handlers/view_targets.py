"""For `view`: work out what each target means, and gather the pieces to show."""

import errno
import os
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property

from cortex.code.definitions import Definition, Name, candidates, nearest
from cortex.code.languages import outline_language
from cortex.report.views.budget import Meter, Piece
from cortex.report.views.matches import FEW, NARROW, WIDE, rank, spans_around
from cortex.report.views.source import Source, Span, counted
from cortex.report.views.targets import TO_THE_END, Lines, Reading, is_name, line_ranges, readings, symbol_name
from cortex.session.handlers.context import Turn
from cortex.session.handlers.search import readable_files
from cortex.session.handlers.view_files import OtherFile, TextFile, definitions_by_file, files_under, opened
from cortex.util import log
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire
from cortex_sdk.checks.digests import TEST_FILE
from cortex_sdk.checks.locating import statement_length
from cortex_sdk.errors import Denied

_ABOVE_ASSERTION = 4
_FEW = 3  # definitions of one name that are all shown; failing tests likewise
_MOST_ADDRESSES = 30
_MOST_OPENED = 300  # files; no budget has room for more
_MOST_SPOTS = 2000  # in a call, likewise
_MOST_HELPED = 6  # failures; finding the nearest names takes time, and no more are reported
_MOST_COMPARED = 20_000  # names


class Targets:
    """One call's targets. The error of a bad one is kept in `failures`, so that the others are still shown."""

    def __init__(self, turn: Turn, directory: bytes, meter: Meter) -> None:
        self._turn, self._meter = turn, meter
        self._directory = os.path.join(os.path.normpath(os.path.join(turn.zones.root, os.fsdecode(directory))), "")
        self._files: dict[str, TextFile | OtherFile | Exception] = {}  # by name
        self._order: dict[str, Piece | TextFile] = {}  # by target, or by the name of a text file
        self._spans: dict[str, list[Span]] = {}
        self._spots: set[tuple[Source, int]] = set()  # lines that were named, or where a test failed
        self._matches: dict[Source, set[int]] = {}
        self._failed_at: set[tuple[str, int]] = set()
        self._spot_count = 0
        self.failures: list[Exception] = []

    def add(self, target: wire.ViewTarget) -> None:
        self._turn.raise_if_over()
        text = os.fsdecode(target.text)
        try:
            if target.line is None:
                self._add_text(text)
            elif target.name and target.end_line is None:
                self._add_problem(text, target.line, target.name)
            else:
                self._add_place(text, target.line, target.end_line, target.name)
        except InterruptedError:
            raise
        except (OSError, ValueError, LookupError) as error:
            log.exception("a target cannot be shown")
            if str(error) not in map(str, self.failures[:_MOST_HELPED]):
                self.failures.append(error)

    def pieces(self) -> list[Piece]:
        around = spans_around(self._matches)
        for source, line in self._spots:
            around.setdefault(source, []).append(source.around(line, WIDE if len(self._spots) <= FEW else NARROW))
        pieces: list[Piece] = []
        ranks = {source.name: rank(source.name) for source in self._matches}
        for name, found in sorted(self._order.items(), key=lambda item: ranks.get(item[0], 0)):
            if isinstance(found, Piece):
                pieces.append(found)
            else:
                pieces += found.source.pieces((*self._spans[name], *around.get(found.source, ())))
        return pieces

    def _add_text(self, text: str) -> None:
        possible = list(readings(text))
        if reading := next((one for one in possible if os.path.lexists(self._absolute(one.path))), None):
            return self._add_reading(reading)
        if re.search(r"[*?{]", text) and len(possible) == 1 and not is_name(Name.parse(text).dotted):
            return self._add_pattern(text)
        if len(self.failures) >= _MOST_HELPED:
            raise FileNotFoundError(render("view.no-path", name=text, near=""))
        for reading in reversed(possible):
            if path := self._elsewhere(reading.path):
                return self._add_reading(reading._replace(path=path))
        name, missing = symbol_name(text), possible[-1].path
        may_be_symbol = is_name(Name.parse(name).dotted)
        if may_be_symbol and self._add_name(name):
            return None
        suffix = os.path.splitext(missing)[1]
        if not may_be_symbol or (suffix and any(path.endswith(suffix) for path in self._project_files)):
            raise self._no_path(missing)
        raise self._no_name(name)

    def _add_problem(self, path: str, line: int, test: str) -> None:
        """The place of a failure. If that is a helper of the tests, also the first test that failed there."""
        is_new = (path, line) not in self._failed_at
        self._failed_at.add((path, line))
        if line and not re.search(TEST_FILE, path):
            return self._add_reading(Reading(self._located(path), ((line, None),)))
        # The mistake is seldom in the test, so only the lines that lead up to its assertion are worth their tokens.
        if line and isinstance(file := self._open(self._located(path)), TextFile):
            source, first = file.source, min(line, file.source.count)
            length = statement_length(map(source.line, range(first, source.count + 1))) if first else 1
            self._add_span(file, source.beside(first, _ABOVE_ASSERTION, length))
        found = self._find_test(test) if not line or (is_new and len(self._failed_at) <= _FEW) else None
        if found and isinstance(file := self._open(found[0]), TextFile):
            entry = found[1]
            if not (file.source.name == self._name(path) and entry.line <= line <= entry.end_line):
                self._add_span(file, file.source.around(entry.line, WIDE)._replace(first=entry.line))
        elif not line:
            self._add_text(path)
        return None

    def _find_test(self, test: str) -> tuple[str, Definition] | None:
        """For runners that name a test as its function: pytest, unittest, go test and cargo test."""
        path, _, rest = test.partition("::")
        has_file = os.path.isfile(self._absolute(path))
        name = symbol_name(rest if has_file else re.split(r"/| \(", test)[0])
        if not is_name(name) or not (has_file or "test" in name.lower()):
            return None
        parts = re.split(r"\.|::", name)
        for suffix in dict.fromkeys((".".join(parts[-2:]), parts[-1])):
            with log.log_errors("a failing test cannot be looked up", Denied):
                if len(found := self._search(Name(suffix), [self._absolute(path)] if has_file else None)) == 1:
                    return found[0]
        return None

    def _add_place(self, path: str, line: int, end_line: int | None, symbol: str) -> None:
        path = self._located(path)
        if symbol and not self._is_full(path) and isinstance(file := self._open(path), TextFile):
            # The file may have changed since the Symbol was made.
            same = [entry for entry in file.source.definitions if entry.name == symbol]
            if same:
                return self._add_definitions(file, [min(same, key=lambda entry: abs(entry.line - line))])
        return self._add_reading(Reading(path, ((line, end_line),)), is_match=True)

    def _add_reading(self, reading: Reading, is_match: bool = False) -> None:
        name = self._name(reading.path)
        if self._is_full(reading.path):
            # It is only counted among those for which there is no room.
            return self._add_piece(Piece(name, name, lambda _: " " * self._meter.limit))
        file = self._open(reading.path)
        if isinstance(file, OtherFile):
            if reading.symbol and os.path.isdir(directory := self._absolute(reading.path)):
                if not self._add_name(reading.symbol, directory):
                    raise LookupError(render("view.no-symbol", file=name, name=reading.symbol, near=""))
            elif reading.lines:
                raise ValueError(render("view.not-lines", name=name, what=file.what))
            else:
                self._add_piece(file.piece)
        elif file.notebook and not reading.lines:
            cells = line_ranges(re.sub(r"^cells?\W*", "", reading.symbol))
            if reading.symbol and not cells:
                raise LookupError(render("view.not-a-cell", name=name))
            for first, last in cells:
                self._add_piece(file.notebook.piece(first, first if last is None else max(first, last)))
            if not cells:
                self._add_piece(file.notebook.piece())
        elif ranges := reading.lines or line_ranges(reading.symbol):
            for lines in ranges:
                self._add_lines(file, lines, is_match)
        elif reading.symbol:
            self._add_symbol(file, reading.symbol)
        else:
            self._add_span(file, Span(1, TO_THE_END))
        return None

    def _add_lines(self, file: TextFile, lines: Lines, is_match: bool) -> None:
        source, first, last = file.source, max(lines[0], 1), lines[1]
        if last is not None and last < first:
            raise ValueError(render("view.backwards", name=source.name, first=lines[0], last=last))
        if not source.count:
            return self._add_span(file, Span(1, TO_THE_END))
        if first > source.count + (last is None):  # a parser reports an unexpected end on the line after the last
            raise ValueError(render("view.past-end", name=source.name, line=first, count=counted(source.count, "line")))
        if last is not None:
            return self._add_span(file, Span(first, min(last, source.count)))
        self._add_span(file, None)
        if is_match:
            self._matches.setdefault(source, set()).add(min(first, source.count))
        else:
            self._spots.add((source, min(first, source.count)))
        self._spot_count += 1
        return None

    def _add_symbol(self, file: TextFile, symbol: str) -> None:
        name, source = Name.parse(symbol), file.source
        found = candidates(name, {source.name: source.definitions})
        if not found and (found := _inherited(name, source)):  # as in the id of a test from a base class
            self._turn.note(render("view.found-elsewhere", name=name.dotted, found=found[0][1].name))
        if found:
            return self._add_choice(symbol, found)
        names = [one.name for one in source.definitions]
        near = _suggestion(self._addresses(self._search(name)) or nearest(name, names, _FEW))
        if not near:
            near = render("view.it-has", names=abbreviate_list(names, 15)) if names else render("view.use-grep")
        raise LookupError(render("view.no-symbol", file=source.name, name=symbol, near=near))

    def _add_name(self, symbol: str, directory: str | None = None) -> bool:
        """Returns whether anything has that name. It may start with its module, as in `shop.cart.Cart`, or be one."""
        name = Name.parse(symbol)
        parts = name.dotted.split(".")
        paths = self._project_files if directory is None else files_under(self._turn, directory)
        for split in range(len(parts) + 1):
            module = "".join(f"/{part}" for part in parts[:split])
            files = [path for path in filter(outline_language, paths) if _module(path).endswith(module)]
            if split == len(parts) and len(files) == 1:
                self._add_reading(Reading(files[0]))
                return True
            if split < len(parts) and (found := self._search(name._replace(dotted=".".join(parts[split:])), files)):
                self._add_choice(symbol, found)
                return True
        return False

    def _search(self, name: Name, paths: Sequence[str] | None = None) -> list[tuple[str, Definition]]:
        """In the whole project, unless `paths` are given. The files are named as results name them."""
        known = definitions_by_file(self._turn, self._project_files if paths is None else paths, [name.word])
        return [(self._name(path), one) for path, one in candidates(name, known)]

    def _addresses(self, found: Sequence[tuple[str, Definition]]) -> list[str]:
        return [*dict.fromkeys(f"{file}::{one.name}" for file, one in found)][:_FEW]

    def _add_choice(self, name: str, found: Sequence[tuple[str, Definition]]) -> None:
        """All the definitions of a name if they are few and short, or are overloads; otherwise their addresses."""
        addresses = {(file, entry.name): entry for file, entry in found}
        if len(addresses) == 1 or (len(addresses) <= _FEW and self._cost(found) < self._meter.limit * 0.6):
            for path, entry in found:
                if isinstance(file := self._open(path), TextFile):
                    self._add_definitions(file, [entry])
            return
        # A top-level definition of exactly that name is nearly always the one that is meant.
        if len(whole := [(file, entry) for file, entry in found if entry.name == name]) == 1:
            self._add_choice(name, whole)
            self._turn.note(render("view.namesakes", name=name, count=len(addresses) - 1))
            return
        rows = [f"{file}::{entry.name} ({entry.line}-{entry.end_line})" for (file, _), entry in addresses.items()]

        def show(room: int) -> str:
            kept = self._meter.fitting(rows[:_MOST_ADDRESSES], room - 20)
            return "\n".join((*kept, *[f"... {len(rows) - len(kept)} more"] * (len(kept) < len(rows))))

        self._add_piece(Piece(name, render("view.ambiguous", count=len(rows), name=name), show))

    def _cost(self, found: Sequence[tuple[str, Definition]]) -> int:
        files = ((self._open(path), entry) for path, entry in found)
        return sum(file.source.size(entry.line, entry.end_line) for file, entry in files if isinstance(file, TextFile))

    def _add_pattern(self, pattern: str) -> None:
        import bracex

        fixed = pattern[: re.split(r"[*?{]", pattern)[0].rfind("/") + 1]
        include = [os.fsencode(one) for one in bracex.expand(pattern[len(fixed) :], limit=100)]
        scope = wire.Scope(os.fsencode(self._absolute(fixed)), include, [], False)
        if not (paths := readable_files(self._turn, scope, bool)):
            raise FileNotFoundError(render("view.no-match", pattern=pattern))
        for path in paths:
            self.add(wire.ViewTarget(os.fsencode(path)))

    def _add_definitions(self, file: TextFile, entries: Iterable[Definition]) -> None:
        for entry in entries:
            self._add_span(file, Span(entry.line, min(entry.end_line, file.source.count), symbol=entry.name))

    def _add_span(self, file: TextFile, span: Span | None) -> None:
        self._order.setdefault(name := file.source.name, file)
        self._spans.setdefault(name, []).extend([span] if span else [])

    def _add_piece(self, piece: Piece) -> None:
        self._order.setdefault(f"\0{piece.target}", piece)

    def _is_full(self, path: str) -> bool:
        is_new = self._name(path) not in self._files
        return self._spot_count >= _MOST_SPOTS or (is_new and len(self._files) >= _MOST_OPENED)

    def _open(self, path: str) -> TextFile | OtherFile:
        if (name := self._name(path)) not in self._files:
            try:
                self._files[name] = opened(self._turn, self._absolute(path), name, self._meter)
            except (Denied, InterruptedError, ValueError) as error:
                self._files[name] = error
            except OSError as error:
                is_missing = error.errno == errno.ENOENT
                self._files[name] = self._no_path(path) if is_missing else OSError(error.errno, error.strerror, name)
        if isinstance(file := self._files[name], Exception):
            raise file
        return file

    def _absolute(self, path: str) -> str:
        return os.path.join(self._directory, path)

    def _name(self, path: str) -> str:
        """As `grep` spells it: relative if it lies in the program's directory."""
        spelled = self._absolute(path)
        whole = os.path.realpath(spelled) if ".." in spelled.split("/") else os.path.normpath(spelled)
        return (whole[len(self._directory) :] or ".") if f"{whole}/".startswith(self._directory) else whole

    @cached_property
    def _project_files(self) -> list[str]:
        with log.log_errors("the project cannot be searched for a target", Denied):
            return files_under(self._turn, self._turn.zones.root)
        return []

    def _located(self, path: str) -> str:
        return path if os.path.lexists(self._absolute(path)) else self._elsewhere(path) or path

    def _elsewhere(self, path: str) -> str | None:
        """The one file whose path ends so. Test runners and compilers name files from their own directory."""
        ending = f"/{os.path.normpath(path)}"
        if "." not in os.path.basename(ending) or os.path.isabs(path):
            return None
        if len(found := [file for file in self._project_files if file.endswith(ending)]) != 1:
            return None
        self._turn.note(render("view.found-elsewhere", name=path, found=self._name(found[0])))
        return found[0]

    def _no_path(self, path: str) -> FileNotFoundError:
        near = _suggestion(self._nearest_paths(path)) if len(self.failures) < _MOST_HELPED else ""
        return FileNotFoundError(render("view.no-path", name=path, near=near))

    def _no_name(self, name: str) -> Exception:
        known = definitions_by_file(self._turn, self._project_files)
        files = {one.name: path for path, definitions in known.items() for one in definitions}
        near = [f"{self._name(files[one])}::{one}" for one in nearest(Name.parse(name), files, _FEW)]
        near = [*self._nearest_paths(name), *near]
        return LookupError(render("view.no-name", name=name, near=_suggestion(near) or render("view.use-grep")))

    def _nearest_paths(self, path: str) -> list[str]:
        """Files and directories with a similar last name, those with the most similar whole path first."""
        root = self._turn.zones.root
        known = {*self._project_files, *(os.path.dirname(file) for file in self._project_files)} - {root}
        wanted = os.path.basename(path.rstrip("/"))
        bases = sorted({os.path.basename(one) for one in known})
        same_stem = [base for base in bases if os.path.splitext(base)[0] == os.path.splitext(wanted)[0]]
        close = set(same_stem or get_close_matches(wanted, bases[:_MOST_COMPARED], _FEW, 0.75))
        names = sorted(self._name(one) for one in known if os.path.basename(one) in close)
        return get_close_matches(self._name(path), names[:_MOST_COMPARED], _FEW, 0)


def _inherited(name: Name, source: Source) -> list[tuple[str, Definition]]:
    """The member of that name in the bases that its class names, where those are in the same file."""
    owner = Name(name.dotted.rpartition(".")[0])
    bases = {word for one in source.definitions if owner.fits(one) for word in re.findall(r"\w+", one.signature)}
    members = {f"{base}.{name.last}" for base in bases if not name.line}
    return [(source.name, one) for one in source.definitions if one.name in members]


def _module(path: str) -> str:
    return os.path.splitext(path)[0].removesuffix("/__init__")


def _suggestion(names: Sequence[str]) -> str:
    return render("view.nearest", names=", ".join(names)) if names else ""
