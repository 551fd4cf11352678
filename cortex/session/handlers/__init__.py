"""The host's answer to each call of the SDK. Importing a module here registers its handlers."""

from cortex.session.handlers import commands, files, learning, open_files, search, state, tools

__all__ = ["commands", "files", "learning", "open_files", "search", "state", "tools"]
