"""Outside tools: the Python callables and MCP tools that a program calls as `tools.NAME`.

tool            a tool of either kind, its caller and its reply
registry        finds a session's tools by name or keyword, and wraps Python callables
client          the connection to one MCP server: its requests, their time limits and their errors
server_session  one run of that server, and what it announces or asks
listing         its list of tools, and which of them are allowed and destructive
content         a call's result as plain data
transport       the stdio transport
http            the streamable HTTP and SSE transports, and how their failures are described
oauth           a stored login in requests
login           `cortex tools login`

The `mcp` package is slow to import, so all but the first two are loaded only when a server is first used.
"""

from cortex.effects.tools.registry import ToolRegistry
from cortex.effects.tools.tool import Tool

__all__ = ["Tool", "ToolRegistry"]
