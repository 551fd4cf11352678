"""Find how each slot of a command is quoted. The reflexes' reader keeps no offsets, so it cannot tell."""

import re
from typing import Literal, NamedTuple

from cortex.types import CortexError

SLOT = "\0"  # no command can hold one

Quoting = Literal["bare", "single", "double", "ansi", "heredoc", "comment"]

_ARITHMETIC = "bash would evaluate it as arithmetic, which can run commands; use `expr`, or `[ ... ]` to compare"
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_BEFORE_A_COMMAND = ("", "then", "do", "else", "elif", "if", "while", "until", "{", "!", "time")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_SUBSCRIPT = re.compile(r"\[[^\n=]*\]\+?=")


class UnsafeCommand(CortexError):
    def __init__(self, slot: int | None, why: str) -> None:
        super().__init__(why)
        self.slot = slot


class Slot(NamedTuple):
    quoting: Quoting
    in_heredoc: bool


class Layout(NamedTuple):
    pieces: list[str]  # the command's text around its slots
    slots: list[Slot]
    arithmetic: list[tuple[str, str]]  # text that bash evaluates, and why a value must stay out of it


class _Heredoc(NamedTuple):
    start: int  # of the delimiter
    end: int
    strips_tabs: bool


def lay_out(source: str) -> Layout:
    scanner = _Scanner(source)
    try:
        scanner.code("")
    except RecursionError:
        raise UnsafeCommand(None, "it is nested too deeply") from None
    offsets = [at for at, character in enumerate(source) if character == SLOT]
    for start, end, why in scanner.evaluated + scanner.forbidden:
        if (at := source.find(SLOT, start, end)) >= 0:
            raise UnsafeCommand(offsets.index(at), why)
    if missed := [at for at in offsets if at not in scanner.slots]:
        raise UnsafeCommand(offsets.index(missed[0]), "it cannot be quoted after a backslash, or in a delimiter")
    text = "".join(scanner.rewritten.get(at, character) for at, character in enumerate(source))
    arithmetic = [(source[start:end], why) for start, end, why in scanner.evaluated]
    return Layout(text.split(SLOT), [scanner.slots[at] for at in offsets], arithmetic)


