"""Report where a script's text is quoted, evaluated or expanded, as spans of source offsets.

The syntax tree keeps no offsets, because the analysis that runs on every command has no use for them. A caller that
edits a script does need them, so this module runs the same scanner and records what it passes over.

Where shells differ, the tree takes the view that hides no command from the rules. The map is for scripts that bash will
run, so it follows bash: `$[...]` is arithmetic, a carriage return is an ordinary character, and a here-document ends
only at a line that is exactly its delimiter.
"""

import re
from typing import Literal, NamedTuple

from cortex.bash.lexer import HereDocument, Scanner
from cortex.bash.nodes import (
    Arithmetic,
    Block,
    Node,
    Part,
    Quoted,
    Redirect,
    Substitution,
    Token,
    UnreadableError,
    Word,
)

SpanKind = Literal[
    "bare",  # the commands of a substitution, where quoting starts afresh
    "single",  # '...'
    "double",  # "..."
    "ansi",  # $'...'
    "heredoc",  # the body of a here-document
    "comment",
    "arithmetic",  # text that bash evaluates as an expression, a subscript or the name of a variable
    "parameter",  # ${...}
    "backticks",  # inside them, only arithmetic is mapped
    "descriptor",  # the word after `>&` or `<&`
    "delimiter",  # the word after `<<`
    "dollar",  # a `$` that starts no expansion
]

_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
# `name[subscript]=`, or `[subscript]=` in an array. `[ ` and `[[` start tests.
_SUBSCRIPT = re.compile(r"(?:\w++|(?!\[[ \[]))(\[[^\n=]*\]\+?=)")
# What follows the match is evaluated: `${!name}`, `${name[subscript]}`, `${name:offset}` and `${name@P}`.
_EVALUATING_PARAMETER = re.compile(r"\$\{(?:(?=!)|#?\w+(?=\[|:[^-=+?])|(?=\w+@P))")
# In double quotes, bash's parser sees a `$(` in `$$(`, but its expansion does not. And a `$` before a line continuation
# starts an expansion on the next line, which the scanner would miss.
_AMBIGUOUS_DOLLAR = re.compile(r"\$\$?\\\n|\$\$[({\[]")


class Span(NamedTuple):
    """The text `source[start:end]`, and what it is to bash."""

    kind: SpanKind
    start: int
    end: int


class LiteralHereDocument(NamedTuple):
    """A here-document whose delimiter is quoted, so that nothing in its body is expanded."""

    opening: Span  # the delimiter after `<<`, with its quotes
    body: Span
    closing: Span  # the last line, without its newline


class SourceMap(NamedTuple):
    """The spans of a script. A quoting span comes before the ones that enclose it. Text in none of them is bare."""

    spans: list[Span]
    literal_heredocs: list[LiteralHereDocument]


def map_source(source: str) -> SourceMap:
    """Map a script without checking its grammar. Raises UnreadableError if a quote or the like is left open."""
    found = SourceMap([], [])
    _MappingScanner(source.replace("\r", "\x01"), 0, found).script(nested=False)
    return found


def is_escaped(source: str, at: int) -> bool:
    """Whether an odd number of backslashes comes just before an offset."""
    return (at - len(source[:at].rstrip("\\"))) % 2 == 1


