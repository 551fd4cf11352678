"""Plain replacements that would rename the places that a rename left, and nothing else."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_RECEIVER = re.compile(r"""(?:[\w$]*[)\]]?(?:\??\.|::|->)|[\w$]+ +|\W)?\Z""")
_MAX_RECEIVER = 40


class Replacement(NamedTuple):
    old: str
    new: str
    lines: list[int]  # one for each time that `old` is in the text


def replacements(text: str, spellings: dict[int, str], name: str) -> Iterator[Replacement]:
    """`spellings` has the new text for the name at each offset. Each replacement expects those before it to be made."""
    while spellings:
        first = min(spellings)
        spelled = spellings[first]
        for start, end in _surroundings(text, first, first + len(name)):
            hits = [found.start() + first - start for found in re.finditer(re.escape(text[start:end]), text)]
            if first in hits and all(spellings.get(hit) == spelled for hit in hits):
                break
        old, new = text[start:end], text[start:first] + spelled + text[first + len(name) : end]
        yield Replacement(old, new, [text.count("\n", 0, hit) + 1 for hit in hits])
        text, growth = text.replace(old, new), len(new) - len(old)
        spellings = {
            offset + growth * sum(hit < offset for hit in hits): each
            for offset, each in spellings.items()
            if offset not in hits
        }


def _surroundings(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Ever wider spans around a name, from `cart.total(` to the whole text."""
    before = text[max(0, start - _MAX_RECEIVER) : start].rpartition("\n")[2]
    start -= len(receiver[0]) if (receiver := _RECEIVER.search(before)) else 0
    end += text[end : end + 1] not in "\r\n"
    yield start, end
    width = 8
    while start > 0 or end < len(text):
        start, end, width = max(0, start - width), min(len(text), end + width), width * 2
        # Half of a CRLF would not be found.
        start -= text[start - 1 : start + 1] == "\r\n"
        end += text[end - 1 : end + 1] == "\r\n"
        yield start, end
