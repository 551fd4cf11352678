"""`outline` and `symbols`, and reading and replacing one definition. The host does the parsing.

Saved `state` can hold a `Symbol` or `Symbols`, so the module path, class names and attributes must not change.
"""

import marshal
import os
from collections.abc import Iterable, Iterator
from itertools import groupby, repeat
from typing import Any

from msgspec import Struct

from cortex_prompts import render
from cortex_sdk import channel, wire
from cortex_sdk._search.scope import Path, display_path, group_by_start, scope, split_patterns
from cortex_sdk.listing import Listing

__all__ = ["Symbol", "outline", "symbols"]


class Symbol(Struct, frozen=True, gc=False):
    """A definition: its qualified `name`, its `kind`, its `file`, and its `signature` on one line.

    Its source, decorators included, runs from `line` to `end_line`.
    """

    name: str
    kind: str
    file: str
    line: int
    end_line: int
    signature: str

    def _asdict(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__struct_fields__}

    def __getitem__(self, key: str) -> Any:
        return self._asdict()[key]

    def __repr__(self) -> str:
        return f"{self.file}:{_row(self, self.name)}"


class Symbols(Listing[Symbol]):
    """A list of symbols that prints each file's name, and below it lines and signatures. Members are indented."""

    def __repr__(self) -> str:
        if not all(isinstance(symbol, Symbol) for symbol in self):  # a program may put anything into a list
            return super().__repr__()
        files = groupby(self, lambda symbol: symbol.file)
        return "\n\n".join("\n".join((file, *dict.fromkeys(_rows(symbols)))) for file, symbols in files) or "[]"


def _rows(symbols: Iterable[Symbol]) -> Iterator[str]:
    around: list[Symbol] = []
    for symbol in symbols:
        while around and not (symbol.name.startswith(around[-1].name + ".") and symbol.line <= around[-1].end_line):
            around.pop()
        yield " " * len(around) + _row(symbol, symbol.name[len(around[-1].name) + 1 :] if around else symbol.name)
        around.append(symbol)


def _row(symbol: Symbol, name: str) -> str:
    """The name is shown only where the signature does not have it."""
    lines = f"{symbol.line}-{symbol.end_line}" if symbol.end_line > symbol.line else symbol.line
    is_shown = name in symbol.signature.replace("::", ".").replace(".prototype.", ".")
    if is_shown:
        return f"{lines} {symbol.signature}"
    owner, _, last = name.rpartition(".")
    if symbol.signature.startswith((f"{last}(", f"{last}:", f"{last} ")):
        return f"{lines} {owner}.{symbol.signature}"
    return f"{lines} {name}: {symbol.signature}"


def outline(path: Path | Iterable[Path] = ".") -> list[Symbol]:
    """The definitions in a file, a directory or a glob, as Symbol(name, kind, file, line, end_line, signature).

    A name is qualified, as in "Cart.total", and works as the `symbol` of `read` and `write`. It covers Python,
    JavaScript, TypeScript, Go, Rust, Java, C, C++, C#, Kotlin, PHP, Ruby, Swift and shell scripts. In a directory it
    skips what `grep` skips, and minified or huge files.

    Example:
        [symbol.name for symbol in outline("app.py") if symbol.kind == "method"]
    """
    found = Symbols()
    for one in [path] if isinstance(path, str | bytes | os.PathLike) else path:
        if isinstance(one, str) and "*" in one:
            for directory, patterns in group_by_start(".", split_patterns(one, ())[0]).items():
                found += _request(directory, None, patterns)
        else:
            found += _request(one, None)
    return found


def symbols(name: str) -> list[Symbol]:
    """The project's definitions with this name, which may be qualified. `help(outline)` says what a Symbol has.

    Example:
        [(symbol.file, symbol.line) for symbol in symbols("Cart.total")]
    """
    path, separator, rest = _checked(name).partition("::")
    if separator and ("/" in path or "." in path):
        return _request(path, rest)
    return _request(channel.ROOT, name)


def read_symbol(path: Path, symbol: str, encoding: str | None) -> str:
    call = wire.ReadSymbol(os.getcwdb(), channel.absolute(path), _checked(symbol), encoding)
    return str(channel.request_for_path(call, path))


def write_symbol(path: Path, symbol: str, content: str | bytes, encoding: str | None) -> None:
    if not isinstance(content, str):
        raise TypeError(render("symbols.content-type", kind=type(content).__name__))
    blob = channel.check_size(content.encode("utf-8", "surrogateescape"), "The content")
    call = wire.WriteSymbol(os.getcwdb(), channel.absolute(path), _checked(symbol), encoding)
    channel.request_for_path(call, path, blob=blob)


def _checked(name: object) -> str:
    if isinstance(name, Symbol):
        return f"{name.name}@{name.line}"
    if not isinstance(name, str):
        raise TypeError(render("symbols.bad-name", value=repr(name)[:80]))
    return name


def _request(path: Path, name: str | None, patterns: Iterable[str] = ("**",)) -> Symbols:
    named = display_path(path)
    prefix, found = os.path.join(named, ""), Symbols()
    for file, packed in channel.request(wire.Outline(scope(path, list(patterns), [], False), name)).items():
        if columns := marshal.loads(packed):
            spelled = prefix + file if file else named
            if name is not None:  # the whole project was searched, of which the current directory may be a part
                spelled = display_path(spelled)
            found += map(Symbol, *columns[:2], repeat(spelled), *columns[2:5])
    return found
