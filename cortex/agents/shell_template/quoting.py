"""Work out how each slot of a command is quoted, and refuse the slots that no quoting would keep as text.

A slot is the place of one `{{value}}`. The shell parser's source map says which constructs enclose it.
"""

from typing import Literal, NamedTuple

from cortex.bash.nodes import UnreadableError
from cortex.bash.source_map import LiteralHereDocument, SourceMap, Span, SpanKind, is_escaped, map_source
from cortex.types import CortexError

SLOT = "\0"  # stands for a value in the source, since no command can hold a NUL

Quoting = Literal["bare", "single", "double", "ansi", "heredoc", "comment"]

AS_ARITHMETIC = "bash would evaluate it as arithmetic, which can run commands; use `expr`, or `[ ... ]` to compare"
_UNQUOTABLE = "it cannot be quoted after a backslash, or in a delimiter"
# Why a slot is refused inside each kind of span. Where several apply, the first is reported.
_REFUSALS: dict[SpanKind, str] = {
    "arithmetic": AS_ARITHMETIC,
    "backticks": "it cannot be quoted inside backticks; use $(...)",
    "parameter": "it cannot be quoted inside ${...}; assign it to a variable first",
    "descriptor": "bash expands the word after >& twice; use > and 2>&1",
    "delimiter": _UNQUOTABLE,
}


class UnsafeCommand(CortexError):
    """A value would not stay text. `slot` is its index, or None if the command as a whole is at fault."""

    def __init__(self, slot: int | None, why: str) -> None:
        super().__init__(why)
        self.slot = slot


class Slot(NamedTuple):
    """The context of one value."""

    quoting: Quoting  # the innermost
    in_heredoc: bool  # at any depth, as in a `$(...)` inside a here-document


class Layout(NamedTuple):
    """A command that is ready to take values."""

    pieces: list[str]  # the text around the slots, so there is one more piece than there are slots
    slots: list[Slot]
    arithmetic: list[str]  # the expressions that bash evaluates, whose variables must not hold a value


def lay_out(source: str) -> Layout:
    """Split a command at each `SLOT`. Raises UnsafeCommand."""
    try:
        source_map = map_source(source)
    except UnreadableError as error:
        raise UnsafeCommand(None, str(error)) from None
    except RecursionError:
        raise UnsafeCommand(None, "it is nested too deeply") from None
    offsets = [at for at, character in enumerate(source) if character == SLOT]
    slots = [_slot(source, source_map, index, at) for index, at in enumerate(offsets)]
    arithmetic = [source[span.start : span.end] for span in source_map.spans if span.kind == "arithmetic"]
    return Layout(_prepared(source, source_map).split(SLOT), slots, arithmetic)


def _slot(source: str, source_map: SourceMap, index: int, at: int) -> Slot:
    """The context of the slot at an offset. Raises UnsafeCommand."""
    enclosing = [span.kind for span in source_map.spans if span.start <= at < span.end]
    for kind, why in _REFUSALS.items():
        if kind in enclosing:
            raise UnsafeCommand(index, why)
    quoting = enclosing[0]
    assert quoting in ("bare", "single", "double", "ansi", "heredoc", "comment")
    is_literal = quoting in ("single", "comment") or any(
        heredoc.body.start <= at < heredoc.body.end for heredoc in source_map.literal_heredocs
    )
    if not is_literal and is_escaped(source, at):
        raise UnsafeCommand(index, _UNQUOTABLE)
    return Slot(quoting, "heredoc" in enclosing)


def _prepared(source: str, source_map: SourceMap) -> str:
    """The source, edited so that it keeps its meaning once the values are written in."""
    characters = list(source)  # an edit replaces items, so the offsets stay valid
    for span in source_map.spans:
        if span.kind == "dollar" and source.startswith(SLOT, span.end):
            characters[span.start] = "\\$"  # it would otherwise start an expansion with the value's own `$` or quote
    for heredoc in source_map.literal_heredocs:
        if SLOT in source[heredoc.body.start : heredoc.body.end]:
            _make_expanding(heredoc, source, characters)
    return "".join(characters)


def _make_expanding(heredoc: LiteralHereDocument, source: str, characters: list[str]) -> None:
    """Values enter a here-document through variables. So unquote its delimiter, and escape its own text."""
    delimiter = "END_OF_TEXT"
    while delimiter in source:
        delimiter += "_"
    if heredoc.closing.start == heredoc.closing.end:
        raise UnsafeCommand(None, "a here-document's delimiter is empty")
    _replace(characters, heredoc.opening, delimiter)
    _replace(characters, heredoc.closing, delimiter)
    for at in range(heredoc.body.start, heredoc.body.end):
        if source[at] in "\\$`":
            characters[at] = "\\" + source[at]


def _replace(characters: list[str], span: Span, text: str) -> None:
    characters[span.start : span.end] = [text] + [""] * (span.end - span.start - 1)
