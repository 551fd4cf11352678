"""Outside tools: Python callables, and MCP servers. The `mcp` package is slow to import, so only `client` does."""

from cortex.effects.tools.registry import Tool, ToolRegistry

__all__ = ["Tool", "ToolRegistry"]
