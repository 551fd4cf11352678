"""The host's answer to each call of the SDK. Importing a module here registers its handlers."""

from cortex.session.handlers import (
    commands,
    fabric,
    files,
    jobs,
    open_files,
    programs,
    search,
    state,
    tools,
    transactions,
)

__all__ = [
    "commands",
    "fabric",
    "files",
    "jobs",
    "open_files",
    "programs",
    "search",
    "state",
    "tools",
    "transactions",
]
