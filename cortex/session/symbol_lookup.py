"""Find definitions for a turn: all that a scope has, or the one that an address means.

An address is `path::name`. The path may be a file or a directory, and without one it is the project.
`cortex.code.definitions` says what a name may be. The handlers import this module only when it is needed.
"""

import marshal
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cortex.code import definitions
from cortex.code.definitions import Definition, Name
from cortex.code.languages import OUTLINED, outline_language
from cortex.effects import outlines
from cortex.session.handlers.context import Turn
from cortex.session.handlers.search import readable_files
from cortex.session.handlers.text_files import TextFile, read_text
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_MAX_CANDIDATES = 12
_SMALL_PROJECT = 200  # files; so few are all parsed to suggest a name


class AmbiguousNameError(ValueError):
    """A name fits several definitions. `found` has each with its file's real path."""

    def __init__(self, message: str, found: Sequence[tuple[str, Definition]]) -> None:
        super().__init__(message)
        self.found = found


class Resolved(NamedTuple):
    file: TextFile
    language: str
    definition: Definition
    parts: Sequence[Definition]  # several if overloads or accessors were taken together
    in_file: Sequence[Definition]


def outline(turn: Turn, scope: wire.Scope, given: str | None) -> dict[str, bytes]:
    """The reply to `Outline`."""
    name = None if given is None else Name.parse(given)
    found = packed_in(turn, scope, [name.word] if name else [])
    real = turn.gate.file_operation("search", scope.path).paths[0]
    if not found and not os.path.isdir(real):
        raise _no_language(turn.zones.short(real))
    if name:
        fitting = {path: list(filter(name.fits, all_)) for path, all_ in _with_word(found, name.word).items()}
        found = {path: marshal.dumps(tuple(zip(*some, strict=True))) for path, some in fitting.items() if some}
    start = len(os.path.join(real, ""))
    return {path[start:]: packed for path, packed in found.items()}


def packed_in(turn: Turn, scope: wire.Scope, words: Sequence[str] = ()) -> dict[str, bytes]:
    """The packed definitions of a scope's source files. With `words`, a file that has none may be left out."""
    if not os.path.isdir(scope.path):
        try:
            file = read_text(turn, scope.path)
        except OSError as error:
            if error.errno and not isinstance(error, PermissionError):
                error.filename = turn.zones.short(os.fsdecode(scope.path))
            raise
        language = outline_language(file.path, file.text)
        return {file.path: outlines.of_text(turn.parsers, file.text, language, turn.raise_if_over)} if language else {}
    paths = readable_files(turn, scope, outline_language)
    packed, skipped = outlines.of_files(turn.parsers, paths, turn.raise_if_over, words)
    if skipped:
        files = [f"{turn.zones.short(path)} ({reason})" for path, reason in skipped.items()]
        turn.note(render("symbols.skipped", files=abbreviate_list(files, 3)))
    return packed


def resolve(turn: Turn, cwd: bytes, address: str) -> Resolved:
    """The one definition that an address means. Raises ValueError, with addresses to use, for none or several."""
    path, separator, name = address.partition("::")
    if not separator or not ("/" in path or "." in path or os.path.isfile(os.path.join(cwd, os.fsencode(path)))):
        path, name = turn.zones.root, address
    return resolve_in(turn, cwd, os.path.join(cwd, os.fsencode(path)), name)


def resolve_in(
    turn: Turn, cwd: bytes, path: bytes, given: str, encoding: str | None = None, *, for_change: bool = False
) -> Resolved:
    """The definition of that name in a file or a directory.

    A method is preferred to a field of the same name, with a note, unless the definition is about to be changed.
    """
    name = Name.parse(given)
    if not name.dotted or len(given) > 1000:
        raise ValueError(render("symbols.bad-name", value=repr(given[:80])))
    if os.path.isdir(path):
        path = os.fsencode(_only_file(turn, cwd, path, name))
    file = read_text(turn, path, encoding=encoding, quietly=for_change)
    if (language := outline_language(file.path, file.text)) is None:
        raise _no_language(file.name)
    in_file = outlines.unpack(outlines.of_text(turn.parsers, file.text, language, turn.raise_if_over))
    found = [one for _, one in definitions.candidates(name, {file.path: in_file})]
    if not found:
        raise _unknown_in_file(turn, cwd, file, name, in_file)
    parts = found if for_change else definitions.without_data(found)
    if (definition := definitions.joined(parts, file.text, language)) is None:
        raise _ambiguous(cwd, name, [(file.path, one) for one in found], {file.path: in_file})
    if other := next((one for one in found if one not in parts), None):
        values = {"kind": definition.kind, "other_kind": other.kind, "address": address_of(cwd, file.path, other, True)}
        turn.note(render("symbols.passed-over", name=name.dotted, **values))
    return Resolved(file, language, definition, parts, in_file)


