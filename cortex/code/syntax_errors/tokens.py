"""Split the languages with braces into tokens, and find the brackets and quotes that are left open.

tree-sitter notices such an error late, or marks the whole file. Tokens place it better, and they are sound evidence
where the grammar is not: in C, C++, Flow and unstable Rust.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from cortex.code.syntax_errors.screen import Problem
from cortex_prompts import render

CLOSERS = {"(": ")", "[": "]", "{": "}"}
SCRIPTS = ("javascript", "typescript", "tsx")

_DOUBLE, _SINGLE = r'"(?:[^"\\\n]|\\[\s\S])*+"', r"'(?:[^'\\\n]|\\[\s\S])*+'"
_STRINGS = {
    "c": rf'(?:u8|[uUL])?(?:R"(?P<fence>[^\s()\\]{{0,16}})\([\s\S]*?\)(?P=fence)"|{_DOUBLE}|{_SINGLE})',
    "go": rf"`[^`]*`|{_DOUBLE}|{_SINGLE}",
    "java": rf'"""(?:[^\\]|\\[\s\S])*?"""|{_DOUBLE}|{_SINGLE}',
    "rust": r'[bc]?r(?P<fence>#*)"[\s\S]*?"(?P=fence)|[bc]?"(?:[^"\\]|\\[\s\S])*+"'
    r"|b?'(?:[^'\\\n]|\\.[^'\n]*)'|'\w+",
    # A quote straight after a letter is an apostrophe in the text of JSX.
    "script": rf"{_DOUBLE}|(?:(?<!\w)|(?<=from)|(?<=case)|(?<=return)){_SINGLE}",
}
_DIRECTIVE = rf"(?P<directive>#(?:\\[ \t]*\n|/\*[\s\S]*?\*/|//(?:\\\n|.)*|{_DOUBLE}|'\\?.'|.)*+)|"
_OPERATOR = r"\.\.\.|->|=>|::|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^=!<>])=|\S"
_REGEX = re.compile(r"/(?![*>])(?:[^/\\\[\n]|\\.|\[(?:[^]\\\n]|\\.)*+\])++/")
_BEFORE_REGEX = frozenset(("return", "typeof", "case", "yield", "await", "of", "in", "else", "void", "throw"))
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\[\s\S]|\$(?!\{))*+(`|\$\{)")
_COMMENT_MARK = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str  # word, number, string, directive, mark, or open: a quote or a comment that never ends
    text: str
    line: int


def tokenize(text: str, language: str) -> list[Token]:
    """The tokens, without comments."""
    family = "script" if language in SCRIPTS else "c" if language == "cpp" else language
    pattern, tokens = _pattern(family), list[Token]()
    templates: list[int] = []  # for each `${` that is open, the braces that are open in it
    position = counted = len(text.partition("\n")[0]) if text.startswith("#!/") else 0
    line = 1
    while found := pattern.search(text, position):
        start, position, kind, word = found.start(), found.end(), found.lastgroup or "", found[0]
        line, counted = line + text.count("\n", counted, start), start
        if kind == "comment":
            if family == "rust" and word.startswith("/*"):
                position = _nested_comment_end(text, start)
            continue
        if family == "script":
            if word == "`" or (word == "}" and templates[-1:] == [0]):
                if word == "}":
                    templates.pop()
                part = _TEMPLATE_TEXT.match(text, position)
                kind, word, position = ("string", "`", part.end()) if part else ("open", "`", len(text))
                if part and part[1] == "${":
                    templates.append(0)
                    kind, word = "mark", "${"
            elif word in "{}" and templates:
                templates[-1] += 1 if word == "{" else -1
            elif word in ("/", "/=") and _expects_value(tokens) and (regex := _REGEX.match(text, start)):
                kind, position = "string", regex.end()
        tokens.append(Token(kind, word, line))
    return tokens


def bracket_problems(tokens: Sequence[Token], lines: Sequence[str], kinds: str = "([{") -> Iterator[Problem]:
    """The first bracket of these kinds that has no partner.

    A missing brace is noticed only at the end of the file. The one to blame is then the first whose partner stands at
    another indentation.
    """
    closers = {CLOSERS[kind] for kind in kinds}
    opened: list[tuple[Token, int, int]] = []  # with the least and the most indentation that its partner may have
    unclosed = unopened = None
    line = indent = 0
    least: int | None = None  # of the lines of the statement so far
    for token in tokens:
        if begins_line := token.line != line:
            line, indent = token.line, indentation(lines[token.line - 1])
        least = indent if least is None else min(least, indent)
        if token.text in CLOSERS and token.text in kinds:
            opened.append((token, least, indent))
        elif token.text in closers:
            extra = Problem(line, render("syntax.unmatched", token=token.text), 1)
            if not opened:
                yield unopened or extra
                return
            opener, least, most = opened.pop()
            missing = Problem(opener.line, render("syntax.unclosed", token=opener.text), line)
            if CLOSERS[opener.text] != token.text:
                if token.text == "}":
                    yield unopened or (extra if begins_line and indent > most else unclosed or missing)
                else:
                    yield extra if line > opener.line and indent > most else unclosed or missing
                return
            if begins_line and indent < least:
                unclosed = unclosed or missing
            elif begins_line and indent > most and token.text == "}":
                unopened = unopened or extra
        if token.text in (";", ":", "{", "}"):
            least = None
    if opened:
        opener = opened[-1][0]
        yield unclosed or Problem(opener.line, render("syntax.unclosed", token=opener.text), len(lines))


def quote_problems(tokens: Sequence[Token]) -> Iterator[Problem]:
    """Where a string may span lines, it ends at the next one's first quote, and that one's text follows it at once."""
    suspect = None
    for token, after in zip_longest(tokens, tokens[1:]):
        if token.kind == "open":
            blamed = suspect if suspect and token.text == '"' else token
            yield Problem(blamed.line, render("syntax.unclosed", token=token.text), token.line)
        elif token.text.startswith('"') and (breaks := token.text.count("\n")) and after and after.kind == "word":
            suspect = suspect or (token if after.line == token.line + breaks else None)


def indentation(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(8))


@cache
def _pattern(family: str) -> re.Pattern[str]:
    line_comment = {"c": r"//(?:\\\n|.)*|\\\n", "script": r"(?<!\w:)//.*"}.get(family, "//.*")
    number = r"\d(?:[\w.]|'(?=\w))*" if family == "c" else r"\d\w*"
    return re.compile(
        (_DIRECTIVE if family == "c" else "")
        + rf"(?P<comment>{line_comment}|/\*[\s\S]*?\*/)|(?P<string>{_STRINGS[family]})|(?P<number>{number})"
        + rf"""|(?P<word>[\w$]+)|(?P<open>["'`]|/\*)|(?P<mark>{_OPERATOR})"""
    )


def _expects_value(tokens: Sequence[Token]) -> bool:
    """Whether a slash after these tokens begins a regular expression."""
    if not tokens:
        return True
    last = tokens[-1]
    return last.text in _BEFORE_REGEX or (last.kind == "mark" and last.text not in (")", "]", "}", "<", "++", "--"))


def _nested_comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return len(text)
