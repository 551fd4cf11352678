"""The tokens and the syntax tree of a script.

The tree keeps only what decides which commands can run, in which directory, and with what input. It does not tell
`&&` from `||` or `;`, since the analysis assumes that every command runs.
"""

from msgspec import Struct

MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class UnreadableError(Exception):
    """A script cannot be parsed or analyzed. The message completes "The command cannot be judged, because ..."."""


class Quoted(Struct):
    """Literal text that was quoted or escaped, so that no expansion applies to it."""

    text: str


class Variable(Struct):
    """`$name`, or `${name[index]<operator><argument>}` with an operator such as `:-` or `%`."""

    name: str
    quoted: bool
    operator: str = ""
    argument: "list[Part]" = []
    index: str = ""


class Substitution(Struct):
    """A command inside a word: `$(...)`, backticks, or a process substitution."""

    body: "Node"
    quoted: bool
    is_file: bool = False  # `<(...)` and `>(...)` stand for a file's name, not for the output


class Arithmetic(Struct):
    """`$((...))` or `${#name}`. The value is some number, but the parts may hold commands."""

    parts: "list[Part]"


class Array(Struct):
    """The `(a b c)` of an array assignment."""

    items: "list[Word]"


Part = str | Quoted | Variable | Substitution | Arithmetic | Array  # a `str` is unquoted text
Word = str | list[Part]  # a plain string needs no expansion


class Redirect(Struct):
    """A redirection. In `2>log` the descriptor is `2`, the operator `>` and the target `log`."""

    operator: str
    target: Word  # for a here-document, its body
    descriptor: str = ""


class Simple(Struct):
    """A simple command. `[[ ... ]]`, `(( ... ))` and `case` patterns are represented as arguments of `:`."""

    assignments: list[tuple[str, Word]]  # a name ends in `+` if the value is appended, or is an item of an array
    words: list[Word]
    redirects: list[Redirect]
    text: str = ""  # the command's source


class Pipeline(Struct):
    """Two or more commands joined by `|` or `|&`."""

    stages: "list[Node]"


class Block(Struct):
    """A list, group, subshell, conditional or loop. The body holds the conditions and all branches, in order."""

    body: "list[Node]"
    redirects: list[Redirect] = []
    is_subshell: bool = False
    variable: str = ""  # of a `for` loop
    values: list[Word] = []  # what a `for` loop iterates over, or the subject of a `case`
    is_conditional: bool = False  # `if` or `case`
    is_loop: bool = False


class Function(Struct):
    """The definition of a function."""

    name: str
    body: "Node"


Node = Simple | Pipeline | Block | Function


class Token(Struct):
    """A keyword, an operator, a newline or a whole simple command.

    The `kind` of most tokens is their text. The exceptions, and the kinds that carry data, are:

        command     a simple command, in `command`
        test        `[[ ... ]]` or `(( ... ))`, in `command`
        for         the head of a `for` or `select` loop, with the variable in `name` and the values in `words`
        case        `case WORD in`, with the subject in `words`
        pattern     the patterns of one branch of a `case`, in `words`
        function    `name()` or `function name`, with `name`
        prefix      `!`, `time` or `coproc`, in `name`; none of them changes what runs
        ;;          also `;&` and `;;&`
    """

    kind: str
    command: Simple | None = None
    name: str = ""
    words: list[Word] = []
    redirects: list[Redirect] = []  # those after a token that closes a compound command
    end: int = 0  # the offset just past the token; for a newline, past the here-documents that follow it
