"""Split a script into keywords, operators and simple commands, and hand those tokens to the parser.

What a character means in bash depends on where it stands, so the lexer does more than most. It recognizes keywords
only at the start of a command, reads a simple command with its words and redirections as one token, and fills in the
bodies of here-documents when it reaches the end of their line.
"""

import re
from functools import cache

from msgspec import Struct

from cortex.bash.nodes import Array, Node, Part, Quoted, Redirect, Simple, Token, UnreadableError, Word
from cortex.bash.parser import build
from cortex.bash.words import WordScanner

_BLANKS = re.compile(r"(?:[ \t\r]+|\\\r?\n)*+(?:#[^\n]*)?")
# An operator, a keyword, or the head of a function, whose name is the only group.
_STRUCTURE = (
    r";;&?|;&|&&|\|[|&]?|[;\n)]|&(?!>)|\(\(?"
    r"|(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|time(?: -p)?(?= +[^- ])|coproc"
    r"|[{}!]|\[\[)(?![^\s;&|()<>])"
    r"|([\w:.-]++)[ \t]*+\([ \t]*\)"
)
_STRUCTURE_CHARACTERS = frozenset(";&|\n(){}![")
_KEYWORD_STARTS = (
    "if",
    "then",
    "el",
    "fi",
    "while",
    "until",
    "for",
    "select",
    "do",
    "case",
    "esac",
    "fu",
    "time",
    "cop",
)
_REDIRECT = r"(\d*+|\{\w+\})(<<<|<<-?|&>>?|>>|>[|&]|<[&>]|[<>](?!\())"
_ASSIGNMENT = r"([A-Za-z_]\w*+)(\[[^\] ]{0,100}\])?(\+?)="
_OPENERS = ("if", "while", "until", "for", "select", "case", "{", "(")
_CLOSERS = ("fi", "done", "esac", "}", ")")
_DELIMITER_QUOTES = r"""'([^']*)'|"([^"]*)"|\\(.)"""
_compiled = cache(re.compile)  # on first use: the three patterns above would cost each hook most of a millisecond


def _is_one_command(source: str) -> bool:
    """Whether `_STRUCTURE` is sure to match nowhere in a short source, as in most commands that agents send."""
    is_short_and_flat = len(source) < 200 and _STRUCTURE_CHARACTERS.isdisjoint(source)
    return is_short_and_flat and not source.lstrip().startswith(_KEYWORD_STARTS)


def parse(source: str, depth: int = 0) -> Node:
    """The syntax tree of a script that is already nested `depth` levels deep. Raises UnreadableError."""
    return Scanner(source, depth).script(nested=False)


def tokenize(source: str) -> list[Token]:
    """The tokens of a script that may be broken or cut short. It never raises, and does not check the grammar.

    If a command cannot be scanned, the rest of its line is split at spaces, and becomes the last token.
    """
    tokens: list[Token] = []
    try:
        Scanner(source, 0, expands_heredocs=False).scan_tokens(tokens, nested=False)
    except (UnreadableError, RecursionError):
        line = source[tokens[-1].end if tokens else 0 :].partition("\n")[0]
        tokens.append(Token("command", Simple([], [*line.split()], [], line.strip()), end=len(source)))
    return tokens


class HereDocument(Struct):
    """A `<<` whose body has not been reached yet."""

    redirect: Redirect
    delimiter: str  # without its quotes
    expands: bool
    start: int  # the offsets of the delimiter, as it was written
    end: int


