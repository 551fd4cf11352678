"""`cortex mcp`: start the MCP server in `cortex.server`. It is imported late, to keep `cortex --help` fast."""

import click

from cortex.cli.common import directory_option, gc_paused, is_directory_named, project_root


@click.command()
@click.option("--session", "session_id", metavar="ID", help="The session whose state to use [a new one].")
@directory_option
def mcp(session_id: str | None) -> None:
    """Serve the code_mode tool over MCP, on stdio."""
    with gc_paused():
        from cortex.server.launch import serve

    serve(project_root(), session_id, is_directory_named())