def address_of(cwd: bytes, path: str, definition: Definition, with_line: bool = False) -> str:
    """An address that works in the program's current directory."""
    spelled = path.removeprefix(os.path.join(os.fsdecode(cwd), ""))
    return f"{spelled}::{definition.name}" + (f"@{definition.line}" if with_line else "")


def listing(cwd: bytes, found: Sequence[tuple[str, Definition]], files: Mapping[str, Sequence[Definition]]) -> str:
    """A line for each candidate: an address that means only it, and its signature."""
    rows = []
    for path, one in found[:_MAX_CANDIDATES]:
        is_shared = sum(other.name == one.name for other in files[path]) > 1
        impls = (other for other in files[path] if other.kind == "impl")
        impl = next((other for other in impls if other.start < one.start < other.end), None)
        signature = f"{one.signature[:100]} in {impl.signature[:60]}" if impl else one.signature[:100]
        rows.append(f"  {address_of(cwd, path, one, is_shared)}  {signature}")
    return "\n".join(rows + ["  ..."] * (len(found) > _MAX_CANDIDATES))


def _under(directory: str | bytes) -> wire.Scope:
    return wire.Scope(os.fsencode(directory), [b"**"], [], False)


def _with_word(packed: Mapping[str, bytes], word: str) -> dict[str, list[Definition]]:
    """Unpacks only the files that may define the word."""
    encoded = word.encode("utf-8", "surrogatepass")
    return {path: outlines.unpack(one) for path, one in packed.items() if encoded in one}


def _only_file(turn: Turn, cwd: bytes, directory: bytes, name: Name) -> str:
    """The one file in a directory that defines the name."""
    files = _with_word(packed_in(turn, _under(directory), [name.word]), name.word)
    found = definitions.candidates(name, files)
    if len({path for path, _ in found}) > 1:
        raise _ambiguous(cwd, name, found, files)
    if found:
        return found[0][0]
    # One slip leaves one half of a word as it was.
    is_small = len(readable_files(turn, _under(directory), outline_language)) <= _SMALL_PROJECT
    middle = len(name.word) // 2
    halves = [] if is_small else [name.word] if middle < 3 else [name.word[:middle], name.word[middle:]]
    places = {
        one.name: (path, one)
        for path, packed in packed_in(turn, _under(directory), halves).items()
        if not halves or any(half.encode() in packed for half in halves)
        for one in outlines.unpack(packed)
    }
    nearest = [address_of(cwd, *places[one]) for one in definitions.nearest(name, places)]
    place = turn.zones.short(os.fsdecode(directory))
    raise _unknown("The project" if place == "." else place, name, nearest)


def _unknown_in_file(turn: Turn, cwd: bytes, file: TextFile, name: Name, in_file: Sequence[Definition]) -> ValueError:
    """The name may be misspelled, have moved to another line, or be inherited or imported from another file."""
    if name.line and (moved := definitions.candidates(Name(name.dotted), {file.path: in_file})):
        rows = listing(cwd, moved, {file.path: in_file})
        return ValueError(render("symbols.moved", name=name.dotted, line=name.line, candidates=rows))
    nearest = definitions.nearest(name, (one.name for one in in_file))
    if elsewhere := [address_of(cwd, *one) for one in _in_other_files(turn, file.path, name)]:
        addresses = ", ".join([*nearest[:3], abbreviate_list(list(dict.fromkeys(elsewhere)), 4)])
        return ValueError(render("symbols.unknown", place=file.name, name=name.dotted, nearest=addresses))
    if in_file and not nearest:
        names = list(dict.fromkeys(one.name for one in sorted(in_file, key=lambda one: one.name.count("."))))
        listed = abbreviate_list(names, 15)
        return ValueError(render("symbols.unknown-listed", place=file.name, name=name.dotted, names=listed))
    return _unknown(file.name, name, nearest)


def _in_other_files(turn: Turn, path: str, name: Name) -> list[tuple[str, Definition]]:
    """It is only for a hint, so it gives nothing where a search would be refused or would ask the user."""
    if turn.gate.preview(turn.gate.file_operation("search", turn.zones.root)).enforced.action != "pass":
        return []
    files = _with_word(packed_in(turn, _under(turn.zones.root), [name.word]), name.word)
    files.pop(path, None)
    return definitions.candidates(name, files) or definitions.candidates(Name(name.last), files)


def _unknown(place: str, name: Name, nearest: Sequence[str]) -> ValueError:
    if nearest:
        return ValueError(render("symbols.unknown", place=place, name=name.dotted, nearest=", ".join(nearest)))
    return ValueError(render("symbols.unknown-alone", place=place, name=name.dotted, word=name.word))


def _ambiguous(
    cwd: bytes, name: Name, found: Sequence[tuple[str, Definition]], files: Mapping[str, Sequence[Definition]]
) -> ValueError:
    rows = listing(cwd, found, files)
    return AmbiguousNameError(render("symbols.ambiguous", name=name.dotted, count=len(found), candidates=rows), found)


def _no_language(name: str) -> ValueError:
    return ValueError(render("symbols.no-language", name=name, extensions=" ".join(OUTLINED)))
