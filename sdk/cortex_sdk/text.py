"""Decode files, encode text back as the file had it, and cut out ranges of lines. The host and the worker both use
this.

Data is UTF-8 if it is valid as that, or what its byte order mark says. Otherwise chardet decides. Throughout, `cut`
says that the data is only a file's beginning, and so may end inside a character.
"""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from cortex_prompts import render

PROBE = 8000  # bytes; a NUL within them marks a binary, as it does for git

# A short file fits many encodings about as well, so chardet's confidence in the widespread ones gets a bonus.
_WIDESPREAD = ("cp1252", "cp1251", "koi8-r", "cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949")
_BONUS = 0.15
_CERTAIN = 0.9  # a confidence that is not reported as a guess, as for an encoding that the file declares
# chardet names the largest encoding of a family. The usual one is preferred where it fits, since the programs that
# read the file may not know the characters that only the largest has.
_USUAL_MEMBER = {
    "gb18030": "gbk",
    "euc_jis_2004": "euc_jp",
    "big5hkscs": "cp950",
    "shift_jis_2004": "cp932",
    "iso8859-1": "cp1252",
}
# The encodings with a byte order mark. UTF-32 comes first, because its mark starts with that of UTF-16.
_MARKED = {"utf-8-sig": ("utf-8",), "utf-32": ("utf-32-le", "utf-32-be"), "utf-16": ("utf-16-le", "utf-16-be")}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Encoding(NamedTuple):
    """A file's codec and its byte order `mark`, if any. `is_guess` says that chardet was not certain."""

    codec: str
    mark: bytes = b""
    is_guess: bool = False

    @classmethod
    def named(cls, name: str, data: bytes = b"") -> "Encoding":
        """The encoding of this name, with the byte order mark that `data` has. Raises LookupError if it is unknown."""
        "a".encode(name)  # refuses codecs that are not for text, such as base64
        codec = codecs.lookup(name).name
        forms = [cls(form, "\ufeff".encode(form)) for form in _MARKED.get(codec, (codec,)) if form.startswith("utf-")]
        return next(
            (form for form in forms if data.startswith(form.mark)), forms[0] if codec in _MARKED else cls(codec)
        )

    @property
    def unit(self) -> int:
        """The size of a code unit in bytes."""
        return {"utf-16": 2, "utf-32": 4}.get(self.codec[:6], 1)

    def exact(self, data: bytes, *, cut: bool = False) -> str:
        """Decode without the mark. Invalid bytes become surrogates, so that `encode` gives the same bytes back."""
        return codecs.getincrementaldecoder(self.codec)(self._errors).decode(data.removeprefix(self.mark), not cut)

    def legible(self, exact: str) -> str:
        """The result of `exact`, with a readable character in the place of each surrogate."""
        if exact.isascii():
            return exact
        if self.unit > 1:
            return _SURROGATE.sub("\ufffd", exact)
        return _SURROGATE.sub(lambda stray: bytes([ord(stray[0]) & 0xFF]).decode("cp1252", "replace"), exact)

    def encode(self, text: str) -> bytes:
        """The text's bytes, without the byte order mark."""
        return text.encode(self.codec, self._errors)

    def fits(self, data: bytes, *, cut: bool = False) -> bool:
        """Whether the data is valid in this encoding."""
        try:
            codecs.getincrementaldecoder(self.codec)().decode(data, not cut)
        except UnicodeError:
            return False
        return True

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.unit > 1 else "surrogateescape"


UTF8 = Encoding("utf-8")
Guess = Callable[[bytes], Encoding | None]


def guess(data: bytes) -> Encoding | None:
    """chardet's answer, or None for a binary. Only the host can call this: a worker imports no installed package."""
    import chardet  # slow to load, and most files never need it

    candidates = chardet.detect_all(_sample(data), ignore_threshold=True, compat_names=False)
    best = max(candidates, key=lambda one: one["confidence"] + (_BONUS if one["encoding"] in _WIDESPREAD else 0))
    if best["encoding"] is None:
        return None
    found = Encoding.named(best["encoding"], data)
    if not _is_text(data, found):
        return None
    if (usual := Encoding(_USUAL_MEMBER.get(found.codec, found.codec), found.mark)).fits(data, cut=True):
        found = usual
    return found._replace(is_guess=best["confidence"] < _CERTAIN)


