"""`Definition`, and how a name picks definitions out. This needs no parser, so the host can import it.

A name is any dotted suffix of a qualified name: `total` and `Cart.total` both fit `shop.Cart.total`. Where several
definitions share a name, `@` and a line number tell them apart: `Cart.total@12`.
"""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

# What gives way to a definition of the same name, the weakest first.
_SECONDARY = (("prototype", "impl"), ("constructor",))
_DATA = ("variable", "constant", "field")
_KEYWORDS = re.compile(r"^(?:(?:async|def|class|function|func|fn|struct|interface|enum|trait|type|const)\s+)+")
_ONLY_COMMENTS = re.compile(r"(?:\s|(?:#|//)[^\r\n]*+|/\*.*?\*/|[,;])*+", re.DOTALL)


class Definition(NamedTuple):
    """Offsets count the characters of the file's text, without a byte order mark. An `end` offset is excluded."""

    name: str  # qualified with dots
    kind: str
    line: int  # from 1; that of the first decorator, if there is one
    end_line: int
    signature: str
    start: int  # of the whole source, decorators included
    end: int
    name_start: int  # of the name's last part
    name_end: int
    header_start: int  # after the decorators


class Name(NamedTuple):
    """A name that is looked for."""

    dotted: str
    line: int | None = None

    @classmethod
    def parse(cls, given: str) -> "Name":
        """Also takes a name as its language or its documentation writes it: `Cart::total`, `(*Cart).Total()`."""
        name, line = given.strip(), None
        if found := re.fullmatch(r"(.+)@(\d{1,9})", name):
            name, line = found[1], int(found[2])
        name, operator = split_operator(_KEYWORDS.sub("", name))
        name = re.sub(r"^\((?:\w+ )?\s*\*?(\w+)(?:\[.*?\])?\)[. ]", r"\1.", name)
        name = re.sub(r"<[^<>]*>|(?<=\w)\(.*\)$", "", name)
        name = re.sub(r"^(?:module\.)?exports\.(?=.)|^(?:self|this)\.", "", name)
        name = re.sub(r"\.prototype\.|::|(?<=\w)#", ".", name)
        return cls(name.lstrip(".") + operator, line)

    @property
    def last(self) -> str:
        return self.dotted.rpartition(".")[2]

    @property
    def word(self) -> str:
        """Text that every file with such a definition holds."""
        words = re.findall(r"\w+", self.last)
        return words[0] if words else ""

    def fits(self, definition: Definition) -> bool:
        if self.line is not None and not definition.line <= self.line <= definition.end_line:
            return False
        return definition.name == self.dotted or definition.name.endswith("." + self.dotted)


def split_operator(name: str) -> tuple[str, str]:
    """What stands before a C++ operator's name, and that name with only the spaces that it needs."""
    if not (found := re.search(r"(?<![\w$])operator(?![\w$.:]|$)", name)):
        return name, ""
    return name[: found.start()], re.sub(r" (?!\w)|(?<!\w) ", "", " ".join(name[found.start() :].split()))


def candidates(name: Name, files: Mapping[str, Sequence[Definition]]) -> list[tuple[str, Definition]]:
    """The definitions that a name may mean, with their files.

    A body is preferred to a prototype, and a type to its constructors and `impl` blocks. Within a file, the whole
    qualified name is preferred to a suffix.
    """
    found = [(file, one) for file, definitions in files.items() for one in definitions if name.fits(one)]
    found = [(file, one) for file, one in found if one.line == name.line] or found
    for kinds in _SECONDARY:
        found = [(file, one) for file, one in found if one.kind not in kinds] or found
    exact = {file for file, one in found if one.name == name.dotted}
    return [(file, one) for file, one in found if file not in exact or one.name == name.dotted]


def without_data(found: Sequence[Definition]) -> Sequence[Definition]:
    """Leaves out a field or variable that has the very name of a method, a function or a type."""
    others = {one.name for one in found if one.kind not in _DATA}
    return [one for one in found if one.kind not in _DATA or one.name not in others]


def joined(found: Sequence[Definition], text: str, language: str) -> Definition | None:
    """One definition for the overloads of a function, or a getter and its setter, if nothing stands between them.

    Its name's offsets and its signature are those of the last, which is an overloaded function's implementation.
    """
    first, last = found[0], found[-1]
    if len(found) > 1 and language not in ("python", "javascript", "typescript", "tsx"):
        return None  # overloads there are separate functions
    for one, following in pairwise(found):
        if one.name != following.name or one.kind not in ("function", "method"):
            return None
        if not _ONLY_COMMENTS.fullmatch(text, one.end, following.start):
            return None
    return last._replace(line=first.line, start=first.start, header_start=first.header_start)


def nearest(name: Name, names: Iterable[str], most: int = 6) -> list[str]:
    """The qualified names that are most like it, the best first."""
    by_last: dict[str, list[str]] = {}
    for one in dict.fromkeys(names):
        by_last.setdefault(one.rpartition(".")[2].lower(), []).append(one)
    wanted = name.last.lower()
    close = difflib.get_close_matches(wanted, by_last, most)
    close += sorted((last for last in by_last if wanted in last and last not in close), key=len)[:most]

    def likeness(one: str) -> float:
        suffix = ".".join(one.split(".")[-1 - name.dotted.count(".") :])
        return difflib.SequenceMatcher(None, name.dotted.lower(), suffix.lower()).ratio()

    return sorted((one for last in close for one in by_last[last][:200]), key=likeness, reverse=True)[:most]
