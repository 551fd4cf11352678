"""Build the syntax tree from the lexer's tokens, by recursive descent over this grammar:

    list      = { pipeline ( "&&" | "||" | ";" | "&" | newline ) }
    pipeline  = command { ( "|" | "|&" ) command }
    command   = { prefix } ( simple | function compound | compound )
    compound  = test | "(" list ")" | "{" list "}"
              | "if" list "then" list { "elif" list "then" list } [ "else" list ] "fi"
              | ( "while" list | "until" list | for [ ";" ] ) "do" list "done"
              | case { pattern list ";;" } "esac"

The last separator of a list, and the last `;;` of a `case`, are optional. The lexer has already limited the depth.
"""

from cortex.bash.nodes import Block, Function, Node, Pipeline, Simple, Token, UnreadableError

_END = Token("end")
_LIST_ENDS = frozenset(("end", ")", "}", "then", "elif", "else", "fi", "do", "done", ";;", "esac"))
_INVALID = "it is not valid bash"


def build(tokens: list[Token]) -> Node:
    """The tree of a whole script, or of the inside of a substitution. Raises UnreadableError."""
    if len(tokens) == 1 and tokens[0].command:
        return tokens[0].command
    return _Parser(tokens).script()


class _Parser:
    """Each method consumes the rule of the grammar that it is named after."""

    def __init__(self, tokens: list[Token]) -> None:
        self._remaining = iter(tokens)
        self._next = next(self._remaining, _END)

    def script(self) -> Node:
        body = self._list(may_be_empty=True)
        self._expect("end")
        return _joined(body)

    def _list(self, *, may_be_empty: bool = False) -> list[Node]:
        """The statements of a list. A chain of simple commands and their pipelines counts as one statement."""
        chains: list[list[Node]] = []
        is_chain_open = False
        self._skip_newlines()
        while self._next.kind not in _LIST_ENDS:
            pipeline, is_simple = self._pipeline()
            if is_chain_open and is_simple:
                chains[-1].append(pipeline)
            else:
                chains.append([pipeline])
            separator = self._accept("&&", "||", ";", "&", "\n")
            if not separator:
                break
            self._skip_newlines()
            if separator.kind in ("&&", "||") and self._next.kind in _LIST_ENDS:
                raise UnreadableError(_INVALID)
            is_chain_open = is_simple and separator.kind != "&"
        if not chains and not may_be_empty:
            raise UnreadableError(_INVALID)
        return [_joined(chain) for chain in chains]

    def _pipeline(self) -> tuple[Node, bool]:
        """The pipeline, and whether all of its stages are simple commands."""
        stages = [self._command()]
        while self._accept("|", "|&"):
            self._skip_newlines()
            if self._next.name == "!":  # only a whole pipeline can be negated
                raise UnreadableError(_INVALID)
            stages.append(self._command())
        if len(stages) == 1:
            return stages[0], isinstance(stages[0], Simple)
        return Pipeline(stages), all(isinstance(stage, Simple) for stage in stages)

    def _command(self) -> Node:
        token = self._advance()
        while token.kind == "prefix":
            if self._next.kind in (";", "\n", "end"):  # bash allows `!` by itself
                return Block([])
            token = self._advance()
        if token.command:
            return token.command
        if token.kind == "function":
            self._skip_newlines()
            return Function(token.name, Block([self._compound(self._advance())]))
        return self._compound(token)

    def _compound(self, opener: Token) -> Node:
        match opener.kind:
            case "test" if opener.command:
                return opener.command
            case "(":
                body, closer = self._list(), ")"
            case "{":
                body, closer = self._list(), "}"
            case "if":
                body, closer = self._if_branches(), "fi"
            case "while" | "until":
                body, closer = self._list() + self._list_after("do"), "done"
            case "for":
                self._accept(";")
                self._skip_newlines()
                body, closer = self._list_after("do"), "done"
            case "case":
                body, closer = self._case_branches(), "esac"
            case _:
                raise UnreadableError(_INVALID)
        return Block(
            body,
            self._expect(closer).redirects,
            is_subshell=opener.kind == "(",
            variable=opener.name,
            values=opener.words,
            is_conditional=opener.kind in ("if", "case"),
            is_loop=closer == "done",
        )

    def _if_branches(self) -> list[Node]:
        body = self._list() + self._list_after("then")
        while self._accept("elif"):
            body += self._list() + self._list_after("then")
        if self._accept("else"):
            body += self._list()
        return body

    def _case_branches(self) -> list[Node]:
        body: list[Node] = []
        self._skip_newlines()
        while pattern := self._accept("pattern"):
            body.append(Simple([], [":", *pattern.words], []))  # a pattern may hold a substitution
            body += self._list(may_be_empty=True)
            if not self._accept(";;"):
                break
            self._skip_newlines()
        return body

    def _list_after(self, keyword: str) -> list[Node]:
        self._expect(keyword)
        return self._list()

    def _skip_newlines(self) -> None:
        while self._next.kind == "\n":
            self._advance()

    def _advance(self) -> Token:
        token, self._next = self._next, next(self._remaining, _END)
        return token

    def _accept(self, *kinds: str) -> Token | None:
        return self._advance() if self._next.kind in kinds else None

    def _expect(self, kind: str) -> Token:
        if self._next.kind != kind:
            raise UnreadableError(_INVALID)
        return self._advance()


def _joined(statements: list[Node]) -> Node:
    return statements[0] if len(statements) == 1 else Block(statements)
