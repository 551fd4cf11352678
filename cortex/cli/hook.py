"""`cortex hook`, for the help texts and for `-C DIR`. A harness's call goes around click."""

import click

from cortex.cli.common import directory_option, project_root
from cortex.hooks import NAMES


@click.command()
@click.option("--agent", required=True, type=click.Choice(NAMES), help="The harness that calls.")
@click.option("--event", default="", metavar="EVENT", help="The event, where the payload does not name it.")
@directory_option
def hook(agent: str, event: str) -> int:
    """Judge a coding agent's own tool call, given on stdin."""
    from cortex.hooks.main import run

    return run(["--agent", agent, "--event", event], project_root())
