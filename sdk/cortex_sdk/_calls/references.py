"""Messages for references."""

from cortex_sdk.wire import Call

Row = tuple[str, int, str, bool]  # a file's real path, a line's number and text, and whether the reference is certain


class FindReferences(Call):
    """Replies with a `Row` for each line, in order. A line with references of both kinds has two."""

    cwd: bytes
    address: str


class RenameSymbol(Call):
    """Replies with the changed files' real paths, and a `Row` for each unsure line."""

    cwd: bytes
    address: str
    new: str
