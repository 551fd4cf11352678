"""The coding agents that Cortex plugs into: an adapter for each, the hook that they call, and the wiring."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cortex.hooks.adapter import Adapter

NAMES = ("claude", "codex", "gemini", "copilot", "opencode", "cursor", "windsurf")


def adapter_for(name: str) -> "Adapter":
    """Only the one that is asked for is loaded, since a hook pays for every import."""
    if name not in NAMES:
        raise LookupError(f"there is no agent {name!r}; the names are {', '.join(NAMES)}")
    found: Adapter = import_module(f"cortex.hooks.adapters.{name}").ADAPTER
    return found