class Scanner(WordScanner):
    """Scans whole scripts. With `expands_heredocs` off, the bodies of all here-documents are taken as plain text."""

    def __init__(self, source: str, depth: int, *, expands_heredocs: bool = True) -> None:
        super().__init__(source, depth)
        self._expands_heredocs = expands_heredocs
        self._heredocs: list[HereDocument] = []

    def script(self, *, nested: bool) -> Node:
        tokens: list[Token] = []
        self.scan_tokens(tokens, nested=nested)
        return build(tokens)

    def scan_tokens(self, tokens: list[Token], *, nested: bool) -> None:
        """Append the tokens from here to the end, or to the closing parenthesis if nested."""
        if nested:
            self.descend()
        level = self.depth
        expects_pattern = False
        structure = None if _is_one_command(self.source) else _compiled(_STRUCTURE)
        while self._skip_blanks():
            found = structure and structure.match(self.source, self.at)
            text = found[0] if found else ""
            if expects_pattern and text not in ("\n", "esac"):
                token = Token("pattern", words=self._words_until(")"))
            elif not found:
                command = self._simple()
                if tokens and not command.words and not command.assignments and _redirect_compound(tokens[-1], command):
                    tokens[-1].end = self.at
                    continue
                token = Token("command", command)
            elif text == ")" and nested and self.depth == level:
                self.at += 1
                self.depth -= 1
                return
            else:
                self.at = found.end()
                token = Token("function", name=found[1]) if found[1] else self._keyword_or_operator(text, nested)
            token.end = self.at
            tokens.append(token)
            if text != "\n":
                expects_pattern = token.kind in ("case", ";;")
        if nested:
            raise UnreadableError("a closing ) is missing")

    def _keyword_or_operator(self, text: str, nested: bool) -> Token:
        """The token that starts with `text`, which has just been consumed."""
        if text in _OPENERS:
            self.descend()
        elif text in _CLOSERS:
            self.depth -= 1
        match text:
            case "\n":
                heredocs, self._heredocs = self._heredocs, []
                for heredoc in heredocs:
                    self._read_heredoc(heredoc, nested)
            case "!" | "time" | "time -p" | "coproc":
                return Token("prefix", name=text)
            case ";&" | ";;&":
                return Token(";;")
            case "((":
                if arithmetic := self.arithmetic():
                    return Token("test", Simple([], [":", [arithmetic]], []))
                self.descend()
                return Token("(")
            case "[[":
                return Token("test", Simple([], [":", *self._words_until("]]")], []))
            case "for" | "select":
                return self._loop_head()
            case "case":
                self._skip_blanks()
                return Token("case", words=[self.word(), *self._words_until("in")])
            case "function":
                named = re.compile(r"\s*([^\s(){]*)(?:\s*\(\s*\))?").match(self.source, self.at)
                assert named
                self.at = named.end()
                return Token("function", name=named[1])
        return Token(text)

    def _loop_head(self) -> Token:
        """What follows `for`: `name in words`, a name alone, which loops over `"$@"`, or `((...))`."""
        head = re.compile(r"\s*(?:\(\(|(\w+)(\s+in\b)?)").match(self.source, self.at)
        if not head:
            raise UnreadableError("a loop has no variable")
        self.at = head.end()
        if not head[1]:
            if not (arithmetic := self.arithmetic()):
                raise UnreadableError("a closing )) is missing")
            return Token("for", name="i", words=[[arithmetic]])
        words: list[Word] = []
        while head[2] and self._skip_blanks() and (word := self.word()):
            words.append(word)
        return Token("for", name=head[1], words=words if head[2] else [Scanner('"$@"', 0).word()])

    def _words_until(self, end: str) -> list[Word]:
        """The words of a test, an array or a `case` pattern, between which operators mean nothing."""
        words: list[Word] = []
        while self._skip_blanks():
            if self.source.startswith(end, self.at):
                self.at += len(end)
                return words
            start = self.at
            words.append(self.word())
            self.at += self.at == start
        raise UnreadableError(f"a closing {end} is missing")

    def _simple(self) -> Simple:
        source, start = self.source, self.at
        command = Simple([], [], [])
        words = command.words
        end = start
        while self._skip_blanks():
            char = source[self.at]
            if char in "<>&{0123456789" and (redirect := _compiled(_REDIRECT).match(source, self.at)):
                self.at = redirect.end()
                command.redirects.append(self._redirect(redirect[2], redirect[1]))
            elif char in "\n;&|)":
                break
            elif char == "(":
                raise UnreadableError("a ( stands where bash does not allow one")
            elif not words and (assignment := _compiled(_ASSIGNMENT).match(source, self.at)):
                command.assignments.append(self._assignment(assignment))
            else:
                word = self.word()
                if isinstance(word, str) and word[-1] == "=" and source.startswith("(", self.at):
                    word = [word, self._array()]
                words.append(word)
            end = self.at
        command.text = source[start:end]
        return command

    def _assignment(self, found: re.Match[str]) -> tuple[str, Word]:
        self.at = found.end()
        name = found[1] + ("+" if found[2] or found[3] else "")
        return name, [self._array()] if self.source.startswith("(", self.at) else self.word()

    def _array(self) -> Array:
        self.at += 1
        return Array(self._words_until(")"))

    def _redirect(self, operator: str, descriptor: str) -> Redirect:
        self._skip_blanks()
        start = self.at
        target = self.word()
        if self.at == start:
            raise UnreadableError(f"nothing follows {operator}")
        if operator not in ("<<", "<<-"):
            return Redirect(operator, target, descriptor)
        written = self.source[start : self.at]
        delimiter = re.sub(_DELIMITER_QUOTES, lambda found: found[found.lastindex or 0], written.replace("\\\n", ""))
        redirect = Redirect(operator, "", descriptor)
        self._heredocs.append(HereDocument(redirect, delimiter, delimiter == written, start, self.at))
        return redirect

    def _read_heredoc(self, heredoc: HereDocument, nested: bool) -> None:
        """Consume the body, and make it the target of its redirection."""
        body = self._heredoc_body(heredoc.delimiter, "\t" if heredoc.redirect.operator == "<<-" else "", nested)
        parts: list[Part] = []
        if heredoc.expands and self._expands_heredocs:
            Scanner(body, self.depth + 1).quoted(parts, to_end=True)
        else:
            parts.append(Quoted(body))
        heredoc.redirect.target = parts

    def _heredoc_body(self, delimiter: str, indent: str, nested: bool) -> str:
        """The lines up to the delimiter. As in bash, the end of the source or a `DELIMITER)` ends them too."""
        source = self.source
        lines = []
        while self.at < len(source):
            end = source.find("\n", self.at) + 1 or len(source)
            line = source[self.at : end].lstrip(indent)
            if nested and line.startswith(delimiter + ")"):
                self.at = end - len(line) + len(delimiter)
                break
            self.at = end
            if line.rstrip("\r\n") == delimiter:
                break
            lines.append(line)
        return "".join(lines)

    def _skip_blanks(self) -> bool:
        """Skip spaces, line continuations and a comment. Return whether any source is left."""
        if blanks := _BLANKS.match(self.source, self.at):
            self.at = blanks.end()
        return self.at < len(self.source)


def _redirect_compound(last: Token, command: Simple) -> bool:
    """If `last` ends a compound command, give it the redirections of `command`, as in `done < file`."""
    if last.kind in _CLOSERS:
        last.redirects = command.redirects
    elif last.kind == "test" and last.command:
        last.command.redirects = command.redirects
    else:
        return False
    return True
