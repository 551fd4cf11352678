"""`cortex worker`: execute saved agents' runs and keep their triggers live, with no web page."""

import contextlib
import os
import time

import click

from cortex.cli.common import directory_option, needs_agents, project_root
from cortex.config.directories import data_directory
from cortex.util.terminal import printable


@click.command()
@click.option("--jobs", type=click.IntRange(1, 256), default=8, metavar="N", help="How many runs at a time [8].")
@directory_option
def worker(jobs: int) -> int:
    """Run saved agents and their cron and file triggers.

    Several workers share the runs. CORTEX_DATABASE_URL names a PostgreSQL server in place of SQLite.
    """
    with needs_agents():
        from cortex.agents.engine.engine import Engine

    enter_project()
    with contextlib.suppress(KeyboardInterrupt), Engine() as engine, engine.serve(report, jobs):
        click.echo(f"Cortex is running saved agents from {printable(engine.database)}")
        while True:
            time.sleep(3600)
    return 0


def enter_project() -> None:
    """Change to the project's root, where agents that have no `cwd` work."""
    if os.environ.get("CORTEX_HOME"):
        os.environ["CORTEX_HOME"] = data_directory()  # it may be relative
    os.chdir(project_root())


def report(line: str) -> None:
    """Print one of the engine's messages on standard error."""
    click.echo(f"cortex: {printable(line)}", err=True)
