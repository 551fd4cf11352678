"""`outline`, `symbols`, and `read` and `write` of one definition."""

from cortex.session.handlers.context import Turn, handles
from cortex_sdk import wire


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
