"""`refs` and `rename`."""

from cortex.session.handlers.context import Turn, handles
from cortex_sdk import wire


@handles(wire.FindReferences, slow=True)
def find_references(turn: Turn, call: wire.FindReferences, blob: bytes) -> list[wire.ReferenceRow]:
    from cortex.session.references import search

    return search.find(turn, call.cwd, call.address)


@handles(wire.RenameSymbol, slow=True)
def rename_symbol(turn: Turn, call: wire.RenameSymbol, blob: bytes) -> tuple[dict[str, int], list[wire.ReferenceRow]]:
    from cortex.session.references import search

    return search.rename(turn, call.cwd, call.address, call.new, call.with_unsure)