class _Scanner:
    def __init__(self, source: str) -> None:
        self.slots: dict[int, Slot] = {}
        self.rewritten: dict[int, str] = {}
        self.evaluated: list[tuple[int, int, str]] = []
        self.forbidden: list[tuple[int, int, str]] = []
        self._source, self._at, self._end = source, 0, len(source)
        self._in_heredoc = False
        self._heredocs: list[_Heredoc] = []

    def code(self, closer: str) -> None:
        words: list[tuple[int, int]] = []
        previous, cases = "", 0
        while self._at < self._end:
            start = self._at
            if self._sees(")") and closer and not cases:
                self._at += 1
                return self._check_tests(words)
            if self._take(" ", "\t", "\\\n"):
                continue
            if self._sees("#"):
                while self._at < self._end and not self._sees("\n"):
                    self._step("comment")
            elif self._take("(("):
                self._nested("(", ")", 2)
                self.evaluated.append((start, self._at, _ARITHMETIC))
            elif self._take("("):
                self.code(")")
                previous = ""
            elif self._take("\n"):
                self._bodies()
                previous = ""
            elif self._take(">&", "<&"):
                while self._take(" ", "\t"):
                    pass
                self._word()
                self.forbidden.append((start, self._at, "bash expands the word after >& twice; use > and 2>&1"))
            elif self._take("<<<"):
                pass
            elif found := _HEREDOC.match(self._source, start, self._end):
                self._heredocs.append(_Heredoc(*found.span(2), bool(found[1])))
                self._at = found.end()
            elif self._take(";", "&", "|", ")", "<", ">"):
                previous = ""
            else:
                self._word()
                word = self._source[start : self._at]
                if previous in _BEFORE_A_COMMAND:
                    cases = max(0, cases + (word == "case") - (word == "esac"))
                words.append((start, self._at))
                previous = word
        if closer:
            raise UnsafeCommand(None, "a bracket is not closed")
        return self._check_tests(words)

    def _check_tests(self, words: list[tuple[int, int]]) -> None:
        is_inside = False
        for at, (start, end) in enumerate(words[:-1]):
            word = self._source[start:end]
            is_inside = word == "[[" or (is_inside and word != "]]")
            if is_inside and word in (*_COMPARISONS, "-v"):
                self.evaluated.append((words[at - (word != "-v")][0], words[at + 1][1], _ARITHMETIC))

    def _word(self) -> None:
        start = self._at
        while self._at < self._end and self._source[self._at] not in " \t\n;&|<>()":
            if self._sees("[") and re.fullmatch(r"\w*", self._source[start : self._at]):
                found = _SUBSCRIPT.match(self._source, self._at, self._end)
                if found and (start < self._at or found[0][1] not in " ["):
                    self.evaluated.append((*found.span(), _ARITHMETIC))
            self._part()

    def _part(self) -> None:
        if self._take("'"):
            self._quoted("single", "'")
        elif self._take("$'"):
            self._quoted("ansi", "'")
        elif self._take('"'):
            self._quoted("double", '"')
        else:
            self._expanding("bare")

    def _quoted(self, quoting: Quoting, closer: str) -> None:
        while not self._take(closer):
            if self._at >= self._end:
                raise UnsafeCommand(None, f"a {closer} is not closed")
            if quoting == "double":
                self._expanding(quoting)
            elif quoting == "ansi" and self._take("\\"):
                self._at += 1
            else:
                self._step(quoting)

    def _expanding(self, quoting: Quoting) -> None:
        """One character or one expansion, where `$` and `\\` are special."""
        start = self._at
        if self._sees("\\") or self._sees("$$"):
            self._at += 2
        elif self._take("$" + SLOT):
            self.rewritten[start], self._at = "\\$", start + 1
        elif self._take("$((", "$["):
            self._nested(*(("[", "]", 1) if self._at == start + 2 else ("(", ")", 2)))
            self.evaluated.append((start, self._at, _ARITHMETIC))
        elif self._take("$("):
            outer, self._heredocs = self._heredocs, []
            self.code(")")
            self._heredocs = outer + self._heredocs
        elif self._take("${"):
            self._nested("", "}", 1)
            self.forbidden.append((start, self._at, "it cannot be quoted inside ${...}; assign it to a variable first"))
            if found := re.match(r"\$\{(?:(?=!)|#?\w+(?=\[|:[^-=+?])|(?=\w+@P))", self._source[start : self._at]):
                self.evaluated.append((start + found.end(), self._at, _ARITHMETIC))
        elif self._take("`"):
            self._quoted("ansi", "`")
            self.forbidden.append((start, self._at, "it cannot be quoted inside backticks; use $(...)"))
        else:
            self._step(quoting)

    def _nested(self, opener: str, closer: str, depth: int) -> None:
        while depth:
            if self._at >= self._end:
                raise UnsafeCommand(None, f"a {closer} is missing")
            if self._take(closer):
                depth -= 1
            elif opener and self._take(opener):
                depth += 1
            else:
                self._part()

    def _bodies(self) -> None:
        heredocs, self._heredocs = self._heredocs, []
        for heredoc in heredocs:
            written = self._source[heredoc.start : heredoc.end]
            delimiter = re.sub(r"""'([^']*)'|"([^"]*)"|\\(.)""", lambda found: found[found.lastindex or 0], written)
            line = re.compile("^" + "\t*" * heredoc.strips_tabs + re.escape(delimiter) + "$", re.MULTILINE)
            if not (last := line.search(self._source, self._at, self._end)):
                raise UnsafeCommand(None, f"a here-document has no line that is just {delimiter.replace(SLOT, '…')}")
            outer = self._end, self._in_heredoc
            self._end, self._in_heredoc = last.start(), True
            if delimiter == written:
                while self._at < self._end:
                    if self._sees("\\\n") and self._at + 2 == self._end:
                        raise UnsafeCommand(None, "a here-document's last line ends in a backslash")
                    self._expanding("heredoc")
            elif SLOT in self._source[self._at : self._end]:
                self._unquote(heredoc, last)
            self._end, self._in_heredoc = outer
            self._at = last.end() + 1

    def _unquote(self, heredoc: _Heredoc, last: re.Match[str]) -> None:
        """Make it one that expands, with all of its own text escaped, since the values come in through variables."""
        delimiter = "END_OF_TEXT"
        while delimiter in self._source:
            delimiter += "_"
        for start, end in ((heredoc.start, heredoc.end), last.span()):
            if start == end:
                raise UnsafeCommand(None, "a here-document's delimiter is empty")
            self.rewritten |= {**dict.fromkeys(range(start, end), ""), start: delimiter}
        while self._at < self._end:
            if (character := self._source[self._at]) in "\\$`":
                self.rewritten[self._at] = "\\" + character
            self._step("heredoc")

    def _step(self, quoting: Quoting) -> None:
        if self._sees(SLOT):
            self.slots[self._at] = Slot(quoting, self._in_heredoc)
        self._at += 1

    def _sees(self, text: str) -> bool:
        return self._source.startswith(text, self._at, self._end)

    def _take(self, *texts: str) -> bool:
        taken = next(filter(self._sees, texts), "")
        self._at += len(taken)
        return bool(taken)
