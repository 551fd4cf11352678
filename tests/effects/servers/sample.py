"""An MCP server with two hundred tools on several pages, and some that misbehave. An argument is a port for HTTP."""

import json
import os
import sys

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [
    types.Tool(name="add", description="Add two numbers.\nBoth are integers.", input_schema=SCHEMA),
    types.Tool(name="wipe", input_schema=SCHEMA, annotations=types.ToolAnnotations(destructive_hint=True)),
    *(types.Tool(name=name, input_schema=SCHEMA) for name in ("who-am-i", "fail", "die", "hang")),
    *(types.Tool(name=f"filler_{n}", description="Padding. " * 50, input_schema=SCHEMA) for n in range(193)),
    types.Tool(name="last", description="Forecast the weather.", input_schema=SCHEMA),
]


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    more = start + 30 < len(TOOLS)
    return types.ListToolsResult(tools=TOOLS[start : start + 30], next_cursor=str(start + 30) if more else None)


async def call_tool(context, params):
    if params.name == "die":
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(3)
    if params.name == "hang":
        await anyio.sleep_forever()
    text = f"{params.name} was called"
    if params.name == "add":
        text = json.dumps({"sum": sum(params.arguments.values())})
    if params.name == "who-am-i":
        header = context.request.headers.get("x-who") if context.request else None
        text = json.dumps({"pid": os.getpid(), "env": dict(os.environ), "header": header})
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=params.name == "fail")


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("sample", on_list_tools=list_tools, on_call_tool=call_tool)
if sys.argv[1:]:
    import uvicorn

    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
else:
    anyio.run(over_stdio)
