"""Loosen a Python pattern into a prefilter: a ripgrep pattern that matches at least every line that Python matches.

ripgrep is fast, but its syntax differs from Python's. So it only picks candidate lines, and Python's `re` then decides.
A prefilter may match too much but never too little. Whatever ripgrep lacks or means differently (look-around, word
boundaries, references to groups) is left out or matches anything. The prefilter works on bytes, and accepts a character
beyond ASCII in any encoding that extends ASCII.
"""

import re
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

Node = tuple[Any, Any]  # of the tree that `re`'s own parser makes: an opcode and its argument

_BEYOND_ASCII = r"[\x80-\xff][\x30-\xff]{0,3}"
_ANYTHING = r"[\x00-\xff]*"
_LINE_START = r"(?:^|[\r\xbf])"  # also after an old Mac line end, and after a byte order mark
_LINE_END = r"(?:$|\r)"
_ASCII = "".join(map(chr, range(128)))
_FOLD_TO_ASCII = "\u0130\u0131\u017f\u212a"  # when case is ignored, these are i, s and k
_WIDE_GAPS = (r"\x00", r"\x00\x00\x00")  # between two ASCII characters in UTF-16, and in UTF-32
_LONGEST_RUN = 4
_MAX_REPEATS = 12
_MAX_LENGTH = 20_000


class Loosened(NamedTuple):
    """What `loosen` learns about a pattern."""

    prefilter: str | None  # None if it would be too long, so that every file is a candidate
    wide_prefilter: str | None  # matches in every UTF-16 or UTF-32 file that has a match
    multiline: bool
    keeps_carriage_returns: bool  # the pattern has a carriage return, so line ends must stay as they are


@lru_cache(maxsize=64)
def loosen(pattern: re.Pattern[str], multiline: bool) -> Loosened:
    """Translate a pattern for ripgrep. One that needs a line feed to match is multiline, whatever the caller says."""
    nodes: list[Node] = list(_parser.parse(pattern.pattern, pattern.flags))
    multiline = multiline or (_parser.LITERAL, 10) in nodes
    translator = _Translator(multiline)
    prefilter = translator.sequence(nodes, pattern.flags)
    if nodes and nodes[0] == (_parser.AT, _parser.AT_BEGINNING):
        prefilter = _LINE_START + prefilter
    if nodes and nodes[-1] == (_parser.AT, _parser.AT_END):
        prefilter += _LINE_END
    # Without a wide prefilter, ripgrep finds UTF-16 and UTF-32 files by looking for any NUL. That slows the search,
    # unless the pattern is plain text.
    plain = not pattern.flags & re.IGNORECASE and all(kind is _parser.LITERAL for kind, _ in nodes)
    wide_prefilter = (
        None if plain else "|".join(gap.join(run) for run in _runs(nodes, pattern.flags) for gap in _WIDE_GAPS)
    )
    return Loosened(
        prefilter if len(prefilter) < _MAX_LENGTH else None,
        wide_prefilter or None,
        multiline,
        translator.saw_carriage_return,
    )


def _runs(nodes: list[Node], flags: int) -> list[list[str]]:
    """Short runs of ASCII characters, such that every match holds one of them. Empty if there are none."""
    options: list[list[list[str]]] = []
    run: list[str] = []
    for node in nodes:
        kind, value = node
        members, beyond = _members(node, flags) if kind is _parser.LITERAL and 32 <= value < 127 else ("", ())
        run = [*run, _byte_class(members)][-_LONGEST_RUN:] if members and not beyond else []
        if len(run) > 1:
            options.append([run])
        elif kind is _parser.SUBPATTERN:
            options.append(_runs(value[3], _compiler._combine_flags(flags, value[1], value[2])))
        elif kind is _parser.BRANCH and len(value[1]) <= _MAX_REPEATS:
            branches = [_runs(branch, flags) for branch in value[1]]
            options.append([each for branch in branches for each in branch] if all(branches) else [])
    return max(filter(None, options), key=lambda runs: (min(map(len, runs)), -len(runs)), default=[])


class _Translator:
    """Writes the nodes of a parsed pattern in ripgrep's syntax, and notes whether one is a carriage return."""

    def __init__(self, multiline: bool) -> None:
        self._multiline = multiline
        self.saw_carriage_return = False

    def sequence(self, nodes: list[Node], flags: int) -> str:
        return "".join(self._node(node, flags) for node in nodes)

    def _node(self, node: Node, flags: int) -> str:
        kind, value = node
        match kind.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                self.saw_carriage_return |= node == (_parser.LITERAL, 13)
                return self._character((kind, tuple(value)) if kind is _parser.IN else node, flags)
            case "BRANCH":
                return "(?:" + "|".join(self.sequence(branch, flags) for branch in value[1]) + ")"
            case "SUBPATTERN":
                _, added, removed, inner = value
                return self.sequence(inner, _compiler._combine_flags(flags, added, removed))
            case "ATOMIC_GROUP":
                return self.sequence(value, flags)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, inner = value
                bounds = f"{min(least, _MAX_REPEATS)},{most if most <= _MAX_REPEATS else ''}"
                return f"(?:{self.sequence(inner, flags)}){{{bounds}}}"
            case "ASSERT" | "ASSERT_NOT":
                self.sequence(value[1], flags)  # only to notice a carriage return
                return ""
            case "AT" | "FAILURE":
                return ""
        return _ANYTHING

    def _character(self, node: Node, flags: int) -> str:
        members, beyond = _members(node, flags)
        choices = []
        if "\n" in members:
            # Python sees every line end as a line feed, and ripgrep sees none unless it is in multiline mode.
            members = members.replace("\n", "")
            choices.append(r"\r\n|[\r\n]" if self._multiline else r"\r")
        if members:
            choices.append(_byte_class(members))
        choices += beyond
        return choices[0] if len(choices) == 1 and members else f"(?:{'|'.join(choices)})"


@lru_cache(maxsize=1024)
def _members(node: Node, flags: int) -> tuple[str, tuple[str, ...]]:
    """The ASCII characters that a node matches, found by trying them; and patterns for others that it may match."""
    kind, value = node
    if kind is _parser.LITERAL and value < 128 and not flags & re.IGNORECASE:
        return chr(value), ()
    find = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags).findall
    members = "".join(find(_ASCII))
    if not all(map(_within_ascii, value if kind is _parser.IN else [node])):
        return members, (_BEYOND_ASCII,)
    return members, tuple("".join(rf"\x{byte:02x}" for byte in twin.encode()) for twin in find(_FOLD_TO_ASCII))


def _within_ascii(node: Node) -> bool:
    kind, value = node
    return bool((kind is _parser.LITERAL and value < 128) or (kind is _parser.RANGE and value[1] < 128))


def _byte_class(members: str) -> str:
    """A character class of these ASCII characters, written as ranges."""
    codes = set(map(ord, members))
    firsts = sorted(code for code in codes if code - 1 not in codes)
    lasts = sorted(code for code in codes if code + 1 not in codes)
    return "[" + "".join(rf"\x{first:02x}-\x{last:02x}" for first, last in zip(firsts, lasts, strict=True)) + "]"
