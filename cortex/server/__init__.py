"""The MCP server, which offers the one tool `code_mode`.

launch       starts and stops it
hook_socket  takes the calls of hooks, and starts the hook server
turns        runs the calls in order
questions    a turn's question, on its way to the user
workspaces   keeps a session for each directory in which the client has worked
protocol     speaks MCP
clients      what depends on the client: which harness it is, and how to ask its user
directories  works out in which directory a call is to run

The MCP SDK takes a second to import, so the first five do without it, and the workers start meanwhile.
"""
