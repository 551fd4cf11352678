"""Syntax errors in Python, for a project that may use a newer version than Cortex does.

The compiler is the judge, since it knows indentation and has the messages that a model expects. What it may be too old
for is first rewritten as Python 3.11, line for line. It stops at its first error, so that line is then replaced, and
the text compiled again.
"""

import re
from collections.abc import Iterator

from cortex.code.syntax_errors.screen import Problem, compile_python

_STRING_OR_COMMENT = re.compile(r"""#.*|(?:(?<!\w)([A-Za-z]{1,2}))?('''|\"\"\"|'|")""")
_IN_FIELD = re.compile(rf"{_STRING_OR_COMMENT.pattern}|[][(){{}}:]|!(?!=)")
_INTERPOLATED = frozenset(("f", "fr", "rf", "t", "tr", "rt"))
_GENERIC = re.compile(r"\b(?:def|class|type)[ \t]+\w+[ \t]*(?=\[)")
_ALIAS = re.compile(r"(^[ \t]*|[;:][ \t]*)type[ \t]+(?=\w+[ \t\\\n]*=)", re.MULTILINE)
_EXCEPT = re.compile(r"^([ \t]*except\b[ \t]*\*?)((?:(?!\bas\b)[^:#\n])+,(?:(?!\bas\b)[^:#\n])*):", re.MULTILINE)
_LAZY = re.compile(r"^([ \t]*)lazy[ \t]+(?=import\b|from\b)", re.MULTILINE)
_OTHER_LINE = re.compile(r"(?:on|at) line (\d+)")


class _MalformedError(Exception):
    """A string that no version accepts. It is left for the compiler to describe."""


def problems(text: str) -> Iterator[Problem]:
    """The errors from the top. One after the first may only be a consequence of an earlier one."""
    if _first_problem(text) is None:
        return
    lines = _as_older_python(text).split("\n")
    while problem := _first_problem("\n".join(lines)):
        yield problem
        line = lines[at := problem.line - 1]
        if not line.strip():
            return
        indent = line[: len(line) - len(line.lstrip())]
        following = next((one for one in lines[at + 1 :] if one.strip()), "")
        stand_in = indent + ("def _():" if following.startswith((f"{indent} ", f"{indent}\t")) else "pass")
        if "indent" in problem.message and not problem.message.startswith("expected"):
            stand_in = ""
        lines[at] = "" if line == stand_in else stand_in


def _first_problem(text: str) -> Problem | None:
    try:
        compile_python(text)
    except SyntaxError as error:
        if error.msg.startswith("too many"):  # limits, which differ between versions
            return None
        last = text.rstrip("\n").count("\n") + 1
        line, other = min(error.lineno or 1, last), _OTHER_LINE.search(error.msg)
        reach = last if "never closed" in error.msg else int(other[1]) if other else error.end_lineno or 0
        return Problem(line, error.msg, reach)
    return None


def _as_older_python(text: str) -> str:
    """The text without what versions 3.12 to 3.15 added. Every line keeps its number."""
    text = _without_type_parameters(_without_interpolation(text))
    return _LAZY.sub(r"\1", _EXCEPT.sub(r"\1(\2):", _ALIAS.sub(r"\1", text)))


def _without_interpolation(text: str) -> str:
    """Each well-formed f-string or t-string becomes an empty one. Comments go too, since they may hold brackets."""
    parts, position = [], 0
    while found := _STRING_OR_COMMENT.search(text, position):
        parts.append(text[position : found.start()])
        position = found.end()
        if found[2]:
            try:
                position = _string_end(text, found)
            except _MalformedError:
                position = found.start()
                break
            whole, prefix = text[found.start() : position], found[1] or ""
            if prefix.lower() in _INTERPOLATED:
                whole = ' """' + "\n" * whole.count("\n") + '""" '
                whole = whole.lstrip() if text[found.start() - 1 : found.start()] in " \t\n" else whole
            parts.append(whole)
    return "".join(parts) + text[position:]


def _string_end(text: str, start: re.Match[str]) -> int:
    prefix, quote = (start[1] or "").lower(), start[2]
    escape = r"\\[\s\S]"
    if prefix in _INTERPOLATED:
        escape = ("" if "r" in prefix else r"\\N\{[^}\n]*\}|") + r"\\[^{}]|\{\{|\}\}|[{}]"
    pattern = re.compile(f"{escape}|{quote}" + ("|\n" if len(quote) == 1 else ""))
    position = start.end()
    while (found := pattern.search(text, position)) and found[0] not in ("\n", "}"):
        if found[0] == quote:
            return found.end()
        position = _field_end(text, found.end(), quote) if found[0] == "{" else found.end()
    raise _MalformedError


def _field_end(text: str, start: int, quote: str) -> int:
    """The position after the replacement field whose expression begins at `start`."""
    depth, position = 0, start
    while True:
        if not (found := _IN_FIELD.search(text, position)):
            raise _MalformedError
        if depth == 0 and found[0] in "}:!":
            break
        depth += (found[0] in "([{") - (found[0] in ")]}")
        position = _string_end(text, found) if found[2] else found.end()
    expression = _without_interpolation(text[start : found.start()]).strip().removesuffix("=")
    if not expression or _first_problem(f"async def _(): (\n{expression}\n)"):
        raise _MalformedError
    position, pattern = found.start(), re.compile(f"[{{}}]|{quote}")
    while (found := pattern.search(text, position)) and found[0] == "{":  # fields in the format specification
        position = _field_end(text, found.end(), quote)
    if not found or found[0] != "}":
        raise _MalformedError
    return found.end()


def _without_type_parameters(text: str) -> str:
    parts, position = [], 0
    for found in _GENERIC.finditer(text):
        depth = 0
        for bracket in re.finditer(r"[][]", text[found.end() : found.end() + 2000]):
            if not (depth := depth + (1 if bracket[0] == "[" else -1)):
                break
        end = found.end() + bracket.end()
        parameters = text[found.end() + 1 : end - 1]
        if not depth and found.start() >= position and _are_type_parameters(parameters):
            parts.append(text[position : found.end()] + "\\\n" * parameters.count("\n"))
            position = end
    return "".join(parts) + text[position:]


def _are_type_parameters(text: str) -> bool:
    """Without their stars, and with each bound and default as a further item, they read as a list."""
    items = re.sub(r"(^|[,:=])\s*\*{0,2}", lambda found: "," if found[1] else "", text)
    return bool(text.strip()) and not _first_problem(f"[{items}\n]")
