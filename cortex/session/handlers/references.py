"""`refs` and `rename`."""

from cortex.session.handlers.context import Turn, handles
from cortex_sdk._calls.references import FindReferences, RenameSymbol, Row


@handles(FindReferences, slow=True)
def find_references(turn: Turn, call: FindReferences, blob: bytes) -> list[Row]:
    from cortex.session.references import search

    return search.find(turn, call.cwd, call.address)


@handles(RenameSymbol, slow=True)
def rename_symbol(turn: Turn, call: RenameSymbol, blob: bytes) -> tuple[list[str], list[Row]]:
    from cortex.session.references import search

    return search.rename(turn, call.cwd, call.address, call.new)
