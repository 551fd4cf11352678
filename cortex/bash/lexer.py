"""Split a script into keywords, operators and simple commands.

tree-sitter-bash misplaces words, redirections and here-documents in commands that agents write daily, such as
`rm -rf 2>/dev/null /`, `$a/$b/c` and `python <<EOF 2>&1 | tail`. So those are scanned here, and the grammar is given
an outline in which each simple command is one letter.
"""

import re

from cortex.bash.nodes import Array, Node, Part, Quoted, Redirect, Simple, Token, UnreadableError, Word
from cortex.bash.parser import build
from cortex.bash.words import WordScanner

_BLANKS = re.compile(r"(?:[ \t\r]+|\\\r?\n)*+(?:#[^\n]*)?")
_STRUCTURE = re.compile(
    r";;&?|;&|&&|\|[|&]?|[;\n)]|&(?!>)|\(\(?"
    r"|(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|time(?: -p)?(?= +[^- ])|coproc"
    r"|[{}!]|\[\[)(?![^\s;&|()<>])"
    r"|([\w:.-]++)[ \t]*+\([ \t]*\)"
)
_REDIRECT = re.compile(r"(\d*+|\{\w+\})(<<<|<<-?|&>>?|>>|>[|&]|<[&>]|[<>](?!\())")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\[[^\] ]{0,100}\])?(\+?)=")
_OPENERS = ("if", "while", "until", "for", "select", "case", "{", "(")
_CLOSERS = ("fi", "done", "esac", "}", ")")
_AFTER_STATEMENT = ("do", "done", "then", "elif", "else", "fi", "}")
_STATEMENT_ENDS = ("c", "for x", *_CLOSERS)


def parse(source: str, depth: int = 0) -> Node:
    return Scanner(source, depth).script(nested=False)


class Scanner(WordScanner):
    def __init__(self, source: str, depth: int) -> None:
        super().__init__(source, depth)
        self._awaiting_body: list[tuple[Redirect, str, bool]] = []

    def script(self, *, nested: bool) -> Node:
        if nested:
            self.descend()
        level = self.depth
        tokens: list[Token] = []
        while self._skip_blanks():
            last = tokens[-1].outline if tokens else ""
            found = _STRUCTURE.match(self.source, self.at)
            text = found[0] if found else ""
            if last in ("case x in", ";;") and text not in ("\n", "esac"):
                tokens.append(Token("x)", words=self._words_until(")")))
            elif not found:
                command = self._simple()
                if last in _CLOSERS and not command.words:
                    tokens[-1].redirects = command.redirects
                else:
                    tokens.append(Token("c", command))
            elif text == ")" and nested and self.depth == level:
                self.at += 1
                self.depth -= 1
                return build(tokens)
            else:
                self.at = found.end()
                if token := Token("f()", name=found[1]) if found[1] else self._structure(text, last, nested):
                    # Bash needs no separator in `for x do` and `done }`; the grammar does.
                    if text in _AFTER_STATEMENT and last in _STATEMENT_ENDS:
                        tokens.append(Token(";"))
                    tokens.append(token)
        if nested:
            raise UnreadableError("a closing ) is missing")
        return build(tokens)

    def _structure(self, text: str, last: str, nested: bool) -> Token | None:
        if text in _OPENERS:
            self.descend()
        elif text in _CLOSERS:
            self.depth -= 1
        match text:
            case "\n":
                self._read_bodies(nested)
                return Token(";") if last in _STATEMENT_ENDS else None
            case "!" | "time" | "time -p" | "coproc":
                return None
            case ";&" | ";;&":
                return Token(";;")
            case "((":
                if arithmetic := self.arithmetic():
                    return Token("c", Simple([], [":", [arithmetic]], []))
                self.descend()
                return Token("(")
            case "[[":
                return Token("c", Simple([], [":", *self._words_until("]]")], []))
            case "for" | "select":
                return self._loop_head()
            case "case":
                self._skip_blanks()
                return Token("case x in", words=[self.word(), *self._words_until("in")])
            case "function":
                named = re.compile(r"\s*([^\s(){]*)(?:\s*\(\s*\))?").match(self.source, self.at)
                assert named
                self.at = named.end()
                return Token("f()", name=named[1])
        return Token(text)

    def _loop_head(self) -> Token:
        head = re.compile(r"\s*(?:\(\(|(\w+)(\s+in\b)?)").match(self.source, self.at)
        if not head:
            raise UnreadableError("a loop has no variable")
        self.at = head.end()
        if not head[1]:
            if not (arithmetic := self.arithmetic()):
                raise UnreadableError("a closing )) is missing")
            return Token("for x", name="i", words=[[arithmetic]])
        words: list[Word] = []
        while head[2] and self._skip_blanks() and (word := self.word()):
            words.append(word)
        return Token("for x", name=head[1], words=words if head[2] else [Scanner('"$@"', 0).word()])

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
            if char in "<>&{0123456789" and (redirect := _REDIRECT.match(source, self.at)):
                self.at = redirect.end()
                command.redirects.append(self._redirect(redirect[2], redirect[1]))
            elif char in "\n;&|)":
                break
            elif char == "(":
                raise UnreadableError("a ( stands where bash does not allow one")
            elif not words and (assignment := _ASSIGNMENT.match(source, self.at)):
                self.at = assignment.end()
                name = assignment[1] + ("+" if assignment[2] or assignment[3] else "")
                command.assignments.append((name, [self._array()] if source.startswith("(", self.at) else self.word()))
            else:
                word = self.word()
                if isinstance(word, str) and word[-1] == "=" and source.startswith("(", self.at):
                    word = [word, self._array()]
                words.append(word)
            end = self.at
        command.text = source[start:end]
        return command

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
        delimiter = written.replace("'", "").replace('"', "").replace("\\", "")
        redirect = Redirect(operator, "", descriptor)
        self._awaiting_body.append((redirect, delimiter, delimiter == written))
        return redirect

    def _read_bodies(self, nested: bool) -> None:
        waiting, self._awaiting_body = self._awaiting_body, []
        for redirect, delimiter, expands in waiting:
            body = self._body(delimiter, "\t" if redirect.operator == "<<-" else "", nested)
            parts: list[Part] = [] if expands else [Quoted(body)]
            if expands:
                Scanner(body, self.depth + 1).quoted(parts, to_end=True)
            redirect.target = parts

    def _body(self, delimiter: str, indent: str, nested: bool) -> str:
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
        """Whether anything is left after them."""
        if blanks := _BLANKS.match(self.source, self.at):
            self.at = blanks.end()
        return self.at < len(self.source)
