"""Split the source of one word into its quoted, literal and expanded parts.

A word can hold whole scripts, as in `$(...)`, and a script is made of words. So `WordScanner` leaves `script` to its
subclass in `lexer`, and both move one cursor through the source.
"""

import re
from abc import ABC, abstractmethod

from cortex.bash.nodes import (
    MAX_DEPTH,
    TOO_DEEP,
    Arithmetic,
    Node,
    Part,
    Quoted,
    Substitution,
    UnreadableError,
    Variable,
    Word,
)

_BARE = re.compile(r"""[^ \t\r\n|&;()<>'"`$\\]+""")
_IN_QUOTES = re.compile(r'[^"`$\\]+')
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
# The start of a `${...}`: a prefix, the name, an index and an operator. It is compiled only when it is needed.
_BRACED = r"([#!]?)(\w+|[@*#?$!-])(?:\[([\w@*$-]*)\])?(:?[-=?+]|##?|%%?|[^}$`\"'\\]?)"
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_WORD_ENDS = " \t\r\n|&;)"


def unescape(text: str) -> str:
    """Decode backslashes as `$'...'` and `printf` do."""

    def decoded(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, found[0])

    return re.sub(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", decoded, text) if "\\" in text else text


class WordScanner(ABC):
    """A cursor over a script's source. Each method consumes one construct, starting at the offset `at`."""

    def __init__(self, source: str, depth: int) -> None:
        self.source = source
        self.at = 0
        self.depth = depth
        # Where a `((` proved to open two subshells. Without this, nested retries would take exponential time.
        self._subshells: set[int] = set()

    @abstractmethod
    def script(self, *, nested: bool) -> Node:
        """The commands from here to the end, or to the closing parenthesis if nested."""

    def descend(self) -> None:
        """Count one more level of nesting. Raises UnreadableError at the limit."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)

    def word(self) -> Word:
        """The word at the cursor, which is empty if an operator stands there."""
        source = self.source
        parts: list[Part] = []
        while self.at < len(source):
            if bare := _BARE.match(source, self.at):
                self.at = bare.end()
                parts.append(bare[0])
            char = source[self.at : self.at + 1]
            if char in _WORD_ENDS:
                break
            if char == "(":
                if not (bare and bare[0][-1] in "?*+@!"):
                    break
                parts[-1] = bare[0][:-1] + "*"  # an extended glob is widened to `*`
                self.at += 1
                parts += (part for part in self.until(")", "(") if isinstance(part, Substitution))
            elif char in "<>":
                if not source.startswith("(", self.at + 1):
                    break
                self.at += 2
                parts.append(Substitution(self.script(nested=True), quoted=True, is_file=True))
            else:
                self._quote_or_expansion(parts)
        if len(parts) == 1 and isinstance(text := parts[0], str) and "~" not in text and "{" not in text:
            return text
        return parts

    def quoted(self, parts: list[Part], *, to_end: bool = False) -> None:
        """Add the inside of double quotes to `parts`. With `to_end`, the source is a here-document's body."""
        source = self.source
        parts.append(Quoted(""))
        while True:
            if plain := _IN_QUOTES.match(source, self.at):
                self.at = plain.end()
                parts.append(Quoted(plain[0]))
            char = source[self.at : self.at + 1]
            if char == "$":
                parts.append(self._dollar(quoted=True))
            elif char == "`":
                parts.append(self._backticks(quoted=True, escapable="`$\\" if to_end else '`$\\"'))
            elif char == "\\":
                following = source[self.at + 1 : self.at + 2]
                is_escape = following in ("$", "`", "\\") or (following == '"' and not to_end)
                parts.append(Quoted("" if following == "\n" else following if is_escape else char + following))
                self.at += 2
            elif char and to_end:
                parts.append(Quoted(char))
                self.at += 1
            elif char or to_end:
                self.at += 1
                return
            else:
                raise UnreadableError("a double quote is never closed")

    def until(self, closer: str, opener: str = "", *, quoted: bool = False) -> list[Part]:
        """The parts up to a closing bracket, where spaces and operators are ordinary text."""
        self.descend()
        source = self.source
        parts: list[Part] = []
        unclosed = 1
        while self.at < len(source):
            char = source[self.at]
            if char in '"`$\\' or (char == "'" and not quoted):
                self._quote_or_expansion(parts)
                continue
            self.at += 1
            unclosed += (char == opener) - (char == closer)
            if not unclosed:
                self.depth -= 1
                return parts
            parts.append(char)
        raise UnreadableError(f"a closing {closer} is missing")

    def arithmetic(self) -> Arithmetic | None:
        """The expression after `((`. If those open two subshells, return None with the cursor on the second."""
        start = self.at
        if start not in self._subshells:
            parts = self.until(")", "(")
            if self.source.startswith(")", self.at):
                self.at += 1
                return Arithmetic(parts)
            self._subshells.add(start)
        self.at = start - 1
        return None

    def _quote_or_expansion(self, parts: list[Part]) -> None:
        source, char = self.source, self.source[self.at]
        if char == "'":
            end = source.find("'", self.at + 1)
            if end < 0:
                raise UnreadableError("a single quote is never closed")
            parts.append(Quoted(source[self.at + 1 : end]))
            self.at = end + 1
        elif char == '"' or source.startswith('$"', self.at):
            self.at += 1 if char == '"' else 2
            self.quoted(parts)
        elif char == "\\":
            if (following := source[self.at + 1 : self.at + 2]) != "\n":
                parts.append(Quoted(following))
            self.at += 2
        elif char == "`":
            parts.append(self._backticks(quoted=False, escapable="`$\\"))
        elif source.startswith("$'", self.at):
            self.at += 1
            parts.append(Quoted(unescape(self._escaped_text("'"))))
        else:
            parts.append(self._dollar(quoted=False))

    def _dollar(self, *, quoted: bool) -> Part:
        source = self.source
        self.at += 1
        if name := _NAME.match(source, self.at):
            self.at = name.end()
            return Variable(name[0], quoted)
        if source.startswith("((", self.at):
            self.at += 2
            return self.arithmetic() or Substitution(self.script(nested=True), quoted)
        if source.startswith("(", self.at):
            self.at += 1
            return Substitution(self.script(nested=True), quoted)
        if not source.startswith("{", self.at):
            return Quoted("$")
        braced = re.compile(_BRACED).match(source, self.at + 1)
        if not braced:
            raise UnreadableError("a ${...} has no name in it")
        self.at = braced.end()
        argument = self.until("}", quoted=quoted)
        if braced[1] == "#":
            return Arithmetic(argument)
        return Variable(braced[1] + braced[2], quoted, braced[4], argument, braced[3] or "")

    def _backticks(self, *, quoted: bool, escapable: str) -> Substitution:
        """The backslash before each `escapable` character is removed, and what remains is a script."""
        inner = re.sub(rf"\\([{re.escape(escapable)}])", r"\1", self._escaped_text("`"))
        return Substitution(type(self)(inner, self.depth + 1).script(nested=False), quoted)

    def _escaped_text(self, quote: str) -> str:
        """The raw text between the quote at the cursor and the next one that is not escaped."""
        found = re.compile(rf"(?s)((?:[^\\{quote}]|\\.)*+){quote}").match(self.source, self.at + 1)
        if not found:
            raise UnreadableError(f"a closing {quote} is missing")
        self.at = found.end()
        return found[1]