def may_declare_encoding(data: bytes) -> bool:
    """A quick test for a declaration such as `# coding: latin-1` or `<meta charset=...>`."""
    return b"coding" in data[:1024] or b"charset" in data[:1024]


def _sample(data: bytes) -> bytes:
    """What chardet gets: any declaration, and the lines that are not ASCII.

    chardet weighs only the beginning of its input, and the beginning of source code says little.
    """
    if b"\0" in data[:PROBE]:
        return data
    start = (data.find(b"\n", 1024) + 1 or len(data)) if may_declare_encoding(data) else 0
    return data[:start] + b"".join(line for line in data[start:].splitlines(True) if not line.isascii())


def detect(data: bytes, *, cut: bool = False, guess: Guess = guess) -> Encoding | None:
    """The data's encoding, or None for a binary. A worker passes a `guess` that asks the host."""
    if b"\0" not in data[:PROBE] and UTF8.fits(data, cut=cut):
        return Encoding.named("utf-8", data) if data.startswith(codecs.BOM_UTF8) else UTF8
    for name in _MARKED:
        if data.startswith((marked := Encoding.named(name, data)).mark):
            return marked if _is_text(data, marked) else None
    return guess(data)


def _is_text(data: bytes, encoding: Encoding) -> bool:
    """Text has no NUL. Nearly any bytes are valid UTF-16, so without a mark that must hold some ASCII too."""
    start = data[:PROBE].decode(encoding.codec, "replace")
    return "\0" not in start and bool(encoding.unit == 1 or encoding.mark or re.search("[\n -~]", start))


def chosen(name: str, data: bytes, file: str, *, cut: bool = False) -> Encoding:
    """The encoding that a program names for a file. Raises ValueError if the file is not in it."""
    if not (encoding := Encoding.named(name, data)).fits(data, cut=cut):
        raise ValueError(render("editing.not-in-encoding", name=file, codec=name))
    return encoding


def decode(data: bytes, name: str, *, cut: bool = False, encoding: str | None = None, guess: Guess = guess) -> str:
    """A file's text, without its byte order mark. Line ends stay as they are. Raises ValueError for a binary."""
    if encoding is None and data.find(0, 0, PROBE) < 0:
        try:
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            pass
    found = detect(data, cut=cut, guess=guess) if encoding is None else chosen(encoding, data, name, cut=cut)
    if found is None:
        raise ValueError(render("editing.binary", name=name))
    try:
        return found.legible(found.exact(data, cut=cut))
    except UnicodeDecodeError:
        return data.removeprefix(found.mark).decode(found.codec, "replace")


def line_end(text: str) -> str:
    """The character that ends lines: a carriage return only in the old Mac files that have nothing else."""
    return "\r" if "\n" not in text and "\r" in text else "\n"


def excerpt(text: str, start_line: int | None, end_line: int | None, max_bytes: int | None) -> str:
    """A range of lines. They count from 1, and both ends are included. `max_bytes` bounds the result as UTF-8."""
    for argument, value, least in (
        ("start_line", start_line, 1),
        ("end_line", end_line, 1),
        ("max_bytes", max_bytes, 0),
    ):
        if value is not None and (type(value) is not int or value < least):
            raise ValueError(render("editing.bad-number", argument=argument, least=least, value=repr(value)))
    first = start_line or 1
    if end_line is not None and end_line < first:
        raise ValueError(render("editing.backwards", start=first, end=end_line))
    end = line_end(text)
    start = _after_lines(text, end, 0, first - 1)
    stop = len(text) if end_line is None else _after_lines(text, end, start, end_line - first + 1)
    if max_bytes is None:
        return text[start:stop]
    return text[start : min(stop, start + max_bytes)].encode()[:max_bytes].decode("utf-8", "ignore")


def _after_lines(text: str, end: str, position: int, lines: int) -> int:
    """The index after `lines` more line ends, or the text's length. It skips whole blocks, for large files."""
    stride = 1 << 16
    while position < len(text) and (skipped := text.count(end, position, position + stride)) < lines:
        position, lines = position + stride, lines - skipped
    if position >= len(text):
        return len(text)
    for _ in range(lines):
        position = text.index(end, position) + 1
    return position
