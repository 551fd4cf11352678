"""The syntax tree. It keeps only what changes where, and with what input, a command runs."""

from msgspec import Struct

MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class UnreadableError(Exception):
    """The message finishes the sentence "The command cannot be judged, because ..."."""


class Quoted(Struct):
    text: str


class Variable(Struct):
    name: str
    quoted: bool
    operator: str = ""
    argument: "list[Part]" = []
    index: str = ""


class Substitution(Struct):
    body: "Node"
    quoted: bool
    is_file: bool = False  # `<(...)` or `>(...)`


class Arithmetic(Struct):
    parts: "list[Part]"


class Array(Struct):
    items: "list[Word]"


Part = str | Quoted | Variable | Substitution | Arithmetic | Array
Word = str | list[Part]  # a bare string needs no expansion


class Redirect(Struct):
    operator: str
    target: Word  # for a here-document, its body
    descriptor: str = ""


class Simple(Struct):
    assignments: list[tuple[str, Word]]
    words: list[Word]
    redirects: list[Redirect]
    text: str = ""


class Pipeline(Struct):
    stages: "list[Node]"


class Block(Struct):
    """A list, group, subshell, conditional or loop. Every branch is taken to run, in order."""

    body: "list[Node]"
    redirects: list[Redirect] = []
    is_subshell: bool = False
    variable: str = ""  # of a `for` loop
    values: list[Word] = []
    is_conditional: bool = False


class Function(Struct):
    name: str
    body: "Node"


Node = Simple | Pipeline | Block | Function


class Token(Struct):
    """A keyword, an operator or a whole simple command."""

    outline: str  # what the grammar sees in its place
    command: Node | None = None
    name: str = ""
    words: list[Word] = []
    redirects: list[Redirect] = []
