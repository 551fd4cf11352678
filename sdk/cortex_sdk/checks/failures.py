"""`Failure`, one report of a failing test as a runner printed it, and the tidying that its readers share."""

import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct


class Frame(NamedTuple):
    """A place in a stack trace. `function` and `source` are empty where the runner did not print them."""

    file: str
    line: int
    function: str = ""
    source: str = ""


class Failure(Struct):
    name: str  # as in `Tests.failing`; "" for a report that only repeats another
    message: str = ""
    frames: list[Frame] = []  # the deepest first
    span: tuple[int, int] = (0, 0)  # where the report is in the output
    printed: str = ""  # what the runner captured from the test
    origin: "Failure | None" = None  # the first exception of a chain
    is_part: bool = False  # a subtest or a compiler's error, of which one name can have several
    is_logged: bool = False  # the frames are the places of log lines, and not a stack


def tidied(lines: Iterable[str]) -> str:
    """The lines as a message: without blank ones, and without their common indent."""
    return textwrap.dedent("\n".join(line.rstrip() for line in lines if line.strip()))


def blocks(heading: str, end: str, text: str) -> Iterable[tuple[re.Match[str], str, tuple[int, int]]]:
    """Each heading, the text below it, and the span of both. A block stops at the next heading or a line like `end`."""
    headings = list(re.finditer(rf"\n(?:{heading})(?=\n)", text))
    ending = re.compile(rf"\n(?:{end})")
    for found, limit in zip(headings, [*(later.start() for later in headings[1:]), len(text)], strict=False):
        stop = ending.search(text, found.end(), limit)
        limit = stop.start() if stop else limit
        yield found, text[found.end() : limit], (found.start(), limit)
