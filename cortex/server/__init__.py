"""The MCP server, which offers the one tool `code_mode`.

`launch` starts and stops it, `turns` runs the calls on a session, `protocol` speaks MCP, and `clients` holds what
depends on the client: its mode, its open directory, and how to ask its user. The MCP SDK takes a second to import, so
the first two do without it, and the workers start meanwhile.
"""
