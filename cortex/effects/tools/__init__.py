"""Outside tools: the Python callables and MCP tools that a program calls as `tools.NAME`.

registry    finds a session's tools by name or keyword, and wraps Python callables
client      the connection to one MCP server
transport   stdio and HTTP transports for that connection

The `mcp` package is slow to import, so `client` and `transport` are loaded only when a server is first used.
"""

from cortex.effects.tools.registry import Tool, ToolRegistry

__all__ = ["Tool", "ToolRegistry"]
