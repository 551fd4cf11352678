"""`outline`, `symbols`, and `read` and `write` of one definition. Other handlers resolve symbol addresses here."""

from typing import TYPE_CHECKING

from cortex.session.handlers.context import Turn, handles
from cortex.session.handlers.text_files import TextFile
from cortex_sdk import wire

if TYPE_CHECKING:
    from cortex.code.definitions import Definition


@handles(wire.Outline, slow=True)
def outline(turn: Turn, call: wire.Outline, blob: bytes) -> dict[str, bytes]:
    from cortex.session import symbol_lookup

    return symbol_lookup.outline(turn, call.scope, call.name)


@handles(wire.ReadSymbol, slow=True)
def read_symbol(turn: Turn, call: wire.ReadSymbol, blob: bytes) -> str:
    from cortex.session import symbol_source

    return symbol_source.read(turn, call)


@handles(wire.WriteSymbol, slow=True)
def write_symbol(turn: Turn, call: wire.WriteSymbol, blob: bytes) -> None:
    from cortex.session import symbol_source

    symbol_source.write(turn, call, blob.decode("utf-8", "surrogateescape"))


def definitions_in(turn: Turn, scope: wire.Scope) -> "dict[str, list[Definition]]":
    """The definitions of each source file in a scope, by real path. A file in another language has no entry."""
    from cortex.effects.outlines import unpack
    from cortex.session import symbol_lookup

    return {path: unpack(packed) for path, packed in symbol_lookup.packed_in(turn, scope).items()}


def resolve_address(turn: Turn, cwd: bytes, address: str) -> "tuple[TextFile, Definition]":
    """The one definition that `path::Class.method` means. Its offsets count in the file's `text`.

    Raises ValueError, with addresses to use instead, if there is none or if there are several.
    """
    from cortex.session import symbol_lookup

    found = symbol_lookup.resolve(turn, cwd, address)
    return found.file, found.definition
