"""The quick first look at an edit: cut the text down to what changed, and compile that.

Parsing 300 lines takes longer than the rest of a small turn. So the text is split into paragraphs, at each blank line
before a statement, and those that the old text has too are dropped. A long paragraph, such as a class, is split again
at its members, and keeps its first and last part for their header and closing brackets. If what is left is valid, the
edit broke nothing. If it is not, that proves nothing, and the whole text has to be parsed.

The host process imports this module, and no other of the package.
"""

import json
import os
import re
import warnings
from typing import NamedTuple

from cortex.code.languages import language_of

DATA_FORMATS = {
    **dict.fromkeys((".json", ".jsonc", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    ".toml": "toml",
}

_SHORT = 1000  # characters of a paragraph that is not worth splitting
_MAX_IN_HOST = 32 << 10  # characters of Python
_MAX_NESTING = 12
_SOURCE_NAME = "<syntax check>"
_TOP_LEVEL_AWAIT = 0x2000  # ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, without the import
_STATEMENT = r"(?![\s)\]}]|(?:else|elif|except|finally|catch|case)\b)"
_NOT_BRACKETS = bytes(set(range(256)) - set(b"()[]{}"))
_AS_PARENTHESES = bytes.maketrans(b"[]{}", b"()()")


class Problem(NamedTuple):
    """A syntax error. Lines count from 1."""

    line: int
    message: str
    reach: int = 0  # another line, if the cause may lie anywhere between the two


def syntax_of(path: str) -> str | None:
    """A file's language or data format, if it is one that is checked."""
    return language_of(path) or DATA_FORMATS.get(os.path.splitext(path)[1].lower())


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def is_plainly_valid(path: str, new: str, old: str) -> bool:
    """Whether Python's own parsers accept an edit, where they are sure to be quick. It is safe in the host process."""
    syntax = syntax_of(path)
    try:
        if syntax == "json":
            json.loads(new, parse_constant=int)  # which refuses NaN
            return True
        if syntax == "python" and _is_quick_to_compile(part := changed_part(new, old)):
            compile_python(part)
            return True
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    return False


def compile_python(text: str) -> None:
    """Raises SyntaxError as running the text would. It warns of nothing."""
    # `catch_warnings` would silence the host's other threads too.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    compile(text, _SOURCE_NAME, "exec", _TOP_LEVEL_AWAIT, dont_inherit=True)


def changed_part(new: str, old: str) -> str:
    """The paragraphs of `new` that differ from `old`, within their headers. All of it, if an edit may reach further."""
    if len(new) < _SHORT or not old or _balance(new) != _balance(old):
        return new
    known = set(_paragraphs(old, ""))
    return "\n\n".join(_changed_members(part, old, "") for part in _paragraphs(new, "") if part not in known)


def _changed_members(paragraph: str, old: str, outer: str) -> str:
    """`outer` is the paragraph's own indentation."""
    if len(paragraph) < _SHORT or len(outer) > 8:
        return paragraph
    if not (indent := min(re.findall(rf"\n\n({outer}[ \t]+){_STATEMENT}", paragraph), key=len, default="")):
        return paragraph
    parts, known = _paragraphs(paragraph, indent), set(_paragraphs(old, indent))
    return "\n\n".join(
        part if part in known else _changed_members(part, old, indent)
        for at, part in enumerate(parts)
        if part not in known or at in (0, len(parts) - 1)
    )


def _paragraphs(text: str, indent: str) -> list[str]:
    return re.split(rf"\n\n(?={indent}{_STATEMENT})", text)


def _balance(text: str) -> list[int]:
    """Numbers that change when an edit opens or closes something that spans paragraphs."""
    pairs = (("(", ")"), ("[", "]"), ("{", "}"), ("/*", "*/"), ("#if", "#endif"))
    return [text.count(a) - text.count(b) for a, b in pairs] + [text.count(mark) % 2 for mark in ('"""', "'''", "`")]


def _is_quick_to_compile(text: str) -> bool:
    """Nesting is what makes the compiler slow: it backtracks in brackets, and doubles the code of each `finally`."""
    if len(text) > _MAX_IN_HOST or text.count("finally") > _MAX_NESTING // 2:
        return False
    brackets = text.encode("utf-8", "replace").translate(_AS_PARENTHESES, _NOT_BRACKETS)
    for _ in range(_MAX_NESTING // 2):
        brackets = brackets.replace(b"()", b"")
    return brackets.count(b"(") <= _MAX_NESTING // 2
