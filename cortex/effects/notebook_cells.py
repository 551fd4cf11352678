"""Read and replace the source of a notebook's cell, and leave the rest of its JSON text as it is. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from cortex.effects.editing import shared_ends
from cortex_prompts import render

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[ \t\r\n,:]*")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_SPELLED_LINE = re.compile(r"(?:[^\\]|\\[^n])*+\\n|.+")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.")
_ESCAPED_NON_ASCII = re.compile(r"(?<!\\)\\u(?!00[0-7])")


class _Member(NamedTuple):
    key: str | int
    start: int
    end: int


def sources(text: str, name: str) -> list[str]:
    """Each cell's source. Raises ValueError if the text is no notebook."""
    try:
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"]]
    except json.JSONDecodeError as error:
        raise ValueError(render("editing.notebook-not-json", name=name, line=error.lineno)) from None
    except (KeyError, TypeError, RecursionError):
        raise ValueError(render("editing.no-notebook", name=name)) from None


def source(text: str, cell: int, name: str) -> str:
    cells = sources(text, name)
    if not 0 <= cell < len(cells):
        raise ValueError(render("editing.no-cell", name=name, cell=cell, count=len(cells)))
    return cells[cell]


def with_source(text: str, cell: int, new: str) -> str:
    """The notebook with another source in a cell, stored as the old one was. `source` must have accepted the cell."""
    start, end = len(text) - len(text.lstrip()), len(text)
    for key in ("cells", cell, "source"):
        _, start, end = {member.key: member for member in _members(text, start)}[key]
    spelled = text[start:end]
    speller = _Speller(spelled, text.isascii() and bool(_ESCAPED_NON_ASCII.search(text)))
    if spelled.startswith('"'):
        changed = '"' + "".join(speller.respelled(_SPELLED_LINE.findall(spelled[1:-1]), new)) + '"'
    else:
        changed = _as_list(spelled, new, speller, " " if text[start - 1] == " " else "")
    return text[:start] + changed + text[end:]


class _Speller:
    """Writes JSON strings with the escapes that a cell has now."""

    def __init__(self, spelled: str, is_ascii: bool) -> None:
        self._escapes = {_decoded(escape): escape for escape in set(_ESCAPE.findall(spelled))}
        self._is_ascii = is_ascii

    def respelled(self, parts: list[str], new: str) -> list[str]:
        """The new source in parts, without their quotes. The parts that it starts and ends with stay as they are."""
        old = list(map(_decoded, parts))
        spellings = dict(zip(old, parts, strict=True))
        lines = _LINE.findall(new)
        if "".join(old) == new:
            return parts
        head, tail = shared_ends(old, lines)
        middle = [spellings.get(line) or self._spelled(line) for line in lines[head : len(lines) - tail]]
        return parts[:head] + middle + parts[len(parts) - tail :]

    def _spelled(self, line: str) -> str:
        return "".join(self._escapes.get(one) or json.dumps(one, ensure_ascii=self._is_ascii)[1:-1] for one in line)


def _as_list(spelled: str, new: str, speller: _Speller, space: str) -> str:
    items = list(_members(spelled, 0))
    parts = speller.respelled([spelled[start + 1 : end - 1] for _, start, end in items], new)
    opening, closing = (spelled[: items[0].start], spelled[items[-1].end :]) if items and parts else "[]"
    separator = spelled[items[0].end : items[1].start] if items[1:] else "," + (opening[1:] or space)
    return opening + separator.join(f'"{part}"' for part in parts) + closing


def _decoded(spelled: str) -> str:
    return str(json.loads(f'"{spelled}"'))


def _members(text: str, start: int) -> Iterator[_Member]:
    """The values in the object or list at `start` of valid JSON."""
    position, index = _skip(text, start + 1), 0
    while text[position] not in "]}":
        key: str | int = index
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip(text, position)
        end = _DECODER.raw_decode(text, position)[1]
        yield _Member(key, position, end)
        position, index = _skip(text, end), index + 1


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
