"""A directory as `view` shows it: a map of its files and their top-level symbols, in as much detail as fits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from cortex.report.views.budget import Meter, Piece
from cortex.report.views.source import counted
from cortex_prompts import abbreviate_list, render

_ALL = 1 << 30
_DEEPEST = 12
_MOST_PARSED = 500  # with more files than this, their names alone fill the budget


class DirectoryMap:
    """`files` are relative to the directory. `symbols` gives their top-level names, and is called at most once."""

    def __init__(
        self, name: str, files: Sequence[str], symbols: Callable[[], Mapping[str, list[str]]], meter: Meter
    ) -> None:
        self._name, self._files, self._symbols, self._meter = name, files, cache(symbols), meter
        self._prefix = "" if name == "." else f"{name.rstrip('/')}/"
        self._directories: dict[str, list[str]] = defaultdict(list)
        for file in files:
            directory, slash, base = file.rpartition("/")
            self._directories[directory + slash].append(base)

    def piece(self) -> Piece:
        size = counted(len(self._files), "file") if self._files else "no files, or only ignored ones"
        return Piece(self._name, f"{self._prefix or './'} ({size})", cache(self._show))

    def _show(self, room: int) -> str:
        if not self._files:
            return ""
        if len(self._files) <= _MOST_PARSED and self._meter.cost(self._names(_ALL, _ALL)) <= room:
            forms = (self._with_symbols(_ALL, most) for most in (_ALL, 40, 20, 10, 6, 3))
            if detailed := self._meter.first_fit(forms, room):
                return detailed
        hint = render("view.partial-map")
        room -= self._meter.cost(hint)
        if not (shown := self._meter.first_fit(self._shortened(room), room)):
            shown = "\n".join(self._meter.fitting(self._rows(0, 4), room))
        return f"{shown}\n{hint}".lstrip("\n")

    def _shortened(self, room: int) -> Iterator[str]:
        """The files nearest to the top tell most about a project, so depth is given up before they are."""
        deepest = min(max(directory.count("/") for directory in self._directories), _DEEPEST)
        names = self._names(_ALL, _ALL)
        if len(self._files) <= _MOST_PARSED and self._meter.cost(names) <= room:
            yield from (self._with_symbols(depth, most) for depth in range(deepest - 1, -1, -1) for most in (6, 3))
        yield names
        for depth in range(deepest, -1, -1):
            for most in (200, 60, 20, 8) if depth else (400, 200, 100, 50, 20, 8):
                yield self._names(depth, most)

    def _with_symbols(self, depth: int, most: int) -> str:
        """All the files, and for those down to `depth` at most so many symbols."""
        rows = []
        symbols = {file: names for file, names in self._symbols().items() if file.count("/") <= depth}
        for directory, names in sorted(self._directories.items()):
            indent = "  " if directory else ""
            plain = ", ".join(name for name in names if not symbols.get(directory + name))
            rows.append(f"{self._prefix}{directory} {plain}".rstrip() if directory else plain)
            for name in names:
                if found := symbols.get(directory + name):
                    public_first = found if len(found) <= most else sorted(found, key=lambda one: one[:1] == "_")
                    rows.append(f"{indent}{name}: {_listed(public_first, most)}")
        return "\n".join(filter(None, rows))

    def _names(self, depth: int, most: int) -> str:
        return "\n".join(self._rows(depth, most))

    def _rows(self, depth: int, most: int) -> Iterator[str]:
        """A row for each directory down to `depth`, with at most so many files. Deeper ones only have a count."""
        listed: dict[str, list[str]] = {}
        deeper: dict[str, Counter[str]] = defaultdict(Counter)
        for directory, names in self._directories.items():
            parts = directory.split("/")[:-1]
            if len(parts) <= depth:
                listed[directory] = names
            else:
                deeper["".join(f"{part}/" for part in parts[:depth])][parts[depth]] += len(names)
        for directory in sorted({*listed, *deeper}):
            below = [f"{name}/ ({counted(count, 'file')})" for name, count in sorted(deeper[directory].items())]
            files = listed.get(directory, [])
            parts = [abbreviate_list(below, most), abbreviate_list(files, most if directory else max(most, 40))]
            row = ", ".join(filter(None, parts))
            yield f"{self._prefix}{directory} {row}" if directory else row


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" +{len(names) - most}" if len(names) > most else "")
