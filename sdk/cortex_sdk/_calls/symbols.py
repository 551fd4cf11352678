"""Messages for symbols."""

from cortex_sdk.wire import Call, Scope


class Outline(Call):
    """Replies with the packed definitions of each file in the scope, or only with those that have the `name`.

    Files are named as for `Grep`. Each has `marshal` data: a tuple of names, then of kinds, lines, end lines and
    signatures, and further tuples that a worker has no use for.
    """

    scope: Scope
    name: str | None = None


class ReadSymbol(Call):
    """Replies with the definition's source."""

    cwd: bytes  # for the addresses in an error
    path: bytes
    name: str
    encoding: str | None = None


class WriteSymbol(Call):
    """The blob is the definition's new source, as UTF-8."""

    cwd: bytes  # for the addresses in an error
    path: bytes
    name: str
    encoding: str | None = None
