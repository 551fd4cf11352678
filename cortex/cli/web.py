"""`cortex web`: the pages, the API and the webhooks, with the engine that runs saved agents."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING

import click

from cortex.cli.common import directory_option, needs_agents, project_root
from cortex.cli.worker import enter_project, report

if TYPE_CHECKING:
    from cortex.web.security import Keys


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=7331, metavar="PORT", help="0 takes a free one [7331].")
@click.option(
    "--hook-rate",
    type=click.IntRange(0, 10**9),
    default=300,
    metavar="COUNT",
    help="Webhook calls a minute for each agent; 0 for no limit [300].",
)
@click.option(
    "--hook-kb", type=click.IntRange(1, 1024), default=1024, metavar="KIB", help="The largest webhook body [1024]."
)
@click.option("--hook-host", multiple=True, metavar="NAME", help="Another Host that webhooks may have, as a tunnel's.")
@directory_option
def web(port: int, hook_rate: int, hook_kb: int, hook_host: tuple[str, ...]) -> None:
    """Serve the web pages, and run saved agents.

    The pages, the API and the webhooks listen on 127.0.0.1.
    """
    with needs_agents():
        from cortex.agents.engine.engine import Engine
        from cortex.web import app
        from cortex.web.security import Keys, RateLimit
        from cortex.web.state import ServerState
    keys, root = Keys(os.environ), project_root()
    enter_project()
    with (
        contextlib.suppress(KeyboardInterrupt),
        app.listen(port) as listener,
        Engine() as engine,
        engine.serve(report),
    ):
        server = ServerState(root, engine, keys, RateLimit(hook_rate), hook_kb << 10, hook_host)
        app.serve(server, listener, lambda: _announce(f"http://{app.HOST}:{listener.getsockname()[1]}", keys))


def _announce(address: str, keys: "Keys") -> None:
    """Print the server's address, and how to sign in."""
    click.echo(f"Cortex is serving {address}")
    # Only a terminal gets the link: a pipe or a file may be a log, which an agent's commands can read.
    if terminal := next((stream for stream in (sys.stdout, sys.stderr) if stream.isatty()), None):
        click.echo(f"Sign in at {address}/#token={keys.link}", terminal)
    elif not keys.has_token:
        click.echo("The pages and the API stay locked: set CORTEX_WEB_TOKEN, or start it in a terminal.", err=True)
