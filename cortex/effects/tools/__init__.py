"""Outside tools: Python callables, and MCP servers. The `mcp` package is slow to import, so only `client` does."""

from cortex.effects.tools.registry import Toolbox
from cortex.effects.tools.tool import Tool

__all__ = ["Tool", "Toolbox"]
