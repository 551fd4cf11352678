"""The source that `read(symbol=)` returns, and putting other source in its place."""

import re
from collections.abc import Sequence

from cortex.code.definitions import Definition
from cortex_sdk.text import line_end

Span = tuple[int, int]

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LEADS_HEADER = re.compile(r"[@#/\[]|template\b")  # a decorator or a comment, at the depth of the line after it
_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*(?:(?:#|//)[^\r\n]*|/\*(?:(?!\*/)[^\r\n])*\*/[ \t]*)?(?:\r\n|\r|\n|\Z)")


def extent(text: str, definition: Definition) -> Span:
    """A definition's whole lines. Other code that shares its first or last line, even a comma, stays outside."""
    line_start = text.rfind(line_end(text), 0, definition.start) + 1
    if text[line_start : definition.start].strip():
        return definition.start, definition.end
    rest = _REST_OF_LINE.match(text, definition.end)
    return line_start, rest.end() if rest else definition.end


def replace(text: str, definition: Definition, content: str, strings: Sequence[Span], language: str) -> str:
    """The text with `content` in the place of the definition's `extent`, in the file's indentation and line ends.

    `strings` are the spans of `content` within which white space is data.
    """
    start, end = extent(text, definition)
    old, after = text[start:end], text[end:]
    if content == old:
        return text
    if not content.strip():
        if comma := re.match(r"[ \t]*,[ \t]*(?:\r\n|\r|\n)?", after):
            old, after = old + comma[0], after[comma.end() :]
        return _without(text[:start], after) if old.endswith(("\n", "\r")) else text[:start] + after
    line_start = text.rfind(line_end(text), 0, start) + 1
    new = _indented(content, strings, _indent_of(text[line_start : definition.start]), old, language)
    ending = re.search(r"\r\n|\r|\n", old) or re.search(r"\r\n|\r|\n", text)
    endings = set(re.findall(r"\r\n|\r|\n", old))
    if len(endings) < 2 or "\r" not in new:  # mixed line ends that came from `read` stay as they are
        new = re.sub(r"\r?\n", ending[0] if ending else "\n", new)
    if start > line_start:
        new = new.lstrip(" \t")
    if old.endswith(("\n", "\r")):
        new += old[len(old.rstrip("\r\n")) :]
    elif after[:1] in (",", ";"):
        new = new.removesuffix(after[0])
    return text[:start] + new + after


def _without(before: str, after: str) -> str:
    """Joins the text around a deleted definition, with the blank lines of only one side."""
    kept = before.rstrip("\r\n")
    if not after.strip():
        return kept + "".join(_LINE.findall(before[len(kept) :])[:1])
    gap_after = len(after) - len(after.lstrip("\r\n"))
    gap_before = len("".join(_LINE.findall(before[len(kept) :])[1:]))
    if not kept or kept.endswith((":", "{")):
        return before + after[gap_after:]
    if after.lstrip().startswith("}"):
        return before[: len(before) - gap_before] + after
    return before + after[min(gap_before, gap_after) :]


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(content: str, strings: Sequence[Span], indent: str, old: str, language: str) -> str:
    """The content at this indentation, without blank lines around it or a final line end."""
    found = list(_LINE.finditer(content.rstrip()))
    while not found[0][0].strip():
        del found[0]
    lines = [line[0] for line in found]
    movable = [
        at
        for at, line in enumerate(found)
        if line[0].strip() and not any(start < line.start() < end for start, end in strings)
    ]
    first, rest = _indent_of(lines[0]), [lines[at] for at in movable[1:]]
    if not first and _lost_only_first_indent(lines[0], rest, indent, old, language):
        lines[0], first = indent + lines[0], indent
    theirs, ours = _step([lines[at] for at in movable], first), _step(old.splitlines(), indent) or indent
    converts = theirs and ours and ("\t" in theirs) != ("\t" in ours)
    for at in movable:
        own = _indent_of(lines[at])
        if at and not own and (first or (language in ("c", "cpp") and lines[at].startswith("#"))):
            continue  # a preprocessor line, a label or a comment at the margin
        deeper = own[len(first) :] if own.startswith(first) else ""
        if converts:
            deeper = deeper.replace(theirs, "\t" if "\t" in ours else ours)
        lines[at] = (indent + deeper if own.startswith(first) or first != indent else own) + lines[at][len(own) :]
    return "".join(lines)


def _step(lines: Sequence[str], base: str) -> str:
    """One level of indentation in lines that start at `base`. Empty if none is deeper."""
    deeper = (_indent_of(line)[len(base) :] for line in lines if line.startswith(base) and line.strip())
    return min((indent for indent in deeper if indent not in ("", " ")), key=len, default="")


def _lost_only_first_indent(first: str, rest: Sequence[str], indent: str, old: str, language: str) -> bool:
    """Whether the lines after the first are at the file's indentation already, as they are after `source.strip()`."""
    code = [line for line in rest if not line.startswith("#")]
    if not indent or not code or not all(line.startswith(indent) for line in code):
        return False
    outermost = [line.strip() for line in code if _indent_of(line) == indent]
    if outermost and _LEADS_HEADER.match(first):
        return True
    if language == "python" and outermost:  # they would be the body, unless the first of them closes the first line
        return first.rstrip().endswith(("(", "[", "{")) and outermost[0].startswith((")", "]", "}"))
    if any(line.startswith(("}", ")", "]")) or line == "end" for line in outermost):
        return True
    old_lines = set(old.splitlines())
    kept, moved = (sum(prefix + line.rstrip("\r\n") in old_lines for line in code) for prefix in ("", indent))
    if kept != moved:
        return kept > moved
    least = min((_indent_of(line) for line in code), key=len)
    return language == "python" and least == indent + (_step(old.splitlines(), indent) or indent)
