"""For `view`: open a path through the gate, as whatever its content shows it to be."""

import errno
import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cortex.code.definitions import Definition
from cortex.code.languages import outline_language
from cortex.effects import outlines, reading
from cortex.report.views import binary
from cortex.report.views.budget import Meter, Piece
from cortex.report.views.directory import DirectoryMap
from cortex.report.views.notebook import Notebook
from cortex.report.views.source import Source, top_level_names
from cortex.session.handlers import images
from cortex.session.handlers.context import Turn
from cortex.session.handlers.search import readable_files
from cortex.session.handlers.text_files import guess_and_note
from cortex.util import log
from cortex_prompts import render
from cortex_sdk import text, wire

_START = 64 << 10  # bytes that tell what a file is
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class TextFile(NamedTuple):
    source: Source
    notebook: Notebook | None


class OtherFile(NamedTuple):
    """A directory, or a file that has no lines."""

    what: str
    piece: Piece


def opened(turn: Turn, path: str, name: str, meter: Meter) -> TextFile | OtherFile:
    """An image is added to the turn's result. Raises Denied, OSError, or ValueError for one that cannot be sent."""
    if os.path.isdir(path):
        return OtherFile("a directory", _directory(turn, path, name, meter))
    real = turn.gate.authorize(turn.gate.file_operation("read", path)).paths[0]
    start, is_cut = reading.read_start(real, _START)
    if start.startswith(binary.SQLITE):
        from cortex.session.handlers.view_database import database_piece

        return OtherFile("a SQLite database", database_piece(turn, real, name, meter))
    if kind := binary.image_kind(start):
        return OtherFile("an image", _one_line(name, _image(turn, real, name, kind)))
    if not start and name.lower().endswith(_IMAGE_SUFFIXES):
        raise ValueError(render("view.image-empty", name=name))
    if (kind := binary.other_kind(start)) or not text.detect(start, cut=is_cut):
        advice = render("view.image-format") if (kind or "").endswith("image") or name.endswith(_IMAGE_SUFFIXES) else ""
        described = f"{name}: {kind or 'binary data'}, {binary.size_text(os.lstat(real).st_size)}, not text.{advice}"
        return OtherFile("a binary file", _one_line(name, described))
    content = reading.read(real, turn.max_file) if is_cut else start
    turn.handled += len(content)
    decoded = text.decode(content, name, guess=partial(guess_and_note, turn, name))
    source = Source(name, decoded, partial(_definitions_of, turn, real, decoded), turn.mask, meter)
    cells = None
    if name.lower().endswith(".ipynb"):
        cells = turn.parsers.call("cortex.report.views.notebook:cells_of", [decoded], turn.raise_if_over)
        if cells is None and decoded:
            turn.note(render("view.not-a-notebook", name=name))
    return TextFile(source, None if cells is None else Notebook(name, cells, turn.mask, meter))


def _definitions_of(turn: Turn, name: str, content: str) -> list[Definition]:
    """Empty for a file that cannot be parsed, whose lines can still be shown."""
    if (language := outline_language(name, content)) and len(content) <= outlines.MAX_FILE_BYTES:
        with log.log_errors("a file cannot be outlined", RuntimeError, ValueError):
            return outlines.unpack(outlines.of_text(turn.parsers, content, language, turn.raise_if_over))
    return []


def definitions_by_file(turn: Turn, paths: Sequence[str], words: Sequence[str] = ()) -> dict[str, list[Definition]]:
    """Of files from `files_under`. With `words`, a file that holds none of them may be left out."""
    found = outlines.of_files(turn.parsers, [*filter(outline_language, paths)], turn.raise_if_over, words)
    return {path: outlines.unpack(packed) for path, packed in found.packed.items()}


def files_under(turn: Turn, directory: str) -> list[str]:
    """Real paths, without the ignored and the secret files."""
    return readable_files(turn, wire.Scope(os.fsencode(directory), [b"**"], [], False), bool)


def _one_line(name: str, line: str) -> Piece:
    return Piece(name, line, lambda _: "")


def _directory(turn: Turn, path: str, name: str, meter: Meter) -> Piece:
    paths, start = files_under(turn, path), len(os.path.join(os.path.realpath(path), ""))

    def symbols() -> dict[str, list[str]]:
        return {file[start:]: top_level_names(found) for file, found in definitions_by_file(turn, paths).items()}

    return DirectoryMap(name, [file[start:] for file in paths], symbols, meter).piece()


def _image(turn: Turn, real: str, name: str, kind: str) -> str:
    """Add the image to the result, and return its line of text."""
    try:
        content = reading.read(real, images.MAX_IMAGE_BYTES)
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
        raise images.too_large(name, binary.size_text(os.lstat(real).st_size)) from None
    return images.attach(turn, name, kind, content)
