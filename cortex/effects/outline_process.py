"""What a parser process does for `outlines`: read source files and find their definitions."""

import contextlib
import hashlib
import marshal
import signal
from collections.abc import Iterator, Sequence

from cortex.code.languages import outline_language
from cortex.code.outline import definitions
from cortex.code.outline.strings import verbatim_spans
from cortex.effects import editing, reading
from cortex_sdk.text import PROBE

_MINIFIED_BYTES = 5000
_MINIFIED_LINE = 500  # characters, on average


def outline_files(
    files: Sequence[tuple[str, bytes]], words: Sequence[str], max_bytes: int, seconds: float
) -> list[tuple[bytes, bytes | str | None]]:
    """For each real path and the digest that it last had: its digest now, and its packed definitions.

    In the place of those stands the reason why the file was skipped, or None if the digest is unchanged. A file that
    cannot be read, or holds none of the `words`, has an empty digest.
    """
    return [_outline_file(path, known, words, max_bytes, seconds) for path, known in files]


def _outline_file(
    path: str, known: bytes, words: Sequence[str], max_bytes: int, seconds: float
) -> tuple[bytes, bytes | str | None]:
    try:
        data = reading.read(path, max_bytes)
    except OSError:
        return b"", "unreadable"
    is_wide = data.find(0, 0, PROBE) >= 0
    if words and not is_wide and not any(not word.isascii() or word.encode() in data for word in words):
        return b"", None
    if (digest := hashlib.sha1(data, usedforsecurity=False).digest()) == known:
        return digest, None
    try:
        text = editing.decode_exactly(data, path)[1]
    except ValueError:
        return digest, "binary"
    if len(text) > max(_MINIFIED_BYTES, _MINIFIED_LINE * max(text.count("\n"), text.count("\r"))):
        return digest, "minified"
    return digest, outline_text(text, outline_language(path) or "", seconds)


def outline_text(text: str, language: str, seconds: float) -> bytes:
    """The definitions, packed as one tuple for each field, which is quick to load and small to keep."""
    with _processor_time(seconds):
        return marshal.dumps(tuple(zip(*definitions(text, language), strict=True)))


def strings_in(text: str, language: str, seconds: float) -> list[tuple[int, int]]:
    with _processor_time(seconds):
        return verbatim_spans(text, language)


@contextlib.contextmanager
def _processor_time(seconds: float) -> Iterator[None]:
    """The signal's default action ends the process, which is the only way to interrupt a native parser."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