class _MappingScanner(Scanner):
    """Records a span around each construct that the scanner consumes. The nodes that it returns mean nothing."""

    def __init__(self, source: str, depth: int, found: SourceMap) -> None:
        super().__init__(source, depth)
        self._found = found
        self._words: list[tuple[int, int]] = []  # the offsets of the words of the innermost script

    def script(self, *, nested: bool) -> Node:
        start = self.at
        outer_words, outer_heredocs = self._words, self._heredocs
        self._words, self._heredocs = [], []
        self.scan_tokens([], nested=nested)
        self._record_comparisons()
        self._record("bare", start)
        self._words, self._heredocs = outer_words, outer_heredocs + self._heredocs
        return Block([])

    def word(self) -> Word:
        start = self.at
        self._record_subscript()
        word = super().word()
        if self.at > start:
            self._words.append((start, self.at))
        return word

    def quoted(self, parts: list[Part], *, to_end: bool = False) -> None:
        start = self.at
        super().quoted(parts, to_end=to_end)
        if not to_end:
            self._record("double", start)

    def arithmetic(self) -> Arithmetic:
        """All of `((...) ...)` counts as arithmetic, since only bash can tell for sure that it is two subshells."""
        start = self.at
        parts = self.until(")", "(") + self.until(")", "(")
        self._record("arithmetic", start)
        return Arithmetic(parts)

    def _quote_or_expansion(self, parts: list[Part]) -> None:
        start = self.at
        super()._quote_or_expansion(parts)
        if self.source.startswith(("'", "$'"), start):
            self._record("single" if self.source[start] == "'" else "ansi", start)

    def _dollar(self, *, quoted: bool) -> Part:
        start = self.at
        if _AMBIGUOUS_DOLLAR.match(self.source, start):
            raise UnreadableError("$$ before a bracket, or $ before a line continuation, is ambiguous; use ${$} or \\$")
        if self.source.startswith("$[", start):
            self.at += 2
            self.until("]", "[")
            self._record("arithmetic", start)
        elif self.source.startswith("${", start):
            self.at += 2
            self.until("}")  # bash pairs single quotes in there, even inside double quotes
            self._record("parameter", start)
            if evaluating := _EVALUATING_PARAMETER.match(self.source, start, self.at):
                self._record("arithmetic", evaluating.end())
        elif isinstance(super()._dollar(quoted=quoted), Quoted):
            self._record("dollar", start)
        return Quoted("")

    def _backticks(self, *, quoted: bool, escapable: str) -> Substitution:
        start = self.at
        characters = list(re.finditer(rf"(?s)\\[{re.escape(escapable)}]|.", self._escaped_text("`")))
        offsets = [start + 1 + character.start() for character in characters] + [self.at - 1]
        inner = SourceMap([], [])
        _MappingScanner("".join(character[0][-1] for character in characters), self.depth + 1, inner).script(
            nested=False
        )
        self._found.spans.extend(
            Span(kind, offsets[first], offsets[end]) for kind, first, end in inner.spans if kind == "arithmetic"
        )
        self._record("backticks", start)
        return Substitution(Block([]), quoted)

    def _keyword_or_operator(self, text: str, nested: bool) -> Token:
        self._words.append((self.at - len(text), self.at))
        token = super()._keyword_or_operator(text, nested)
        if text == "[[":
            self._words.append((self.at - len("]]"), self.at))
        return token

    def _assignment(self, found: re.Match[str]) -> tuple[str, Word]:
        if found[2]:  # the scanner skips a plain subscript whole, whatever it holds
            self._found.spans.append(Span("arithmetic", *found.span(2)))
        self._record_subscript()
        return super()._assignment(found)

    def _redirect(self, operator: str, descriptor: str) -> Redirect:
        start = self.at
        redirect = super()._redirect(operator, descriptor)
        if operator in (">&", "<&"):
            self._record("descriptor", start)
        elif operator in ("<<", "<<-"):
            self._record("delimiter", start)
        return redirect

    def _read_heredoc(self, heredoc: HereDocument, nested: bool) -> None:
        indent = "\t*" if heredoc.redirect.operator == "<<-" else ""
        last_line = re.compile(f"(?m)^{indent}{re.escape(heredoc.delimiter)}$").search(self.source, self.at)
        if not last_line:
            delimiter = "".join(char if char.isprintable() else "…" for char in heredoc.delimiter)
            raise UnreadableError(f"a here-document has no line that is just {delimiter}")
        body = Span("heredoc", self.at, last_line.start())
        if heredoc.expands:
            inner = _MappingScanner(self.source[: body.end], self.depth + 1, self._found)
            inner.at = body.start
            inner.quoted([], to_end=True)
            if body.end > body.start and is_escaped(self.source, body.end - 1):
                raise UnreadableError("a here-document's last line ends in a backslash")
        else:
            opening, closing = Span("delimiter", heredoc.start, heredoc.end), Span("delimiter", *last_line.span())
            self._found.literal_heredocs.append(LiteralHereDocument(opening, body, closing))
        self._found.spans.append(body)
        self.at = min(last_line.end() + 1, len(self.source))

    def _skip_blanks(self) -> bool:
        start = self.at
        has_more = super()._skip_blanks()
        if (comment := self.source.find("#", start, self.at)) >= 0:
            self._record("comment", comment)
        return has_more

    def _record(self, kind: SpanKind, start: int) -> None:
        self._found.spans.append(Span(kind, start, self.at))

    def _record_subscript(self) -> None:
        if subscript := _SUBSCRIPT.match(self.source, self.at):
            self._found.spans.append(Span("arithmetic", *subscript.span(1)))

    def _record_comparisons(self) -> None:
        """Inside `[[ ... ]]`, bash evaluates both operands of `-eq` and the like, and the operand of `-v`."""
        words = self._words
        is_in_test = False
        for index, (start, end) in enumerate(words[:-1]):
            word = self.source[start:end]
            is_in_test = word == "[[" or (is_in_test and word != "]]")
            if is_in_test and (word in _COMPARISONS or word == "-v"):
                first = start if word == "-v" else words[index - 1][0]
                self._found.spans.append(Span("arithmetic", first, words[index + 1][1]))
