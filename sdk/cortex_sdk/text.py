"""Bytes as the text that their author saw.

In order: a byte order mark decides; a NUL near the start means UTF-16, UTF-32 or a binary; valid UTF-8 is UTF-8;
a declaration in the file is believed; and the rest is Windows-1252, which Latin-1 text also reads as.
"""

import codecs
import re
from typing import NamedTuple

from cortex_prompts import say

PROBE = 8000  # git looks this far for a NUL too

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Windows reads the five bytes that its code page leaves out as control characters; Python's codec refuses them.
_WINDOWS = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_TO_WINDOWS = codecs.charmap_build(_WINDOWS)
_STRAY = re.compile("[\udc80-\udcff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_ALPHABETIC = re.compile("[\x00-\u07ff\u2000-\u27ff]")
_DECLARATION = re.compile(
    rb"""(?:[^\n]*\n)?[ \t]*\#[^\n]*?coding[:=][ \t]*([-\w.]+)
       | <\?xml[^>]*?encoding=["']([-\w.]+)
       | \s*<(?s:.*?)meta\s[^>]*?charset=["']?([-\w.]+)""",
    re.VERBOSE | re.IGNORECASE,
)


class Encoding(NamedTuple):
    codec: str
    mark: bytes = b""

    @property
    def unit(self) -> int:
        return {"utf-16": 2, "utf-32": 4}.get(self.codec[:6], 1)

    def exact(self, data: bytes, *, cut: bool = False) -> str:
        """The text after the mark. Damage is kept, as surrogates, so that `encode` gives the same bytes back."""
        body = data[len(self.mark) :]
        if self.codec == "cp1252":
            return codecs.charmap_decode(body, "strict", _WINDOWS)[0]
        return codecs.getincrementaldecoder(self.codec)(self._errors).decode(body, not cut)

    def legible(self, exact: str) -> str:
        """The same text, character for character, with something readable in place of the damage."""
        if _is_sound(exact):
            return exact
        if self.unit > 1:
            return _SURROGATE.sub("\ufffd", exact)
        return _STRAY.sub(lambda stray: _WINDOWS[ord(stray[0]) - 0xDC00], exact)

    def encode(self, text: str) -> bytes:
        """Without the mark."""
        if self.codec == "cp1252":
            return codecs.charmap_encode(text, "strict", _TO_WINDOWS)[0]
        return text.encode(self.codec, self._errors)

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.unit > 1 else "surrogateescape"


UTF8 = Encoding("utf-8")


def detect(data: bytes, *, cut: bool = False) -> Encoding | None:
    """None for a binary. `cut` says that the data is only a file's beginning."""
    for mark, codec in _MARKS:
        if data.startswith(mark):
            marked = Encoding(codec, mark)
            return None if "\0" in data[:PROBE].decode(codec, "replace") else marked
    if data.find(0, 0, PROBE) >= 0:
        return _unmarked_wide(data[:PROBE]) if cut or len(data) % 2 == 0 else None
    if data.isascii():
        return declared(data) or UTF8
    text = UTF8.exact(data, cut=cut)
    if _is_sound(text):
        return UTF8
    if len(_CONTROL.findall(text, 0, PROBE)) * 50 > min(len(text), PROBE):
        return None
    if named := declared(data):
        return named
    # Legacy text is seldom valid UTF-8 by chance, so a file with more of that than of stray bytes is damaged UTF-8.
    sound = text.encode("utf-8", "ignore").decode()
    strays = len(text) - len(sound)
    return UTF8 if len(sound) - len(sound.encode("ascii", "ignore")) >= strays else Encoding("cp1252")


def declared(data: bytes) -> Encoding | None:
    """The encoding that a script, an XML file or a web page names for itself, if ASCII is part of it."""
    found = _DECLARATION.match(data[:1024])
    if not found:
        return None
    try:
        codec = codecs.lookup((found[1] or found[2] or found[3]).decode()).name
        if b"a+\\n~{\x1b$B.\n".decode(codec) != "a+\\n~{\x1b$B.\n" or codec.endswith(("escape", "idna")):
            return None
    except (LookupError, ValueError, OSError):
        return None
    if codec in ("ascii", "utf-8", "utf-8-sig"):
        return UTF8 if data.isascii() else None
    return Encoding("cp1252" if codec == "iso8859-1" else codec)


def _is_sound(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _unmarked_wide(start: bytes) -> Encoding | None:
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(codec)().decode(start)
        except UnicodeDecodeError:
            continue
        if _CONTROL.search(text):
            continue
        # Nearly any bytes decode as Chinese, so the text must be alphabetic, or at least come in lines.
        share = len(_ALPHABETIC.findall(text)) / max(len(text), 1)
        plain = share >= 0.75 or (share >= 0.25 and text.count("\n") >= 2)
        if plain and len(text) > 1 and text.encode("ascii", "ignore"):
            return Encoding(codec)
    return None


def decode(data: bytes, name: str, *, cut: bool = False) -> str:
    """A file's text, without its byte order mark. Line ends stay as they are."""
    if data.find(0, 0, PROBE) < 0:
        try:
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            pass
    encoding = detect(data, cut=cut)
    if encoding is None:
        raise ValueError(say("editing.binary", name=name))
    try:
        return encoding.legible(encoding.exact(data, cut=cut))
    except UnicodeDecodeError:
        return data[len(encoding.mark) :].decode(encoding.codec, "replace")


def line_end(text: str) -> str:
    """The character that ends lines: a carriage return only in the old Mac files that have nothing else."""
    return "\r" if "\n" not in text and "\r" in text else "\n"


def excerpt(
    data: bytes, name: str, start_line: int | None, end_line: int | None, max_bytes: int | None, *, cut: bool = False
) -> str:
    """Lines count from 1, and both ends are included. `max_bytes` bounds the result as UTF-8."""
    for argument, value, least in (
        ("start_line", start_line, 1),
        ("end_line", end_line, 1),
        ("max_bytes", max_bytes, 0),
    ):
        if value is not None and (type(value) is not int or value < least):
            raise ValueError(say("editing.bad-number", argument=argument, least=least, value=repr(value)))
    first = start_line or 1
    if end_line is not None and end_line < first:
        raise ValueError(say("editing.backwards", start=first, end=end_line))
    text = decode(data, name, cut=cut)
    end = line_end(text)
    start = _after_lines(text, end, 0, first - 1)
    stop = len(text) if end_line is None else _after_lines(text, end, start, end_line - first + 1)
    if max_bytes is None:
        return text[start:stop]
    return text[start : min(stop, start + max_bytes)].encode()[:max_bytes].decode("utf-8", "ignore")


def _after_lines(text: str, end: str, position: int, lines: int) -> int:
    stride = 1 << 16
    while position < len(text) and (skipped := text.count(end, position, position + stride)) < lines:
        position, lines = position + stride, lines - skipped
    if position >= len(text):
        return len(text)
    for _ in range(lines):
        position = text.index(end, position) + 1
    return position
