"""Change a file's text, and keep everything else about its bytes: encoding, byte order mark and line ends. No I/O.

An edit works on three forms of the file. `exact` encodes back to the very same bytes, `text` is what `read` shows, and
`plain` has a line feed for every line end. The search runs on `plain`, and the change is spliced into `exact`.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice

from cortex_prompts import render
from cortex_sdk.text import PROBE, UTF8, Encoding, Guess, chosen, detect, guess, line_end, may_declare_encoding

_LINE_END = re.compile(r"\r?\n")
_OCCURRENCES_SHOWN = 12
_LINES_SHOWN = 12
_LINE_WIDTH = 200


def edit(
    data: bytes, old: str, new: str, everywhere: bool, name: str, given: str | None = None, guess: Guess = guess
) -> tuple[bytes, int]:
    """The new content, and the number of replacements. `given` is the file's encoding, if the program names it."""
    if not old:
        raise ValueError(render("editing.empty", name=name))
    encoding = detect(data, guess=guess) if given is None else chosen(given, data, name)
    if encoding is None:
        raise ValueError(render("editing.binary", name=name))
    if given is None and not new.isascii() and encoding.unit == 1 and data.isascii():
        encoding = _declared(data) or encoding
    try:
        exact = encoding.exact(data)
    except UnicodeDecodeError:
        raise ValueError(render("editing.damaged", name=name, codec=encoding.codec)) from None
    text = encoding.legible(exact)
    end = line_end(text)
    # An edit that is about carriage returns themselves is taken literally.
    literal = (old != new and _with_line_feeds(old, end) == _with_line_feeds(new, end)) or (
        old.endswith("\r") and end == "\n"
    )
    plain = text
    if not literal:
        plain, old, new = _with_line_feeds(text, end), _with_line_feeds(old, end), _with_line_feeds(new, end)
    first = plain.find(old)
    if first < 0:
        raise ValueError(_missing(_with_line_feeds(text, end), _with_line_feeds(old, end), name))
    if not everywhere and plain.find(old, first + 1) >= 0:
        raise ValueError(_ambiguous(plain, old, name))

    if exact == plain:
        changed = plain.replace(old, new)
    elif exact == text and end == "\n" and len(text) - len(plain) == plain.count("\n"):
        changed = plain.replace(old, new).replace("\n", "\r\n")
    else:
        changed = "".join(_spliced(exact, plain, old, new, None if literal else end))
    return encoding.mark + _encode_keeping(data, exact, encoding, changed, name), plain.count(old)


def decode_exactly(data: bytes, name: str, given: str | None = None, guess: Guess = guess) -> tuple[Encoding, str]:
    """The file's encoding, and the text that encodes back to the same bytes. Raises ValueError for a binary."""
    encoding = detect(data, guess=guess) if given is None else chosen(given, data, name)
    if encoding is None:
        raise ValueError(render("editing.binary", name=name))
    try:
        return encoding, encoding.exact(data)
    except UnicodeDecodeError:
        raise ValueError(render("editing.damaged", name=name, codec=encoding.codec)) from None


def encode_changed(data: bytes, exact: str, encoding: Encoding, changed: str, name: str) -> bytes:
    """The bytes of a file that held `data`, which `decode_exactly` gave as `exact`, once its text is `changed`."""
    if encoding == UTF8 and data and data.isascii() and not changed.isascii():
        encoding = _declared(data) or encoding
    return encoding.mark + _encode_keeping(data, exact, encoding, changed, name)


def encode_like(
    existing: bytes, text: str, name: str, *, appending: bool, cut: bool = False, guess: Guess = guess
) -> bytes:
    """The bytes that write or append the text to a file that holds `existing`, or with `cut` starts with it."""
    encoding = detect(existing, cut=cut, guess=guess) or UTF8
    if encoding.unit == 1 and not (encoding.mark or text.isascii()) and (encoding != UTF8 or existing.isascii()):
        start = existing if appending else text[:PROBE].encode("ascii", "replace")
        encoding = (_declared(start) if existing else None) or encoding
    return encode_as(encoding, text, name, with_mark=not appending)


def encode_as(encoding: Encoding, text: str, name: str, *, with_mark: bool = True) -> bytes:
    body = _encode(encoding, text if encoding == UTF8 else text.removeprefix("\ufeff"), name)
    return encoding.mark + body if with_mark else body


def convert(encoding: Encoding, text: str, name: str) -> bytes:
    """Refuses a text that declares another encoding, by which its own tools would then misread it."""
    data = encode_as(encoding, text, name)
    declared = None if data.isascii() else _declared(text[:PROBE].encode("ascii", "replace"))
    if (
        declared
        and encoding.unit == 1
        and data.decode(declared.codec, "replace") != data.decode(encoding.codec, "replace")
    ):
        raise ValueError(render("editing.declares-other", name=name, declared=declared.codec, codec=encoding.codec))
    return data


def _declared(start: bytes) -> Encoding | None:
    """The encoding that a script or a page names for itself. It matters as soon as the file is more than ASCII."""
    found = guess(start[:PROBE]) if may_declare_encoding(start) else None
    return found if found and not found.is_guess and found.codec != "ascii" and found.unit == 1 else None


