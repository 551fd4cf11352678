"""Cortex, a code-mode runtime for coding agents.

A model sends one Python program per turn. `Session` runs it in a sandbox, judges each file operation and command, and
can undo what it changed. `tool_schema` is the tool's definition for the model's API.

The names in `__all__`, `__version__` and the package `cortex.fabric` are public. Everything else is private.
"""

TYPE_CHECKING = False  # importing `typing` would add a third to the time of a hook
if TYPE_CHECKING:
    from typing import Any

    from cortex.report.schema import tool_schema
    from cortex.result import Request, Result, Undone
    from cortex.session import Session
    from cortex.types import CortexError

__version__ = "0.1.0"
__all__ = ["CortexError", "Request", "Result", "Session", "Undone", "tool_schema"]

# Each name is imported on first use, because helper processes and hooks pay for every import.
_MODULES = {
    "CortexError": "cortex.types",
    "Request": "cortex.result",
    "Result": "cortex.result",
    "Session": "cortex.session",
    "Undone": "cortex.result",
    "tool_schema": "cortex.report.schema",
}


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name == "fabric":
        return import_module("cortex.fabric")
    if name not in _MODULES:
        raise AttributeError(f"module 'cortex' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "fabric"]
