"""`cortex tools`: the MCP servers that programs can call."""

import click

from cortex.cli import login
from cortex.cli.common import directory_option


@click.group()
@directory_option
def tools() -> None:
    """List, import and log in to the MCP servers that programs can call."""


tools.add_command(login.login)
tools.add_command(login.logout)