def _encode_keeping(data: bytes, exact: str, encoding: Encoding, text: str, name: str) -> bytes:
    """Some encodings, such as cp932, have two spellings for a character. Lines that are unchanged keep theirs."""
    if encoding.codec.startswith("utf") or encoding.encode(exact) == data:
        return _encode(encoding, text, name)
    spellings = {encoding.exact(line): line for line in data.split(b"\n")}
    return b"\n".join(spellings.get(line) or _encode(encoding, line, name) for line in text.split("\n"))


def _encode(encoding: Encoding, text: str, name: str) -> bytes:
    try:
        return encoding.encode(text)
    except UnicodeEncodeError as error:
        character = repr(error.object[error.start])
        raise ValueError(render("editing.unencodable", name=name, codec=encoding.codec, character=character)) from None


def _with_line_feeds(text: str, end: str) -> str:
    return text.replace("\r\n", "\n").replace(end, "\n")


def _occurrences(text: str, part: str, step: int) -> Iterator[int]:
    offset = text.find(part)
    while offset >= 0:
        yield offset
        offset = text.find(part, offset + step)


def _spliced(exact: str, plain: str, old: str, new: str, end: str | None) -> Iterator[str]:
    """The pieces of the edited text. New lines end as those that they replace, or as the line that they are in."""
    shrunk = len(exact) != len(plain)
    lines = new.split("\n")
    done = done_plain = 0
    following = -1
    for offset in _occurrences(plain, old, len(old)):
        start = _advance(exact, done, offset - done_plain) if shrunk else offset
        stop = _advance(exact, start, len(old)) if shrunk else start + len(old)
        yield exact[done:start]
        if end is None or len(lines) == 1:
            yield new
        elif end == "\r":
            yield end.join(lines)
        else:
            if following < stop and (following := exact.find("\n", stop)) < 0:
                following = len(exact)
            near = following if following < len(exact) else exact.rfind("\n")
            ends = _LINE_END.findall(exact, start, stop) or ["\r\n" if exact[near - 1 : near] == "\r" else "\n"]
            for number, line in enumerate(lines[:-1]):
                yield line + ends[min(number, len(ends) - 1)]
            yield lines[-1]
        done, done_plain = stop, offset + len(old)
    yield exact[done:]


def _advance(text: str, position: int, characters: int) -> int:
    """The position so many characters on, where CRLF counts as one."""
    while characters:
        position, characters = position + characters, text.count("\r\n", position, position + characters + 1)
    return position


def _ambiguous(text: str, old: str, name: str) -> str:
    """The error for a text that occurs more than once."""
    numbers, line, counted = [], 1, 0
    for offset in islice(_occurrences(text, old, 1), _OCCURRENCES_SHOWN):
        line, counted = line + text.count("\n", counted, offset), offset
        numbers.append(str(line))
    count = max(text.count(old), len(numbers))
    lines = ", ".join(dict.fromkeys(numbers)) + (", ..." if count > len(numbers) else "")
    return render("editing.ambiguous", name=name, count=count, lines=lines)


def _missing(text: str, old: str, name: str) -> str:
    """The error for a text that does not occur, with the most similar lines."""
    wanted = [line.strip()[:_LINE_WIDTH] for line in old.split("\n", _LINES_SHOWN)[:_LINES_SHOWN]]
    start = _nearest(text, wanted)
    if start is None:
        return render("editing.missing", name=name)
    start = _lines_back(text, start, 1)
    first = text.count("\n", 0, start) + 1
    lines = _lines_from(text, start, len(wanted) + 2)
    shown = "\n".join(f"{number:>6} | {line}" for number, line in enumerate(lines, first))
    return render("editing.missing-near", name=name, lines=shown)


def _nearest(text: str, wanted: list[str]) -> int | None:
    """Where the most similar lines start. Only the surroundings of shared words are compared, to stay quick."""
    clues: dict[str, int] = {}  # a piece of text, and the wanted line that it is in
    for number, line in enumerate(wanted):
        for clue in (line, *re.findall(r"\w{3,}", line), line[:4], line[-4:]):
            clues.setdefault(clue, number)
    clues.pop("", None)
    starts: dict[int, None] = {}
    for clue in sorted(clues, key=len, reverse=True)[:16]:
        for offset in islice(_occurrences(text, clue, len(clue)), 12):
            starts[_lines_back(text, offset, clues[clue])] = None

    def similarity(start: int) -> float:
        pairs = zip(wanted, _lines_from(text, start, len(wanted)), strict=False)
        return sum(SequenceMatcher(None, ours, theirs.strip()).ratio() * len(ours) for ours, theirs in pairs)

    score, start = max(((similarity(start), -start) for start in starts), default=(0, 0))
    return -start if score > 0.3 * sum(map(len, wanted)) else None


def _lines_back(text: str, offset: int, lines: int) -> int:
    start = text.rfind("\n", 0, offset) + 1
    for _ in range(lines):
        start = text.rfind("\n", 0, max(start - 1, 0)) + 1
    return start


def _lines_from(text: str, start: int, count: int) -> list[str]:
    lines: list[str] = []
    while len(lines) < count and start < len(text):
        if (stop := text.find("\n", start)) < 0:
            stop = len(text)
        lines.append(text[start : min(stop, start + _LINE_WIDTH)])
        start = stop + 1
    return lines
