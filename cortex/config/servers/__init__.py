"""The entries of `mcpServers`, as Cortex and other MCP clients write them.

- `files` finds the entries in a setting or in a client's file. A bad entry or file costs only its own servers.
- `dialects` turns one entry, in any client's spelling, into a `Server`.
- `variables` fills in an entry's variables when its server is started.

This module has what every reader of the settings needs, so a project without servers imports none of the others.
"""

from msgspec import Struct
from msgspec.structs import replace

from cortex.config.settings import Server

KEY = "mcpServers"
WHOLE_FILE = ""  # the name of the entry that stands for a file of servers, and has its problem if there is one


class Entry(Struct, frozen=True):
    """One configured server, or the reason why it cannot be used."""

    source: str  # the file or variable that has it
    server: Server | None = None  # None if there is a problem, or if the entry only turns a server off
    problem: str = ""  # it never quotes a value, which may be a token
    literal: Server | None = None  # the entry without other clients' keys, which is how older trust records have it


def is_within(server: Server, other: Server) -> bool:
    """Whether a server is started as the other is, and offers no tool that the other withholds."""
    return (
        starts_alike(server, other)
        and server.disabled >= other.disabled
        and set(server.excludeTools) >= set(other.excludeTools)
        and (
            other.includeTools is None
            or (server.includeTools is not None and set(server.includeTools) <= set(other.includeTools))
        )
    )


def starts_alike(server: Server, other: Server) -> bool:
    """Whether two entries run the same command or reach the same URL, with the same credentials."""
    return other == replace(restricted_as(server, other), timeout=other.timeout, transport=other.transport)


def restricted_as(server: Server, other: Server) -> Server:
    """The server with the other's switch and tool lists."""
    return replace(server, disabled=other.disabled, includeTools=other.includeTools, excludeTools=other.excludeTools)
