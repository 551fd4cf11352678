"""Change a file's text, and keep everything else about its bytes: encoding, byte order mark and line ends. No I/O.

An edit works on three forms of the file. `exact` encodes back to the very same bytes, `text` is what `read` shows, and
`plain` has a line feed for every line end. The search runs on `plain`, and the change is spliced into `exact`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from cortex_prompts import render
from cortex_sdk.text import PROBE, UTF8, Encoding, Guess, chosen, detect, guess, line_end, may_declare_encoding

_LINE_END = re.compile(r"\r?\n")


def edit(
    data: bytes,
    old: str,
    new: str,
    everywhere: bool,
    name: str,
    given: str | None = None,
    guess: Guess = guess,
    cell: int | None = None,
) -> tuple[bytes, int]:
    """The new content, and the number of replacements. `old` must match exactly; `adapt` makes it so.

    `given` is the file's encoding, if the program names it. With `cell`, the edit is made in a notebook cell's source.
    """
    encoding, exact = decode_exactly(data, name, given, guess)
    if cell is None:
        changed, count = _replace(exact, encoding.legible(exact), old, new, everywhere, name)
    else:
        changed, count = _replace_in_cell(exact, cell, old, new, everywhere, name)
    return encode_changed(data, exact, encoding, changed, name, is_named=given is not None), count


def adapt(text: str, old: str, new: str, everywhere: bool, name: str, cell: int | None) -> tuple[str, str, str]:
    """`old` and `new` with the white space that the text has, and a note for the model, which may be empty.

    They come back as they are if `old` matches exactly, or means no single place. `edit` then says what is wrong.
    """
    from cortex.effects import tolerance

    if cell is not None:
        from cortex.effects import notebook_cells

        text, name = notebook_cells.source(text, cell, name), _cell_name(name, cell)
    end = line_end(text)
    if _is_literal(old, new, end):
        return old, new, ""
    plain, plain_old, plain_new = (_with_line_feeds(one, end) for one in (text, old, new))
    if plain_old in plain:
        return old, new, tolerance.remark_on_exact(plain, plain_old, plain_new, everywhere, name)
    # A notebook's JSON is not laid out as its cells are, so a near match there would be one by chance.
    if name.endswith(".ipynb") or (fit := tolerance.fit(plain, plain_old, plain_new)) is None:
        return old, new, ""
    section = "editing.reindented" if "indentation" in fit.differences else "editing.tolerated"
    return fit.old, fit.new, render(section, name=name, line=fit.line, differences=fit.differences)


def _cell_name(name: str, cell: int) -> str:
    return f"{name} (cell {cell})"


def _replace_in_cell(notebook: str, cell: int, old: str, new: str, everywhere: bool, name: str) -> tuple[str, int]:
    from cortex.effects import mismatches, notebook_cells

    source, count = notebook_cells.source(notebook, cell, name), 1
    if not (old or source):  # the only way to fill an empty cell
        return notebook_cells.with_source(notebook, cell, new), count
    try:
        source, count = _replace(source, source, old, new, everywhere, _cell_name(name, cell))
    except ValueError:
        if old not in source and (elsewhere := mismatches.in_cells(notebook, old, name, cell)):
            raise ValueError(elsewhere) from None
        raise
    return notebook_cells.with_source(notebook, cell, source), count


def _is_literal(old: str, new: str, end: str) -> bool:
    """An edit that is about carriage returns themselves is taken literally."""
    return (old != new and _with_line_feeds(old, end) == _with_line_feeds(new, end)) or (
        old.endswith("\r") and end == "\n"
    )


def _replace(exact: str, text: str, old: str, new: str, everywhere: bool, name: str) -> tuple[str, int]:
    if not old:
        raise ValueError(render("editing.empty", name=name))
    end = line_end(text)
    literal = _is_literal(old, new, end)
    plain = text
    if not literal:
        plain, old, new = _with_line_feeds(text, end), _with_line_feeds(old, end), _with_line_feeds(new, end)
    first = plain.find(old)
    if first < 0 or (not everywhere and plain.find(old, first + 1) >= 0):
        from cortex.effects import mismatches

        if first >= 0:
            raise ValueError(mismatches.ambiguous(plain, old, name))
        plain, old, new = (_with_line_feeds(one, end) for one in (text, old, new))
        raise ValueError(mismatches.missing(plain, old, new, name))

    if exact == plain:
        changed = plain.replace(old, new)
    elif exact == text and end == "\n" and len(text) - len(plain) == plain.count("\n"):
        changed = plain.replace(old, new).replace("\n", "\r\n")
    else:
        changed = "".join(_spliced(exact, plain, old, new, None if literal else end))
    return changed, plain.count(old)


def decode_exactly(data: bytes, name: str, given: str | None = None, guess: Guess = guess) -> tuple[Encoding, str]:
    """The file's encoding, and the text that encodes back to the same bytes. Raises ValueError for a binary."""
    encoding = detect(data, guess=guess) if given is None else chosen(given, data, name)
    if encoding is None:
        raise ValueError(render("editing.binary", name=name))
    try:
        return encoding, encoding.exact(data)
    except UnicodeDecodeError:
        raise ValueError(render("editing.damaged", name=name, codec=encoding.codec)) from None


def encode_changed(
    data: bytes, exact: str, encoding: Encoding, changed: str, name: str, *, is_named: bool = False
) -> bytes:
    """The bytes of a file that held `data`, which `decode_exactly` gave as `exact`, once its text is `changed`.

    An ASCII file gets the encoding that it declares, unless the program has named one.
    """
    if not is_named and encoding == UTF8 and data and data.isascii() and not changed.isascii():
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


def shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items the two have in common at their start, and how many of the others at their end."""
    head = _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def occurrences(text: str, part: str, step: int) -> Iterator[int]:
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
    for offset in occurrences(plain, old, len(old)):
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
