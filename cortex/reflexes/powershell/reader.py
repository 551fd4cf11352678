"""Read PowerShell and walk it in one pass. As in the shell analysis, every branch and every script block is taken.

Each method consumes one construct and returns its value. It accepts more than PowerShell does, since a script that
PowerShell rejects does not run at all.
"""

import re

from cortex.bash.nodes import UnreadableError
from cortex.reflexes.powershell import commands, members
from cortex.reflexes.powershell.values import Argument, array, as_text, derived, items, joined, paths
from cortex.reflexes.shell.model import CMDLET, NAME, UNKNOWN, Call, Scope, Walker

# PowerShell takes typographic dashes and quotes for the plain ones.
_PLAIN = str.maketrans("\u2013\u2014\u2015\u2018\u2019\u201a\u201b\u201c\u201d\u201e\r", "---''''\"\"\"\n")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "", "a": "", "b": "", "e": "", "f": "", "v": ""}
_CONSTANTS = {"null": "", "true": "True", "false": "False", "pid": NAME, "lastexitcode": NAME}
_WINDOWS_VARIABLES = {"USERPROFILE": "HOME", "TEMP": "TMPDIR", "TMP": "TMPDIR"}

_GAP = r"[^\S\n]+|`\n|<#.*?#>|#[^\n]*"
_SPACE = re.compile(rf"(?:{_GAP})*+", re.S)
_LINES = re.compile(rf"(?:{_GAP}|\n)*+", re.S)
_SEPARATORS = re.compile(rf"(?:{_GAP}|[\n;])*+", re.S)
_KEYWORD = re.compile(
    r"(?i)(if|elseif|else|while|for|foreach|switch|try|catch|finally|do|until|trap|begin|process|end|param|function"
    r"|filter|class|enum|return|throw|exit|break|continue)(?![\w\-./\\])"
)
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|((?:\w+:(?=\w))?\w+|[?$^]))")
_TYPE = re.compile(r"\[([A-Za-z_](?:[^\[\]\n]|\[[^\[\]\n]*\])*)\]")
_ASSIGNMENT = re.compile(rf"(?:\[[\w.\[\]]+\] *)*{_VARIABLE.pattern}[^\S\n]*(\+?)=")
_NUMBER = re.compile(r"(?i)(?:0x[\da-f]+|\d+(?:\.\d+)?)(?:[kmgtp]b|[dl])?(?![\w\\]|\.[a-z])")
_OPERATOR = re.compile(r"-[A-Za-z]+|\+\+|--|(?:\?\?|[-+*/%])?=|\?\?|\.\.|[-+*/%,!?:]")
_REDIRECTION = re.compile(r"[1-6*]?>>?(&[12])?")
_MEMBER = re.compile(r"(?:\??\.|::)(\w+|(?=[$'\"(]))")
_BARE = re.compile(r"[^\s;|&(){},'\"`$]+")
_HERE_STRING = re.compile(r"@(['\"])[^\S\n]*\n")
_KEY = re.compile(r"""([\w.-]+|'[^']*'|"[^"]*")\s*=""")
_ENDS = ("", "\n", ";", "|", "&", ")", "}")


