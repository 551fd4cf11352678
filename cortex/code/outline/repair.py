"""Keep a syntax error inside the statement that has it.

After a bracket that is never closed, a parser takes the definitions that follow for part of the broken one, and
replacing that one would delete them. Indentation still shows what was meant. So the lines are grouped into blocks by
their indentation, and the innermost block whose brackets do not match is blanked out or closed. Offsets stay the same.
"""

import re
from collections.abc import Iterator

_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_SLASH_COMMENTS = r"//[^\n]*+|/\*.*?\*/"
_CHARACTER = r"'(?:\\[^\n][^'\n]{0,8}|[^'\\\n])'"
_JAVASCRIPT = (
    rf"{_SLASH_COMMENTS}|{_QUOTED}|`(?:\\.|[^`\\])*+`"
    r"|(?:(?<=[(=,:!&|])|(?<=[(=,:!&|n] ))/(?:\\.|\[[^\]\n]*+\]|[^/\\\n])++/"
)
_C = rf'{_SLASH_COMMENTS}|^[ \t]*+#(?:\\\r?\n|[^\n])*+|R"(\w*)\(.*?\)\1"|{_QUOTED}'
# The comments and literals, whose brackets and indentation mean nothing.
_NOT_CODE = {
    "python": rf"#[^\n]*+|\"\"\".*?(?<!\\)\"\"\"|'''.*?(?<!\\)'''|{_QUOTED}",
    "javascript": _JAVASCRIPT,
    "typescript": _JAVASCRIPT,
    "tsx": _JAVASCRIPT,
    "go": rf"{_SLASH_COMMENTS}|`[^`]*+`|{_QUOTED}",
    "rust": rf'{_SLASH_COMMENTS}|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*+"|{_CHARACTER}',
    "java": rf'{_SLASH_COMMENTS}|""".*?"""|{_QUOTED}',
    "c": _C,
    "cpp": _C,
}
_FLAGS = re.DOTALL | re.MULTILINE
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BRACKET = re.compile(r"[()\[\]{}]")
_LINE = re.compile(r"^([ \t]*)(\S(?:[^\n]*\S)?)", re.MULTILINE)
_CONTINUES = re.compile(r"[)\]}>{]|where\b|(?:public|private|protected|case|default)\b.*:$")
_PYTHON_HEADER = re.compile(r"(?:async +)?(?:def|class) +\w+|(?:if|elif|while|except)\b")
_CONFLICT_MARKER = re.compile(r"^(?:<{7}|={7}|>{7}|\|{7})(?: .*)?\r?$", re.MULTILINE)
_MAX_DEPTH = 50


def blank(source: str) -> str:
    """As many spaces, on as many lines."""
    return "\n".join(" " * len(line) for line in source.split("\n"))


def is_balanced(source: str, language: str) -> bool:
    """Whether each kind of bracket closes as often as it opens."""
    code = re.sub(_NOT_CODE[language], "", source, flags=_FLAGS)
    return all(code.count(opener) == code.count(closer) for opener, closer in _CLOSERS.items())


def repaired(source: str, language: str) -> str:
    """Source of the same length whose brackets match. Only for source that does not parse, since it may lose code."""
    if "<<<<<<< " in source:
        source = _CONFLICT_MARKER.sub(lambda found: blank(found[0]), source)
    if language not in _NOT_CODE or is_balanced(source, language):
        return source
    code = re.sub(_NOT_CODE[language], _masked, source, flags=_FLAGS)
    repair = _Repair(source, code, language == "python")
    repair.blocks(list(_LINE.finditer(code)), 0)
    return repair.source


def _masked(found: re.Match[str]) -> str:
    """A literal becomes one word on one line, so that it stays part of its statement."""
    text = found[0]
    return blank(text) if text.lstrip().startswith(("#", "//", "/*")) else "x" * len(text)


def _unmatched(code: str) -> tuple[str, bool]:
    """The closing brackets that are missing at the end, and whether any bracket closes what is not open."""
    expected: list[str] = []
    has_stray = False
    for bracket in _BRACKET.findall(code):
        if bracket in _CLOSERS:
            expected.append(_CLOSERS[bracket])
        elif expected and expected[-1] == bracket:
            expected.pop()
        else:
            has_stray = True
    return "".join(reversed(expected)), has_stray


def _grouped(lines: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    """A block is a line, the deeper ones after it, and those at its own depth that close or continue it."""
    block: list[re.Match[str]] = []
    for line in lines:
        if block and len(line[1]) <= len(block[0][1]):
            is_closed = len(block) > 1 and block[-1][1] == block[0][1] and block[-1][2] in ("}", "};")
            if is_closed or not _CONTINUES.match(line[2]):
                yield block
                block = []
        block.append(line)
    if block:
        yield block


class _Repair:
    """Changes the source, and with it `code`, which is the source without comments and literals."""

    def __init__(self, source: str, code: str, is_python: bool) -> None:
        self.source = source
        self._code = code
        self._is_python = is_python

    def blocks(self, lines: list[re.Match[str]], depth: int) -> None:
        # Single lines come last. They may match each other, as those around a namespace that is not indented do.
        for block in sorted(_grouped(lines), key=lambda block: len(block) == 1):
            start, end = block[0].start(2), block[-1].end()
            if _unmatched(self._code[start:end]) == ("", False):
                continue
            if len(block) == 1 and _unmatched(self._code[lines[0].start() : lines[-1].end()]) == ("", False):
                return
            # A header's own further lines are deeper too, but are not blocks.
            header_ends = (at for at, line in enumerate(block) if line[2].endswith(":" if self._is_python else "{"))
            rest = block[next(header_ends, len(block)) + 1 :]
            body = [line for line in rest if len(line[1]) > len(block[0][1])]
            if depth < _MAX_DEPTH:
                self.blocks(body, depth + 1)
            if (unmatched := _unmatched(self._code[start:end])) != ("", False):
                self._mend(block, body, lacks_only_brace=unmatched == ("}", False))

    def _mend(self, block: list[re.Match[str]], body: list[re.Match[str]], lacks_only_brace: bool) -> None:
        start, end = block[0].start(2), block[-1].end()
        if self._is_python:
            header = _PYTHON_HEADER.match(self._code, start)
            self._fill(header.end() if header else start, end, "():(" if header else "(", ")")
        elif lacks_only_brace and body and body[-1] is block[-1]:
            *_, last = _grouped(body)  # whose place the brace takes
            self._fill(last[0].start(2), end, "", "}")
        elif body and block[-1][2].startswith("}") and (name := re.search(r"\w\(", block[0][2])):
            self._fill(start + name.end(), end, "){", "}")  # a function keeps its name and its extent
        else:
            for line in set(block) - set(body):  # the body matches by now, and may hold definitions
                self._fill(line.start(2), line.end(), "", "")

    def _fill(self, start: int, end: int, opening: str, closing: str) -> None:
        """Blank a span, and write at its two ends where the lines have room."""
        filler = blank(self.source[start:end])
        if " " * len(opening) in filler[: -len(closing) or None]:
            filler = filler.replace(" " * len(opening), opening, 1)
            filler = filler[: len(filler) - len(closing)] + closing
        self.source = self.source[:start] + filler + self.source[end:]
        self._code = self._code[:start] + filler + self._code[end:]
