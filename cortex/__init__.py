"""A code-mode runtime for coding agents. The names in `__all__` are the public library; the rest is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cortex.report.schema import tool_schema
    from cortex.result import Request, Result, Undone
    from cortex.session import Session
    from cortex.types import CortexError

__all__ = ["CortexError", "Request", "Result", "Session", "Undone", "tool_schema"]

# Loaded on first use, because helper processes and hooks pay for every import.
_HOMES = {
    "CortexError": "cortex.types",
    "Request": "cortex.result",
    "Result": "cortex.result",
    "Session": "cortex.session",
    "Undone": "cortex.result",
    "tool_schema": "cortex.report.schema",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cortex' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