class Reader:
    def __init__(
        self, walker: Walker, source: str, scope: Scope, parent: Call | None, names: commands.Names | None = None
    ) -> None:
        walker.spend(len(source) + 100)
        self._walker, self._scope, self._parent = walker, scope, parent
        self._source, self._at = source.replace("\r\n", "\n").translate(_PLAIN), 0
        self._names = names or commands.Names({}, {})

    def run(self) -> str:
        """Raises UnreadableError or RecursionError."""
        return self._statements("")

    def _peek(self) -> str:
        return self._source[self._at : self._at + 1]

    def _take(self, *texts: str) -> bool:
        text = next((text for text in texts if self._source.startswith(text, self._at)), "")
        self._at += len(text)
        return bool(text)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._at):
            self._at = found.end()
        return found

    def _next(self, gap: re.Pattern[str] = _SPACE) -> str:
        self._match(gap)
        return self._peek()

    def _call(self, start: int) -> Call:
        """Stands for a redirection or a method, in the source from `start` to here."""
        text = self._source[start : min(self._at, start + 1000)].strip()
        return Call(CMDLET, [], self._scope, UNKNOWN, text, self._parent)

    def _statements(self, closer: str, *, is_table: bool = False) -> str:
        """A hash table's value is the parameters that it would stand for after `@`."""
        values = []
        while (character := self._next(_SEPARATORS)) != closer:
            if character in ("", ")", "}"):
                problem = f"an unexpected `{character}`" if character else f"no closing `{closer}`"
                raise UnreadableError(f"PowerShell would find {problem}")
            start, key = self._at, self._match(_KEY) if is_table else None
            value = self._statement()
            values.append(joined("-" + key[1].strip("'\""), value, ":") if key else value)
            if self._at == start:
                raise UnreadableError(f"PowerShell would find an unexpected `{character}`")
        self._at += len(closer)
        return array(values)

    def _statement(self) -> str:
        self._next(_LINES)
        if keyword := self._match(_KEYWORD):
            return self._compound(keyword[1].lower())
        if target := self._match(_ASSIGNMENT):
            name, value = target[1] or target[2] or "", self._statement()
            if target[3]:
                old = self._variable(name)
                value = array((old, value, joined(old, value) if items(old)[1:] == [] else ""))
            self._assign(name, value)
            return ""
        return self._pipelines()

    def _compound(self, keyword: str) -> str:
        if keyword in ("return", "throw", "exit", "break", "continue"):
            return "" if self._next() in _ENDS else self._pipelines()
        start, name, output = self._at, "", ""
        while (character := self._next(_LINES)) not in ("{", *_ENDS):
            if self._take("("):
                self._head(keyword)
                if keyword in ("param", "until") or (keyword == "while" and self._next(_LINES) != "{"):
                    return ""
            elif not (self._match(_TYPE) or self._take(",")):
                word = self._word()
                name, start = name or word, start if name else self._at
        if character == "{":
            self._at += 1
            if is_function := keyword in ("function", "filter"):
                self._scope.assigned["args"] = NAME
            output = self._statements("}")
            if is_function:
                self._names.functions[name.lower().rpartition(":")[2]] = self._source[start : self._at]
                return ""
        return output

    def _head(self, keyword: str) -> None:
        """What stands in parentheses after a keyword."""
        start = self._at
        self._next(_LINES)
        if keyword == "foreach" and (variable := self._match(_VARIABLE)):
            self._next(_LINES)
            self._at += len("in")
            self._assign(variable[1] or variable[2] or "", self._statements(")") or NAME)
            return
        self._statements(")")
        if keyword in ("param", "function", "begin"):  # a call of a function is walked as `begin`
            given = items(self._variable("args"))
            for at, name in enumerate(re.findall(r"(?:^|[,\]])\s*\$(\w+)", self._source[start : self._at])):
                if given[at:] or not self._scope.assigned.get(name.lower()):
                    self._assign(name, given[at] if given[at:] else NAME)

    def _pipelines(self) -> str:
        outputs, value = [], self._element("")
        while True:
            self._next()
            end = self._at
            if self._take("&&", "||"):
                outputs.append(value)
                self._next(_LINES)
                value = self._element("")
            elif self._take("&"):
                break
            elif self._next(_LINES) == "|" and not self._take("||") and self._take("|"):
                self._next(_LINES)
                outer, self._scope.assigned["_"] = self._scope.get("_"), value
                value = self._element(value)
                self._scope.assigned["_"] = outer
            else:
                self._at = end
                break
        return array((*outputs, value))

    def _element(self, piped: str) -> str:
        """One stage of a pipeline: a command or an expression, with its redirections."""
        start, character = self._at, self._peek()
        is_invoked = self._take("&", ". ", ".\t")
        if not is_invoked and (character in "$('\"@[{,!-+" or _NUMBER.match(self._source, self._at)):
            value, words = self._expression(), None
        else:
            value, words = "", list[Argument]()
        targets = []
        while self._next() not in _ENDS:
            if redirection := self._match(_REDIRECTION):
                if not redirection[1]:
                    self._next()
                    targets.append((redirection[0], self._word()))
            elif words is None:
                break
            else:
                words += self._arguments()
        call = self._call(start)
        if words and words[0].is_block:
            value = words[0].value
        elif words:
            value = commands.run(self._walker, words, piped, call, self._names)
        for operator, target in targets:
            for path in paths(target, call):
                self._walker.touch("write", path, call)
                self._walker.store(path, self._scope, as_text(value), append=">>" in operator)
        return "" if any(operator[0] in ">1*" for operator, _ in targets) else value

    def _arguments(self) -> list[Argument]:
        """One argument, or the many that `@name` or `--%` stands for."""
        if self._take("{"):
            return [Argument(self._statements("}"), is_block=True)]
        if self._take("--% "):
            rest = self._match(re.compile(r"[^\n|]*"))
            return [Argument(word.strip('"')) for word in (rest[0] if rest else "").split()]
        if splat := self._match(re.compile(r"@(\w+)(?![^\s;|)}])")):
            return [Argument(item, item.startswith("-")) for item in items(self._variable(splat[1]))]
        is_parameter, values = self._peek() == "-", [self._word()]
        while self._next() == ",":
            self._at += 1
            self._next(_LINES)
            values.append(self._word())
        return [Argument(array(values), is_parameter)]

    def _word(self) -> str:
        """An argument in which bare text, quotes and variables may follow each other."""
        start, value = self._at, ""
        if self._source.startswith(("(", "@(", "@{"), start) or _HERE_STRING.match(self._source, start):
            return self._operand()
        if self._peek() == "$":
            value = self._members(self._expansion(), start)
        while True:
            if self._at > start and self._peek() == "(" and self._source[self._at - 1] == ":":
                piece = self._operand()
            elif bare := self._match(_BARE):
                piece = bare[0]
            elif self._peek() in ("'", '"'):
                piece = self._string()
            elif self._peek() == "$":
                piece = self._expansion()
            elif self._peek() == "`" and not self._source.startswith("`\n", self._at):
                piece, self._at = self._source[self._at + 1 : self._at + 2], self._at + 2
            else:
                break
            value = self._joined(value, piece)
        if self._source.startswith(("~/", "~\\"), start) or value == self._source[start : self._at] == "~":
            return self._scope.get("HOME") + value[1:]
        return value

    def _expression(self) -> str:
        """Only `+` and `,` are worked out. Operands with no operator between them are read, too."""
        done: list[str] = []
        value, operator = None, ""
        while self._next(_LINES if operator else _SPACE) not in (*_ENDS, "]"):
            if _REDIRECTION.match(self._source, self._at):
                break
            if found := self._match(_OPERATOR):
                operator = "" if found[0] in ("++", "--") else found[0]
                if operator.endswith("="):
                    self._statement()
                    return ""
                continue
            operand = self._operand()
            if value is None or operator == ",":
                done, value = [*done[-1000:], value or ""], operand
            else:
                value = self._joined(value, operand) if operator == "+" else derived(value, operand)
            operator = ""
        return array((*done, value or ""))

    def _operand(self) -> str:
        start = self._at
        if kind := self._match(_TYPE):
            if self._source.startswith("::", self._at):
                return self._members(f"[{kind[1].lower().removeprefix('system.')}]", start)
            is_cast = self._next() in ("$", "(", "'", '"', "[", "@")
            return self._operand() if is_cast else UNKNOWN
        if self._take("(", "@("):
            value = self._statements(")")
        elif self._take("@{"):
            value = self._statements("}", is_table=True)
        elif self._take("{"):
            value = derived(self._statements("}"))
        elif self._peek() == "$":
            value = self._expansion()
        elif self._peek() in ("'", '"') or _HERE_STRING.match(self._source, start):
            value = self._string()
        elif found := self._match(_NUMBER) or self._match(re.compile(r"\w+")):
            value = found[0]
        else:
            raise UnreadableError(f"PowerShell would find an unexpected `{self._peek()}`")
        return self._members(value, start)

    def _members(self, value: str, start: int) -> str:
        """The properties, methods and indexes that follow a value."""
        while True:
            if self._take("["):
                self._expression()
                self._take("]")
            elif member := self._match(_MEMBER):
                name = member[1] or self._operand()
                if self._peek() in ("(", "{"):
                    closer, self._at = ")" if self._peek() == "(" else "}", self._at + 1
                    outer, self._scope.assigned["_"] = self._scope.get("_"), value
                    given = self._statements(closer)
                    self._scope.assigned["_"] = outer
                    value = members.method(self._walker, value, name.lower(), given, self._call(start))
                else:
                    value = members.attribute(value, name.lower())
            else:
                return value

    def _string(self) -> str:
        here = self._match(_HERE_STRING)
        quote = here[1] if here else self._peek()
        self._at -= 1 if here else -1  # an empty here-string ends with the line break that began it
        closer, value = f"\n{quote}@" if here else quote, ""
        plain = re.compile(r"[^\n']+" if quote == "'" else r'[^\n"`$]+')
        while True:
            if not here and self._take(quote * 2):
                piece = quote
            elif self._take(closer):
                return value.removeprefix("\n") if here else value
            elif not (piece := self._peek()):
                raise UnreadableError(f"PowerShell would find no closing `{closer.strip()}`")
            elif found := self._match(plain):
                piece = found[0]
            elif quote == '"' and piece == "$":
                piece = self._expansion()
            elif quote == '"' and piece == "`":
                piece, self._at = self._source[self._at + 1 : self._at + 2], self._at + 2
                piece = _ESCAPES.get(piece, piece)
            else:
                self._at += 1
            value = self._joined(value, piece)

    def _expansion(self) -> str:
        if self._take("$("):
            return self._statements(")")
        if found := self._match(_VARIABLE):
            return self._variable(found[1] or found[2] or "")
        self._at += 1
        return "$"

    def _joined(self, left: str, right: str) -> str:
        value = joined(left, right)
        self._walker.spend(len(value) // 256 + len(value) - len(left))
        return value

    def _variable(self, name: str) -> str:
        drive, _, key = name.lower().rpartition(":")
        if drive == "env" or key in ("home", "pwd"):
            value = self._scope.get(_WINDOWS_VARIABLES.get(key.upper(), key.upper()))
        elif key == "profile":
            value = self._scope.get("HOME") + "/.config/powershell/profile.ps1"
        else:
            value = _CONSTANTS[key] if key in _CONSTANTS else self._scope.get("_" if key == "psitem" else key)
        self._walker.spend(len(value))
        return value

    def _assign(self, name: str, value: str) -> None:
        drive, _, key = name.lower().rpartition(":")
        self._walker.assign(key.upper() if drive == "env" else key, value, self._scope)
