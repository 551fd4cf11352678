"""`cortex mcp`: the MCP server."""

import click

from cortex.cli.common import directory_option, project_root


@click.command()
@click.option("--session", "session_id", metavar="ID", help="Whose state to use [a new session].")
@directory_option
def mcp(session_id: str | None) -> None:
    """Serve the code_mode tool over MCP, on stdio."""
    from cortex.server.launch import serve

    serve(project_root(), session_id)
