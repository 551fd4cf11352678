"""The MCP server. `launch`, `turns` and `wording` do without the SDK, which takes a second to import."""
