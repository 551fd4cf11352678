"""`cortex undo`: take turns back."""

import dataclasses
from typing import Any

import click

from cortex.cli.common import directory_option, json_option, path_patterns, print_json, project_history
from cortex.util.terminal import printable


@click.command()
@click.argument("turn", type=int, required=False)
@click.option("--to", type=int, metavar="TURN", help="Go back to before TURN in one step, all or nothing.")
@click.option("--only", metavar="PATH", multiple=True, help="Restore only this file, directory or glob.")
@click.option("--keep", metavar="PATH", multiple=True, help="Leave this as it is; .git stands for git's state.")
@click.option("--commits", is_flag=True, help="Also take back the commits that were made.")
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@click.option("--force", is_flag=True, help="Overwrite what has changed since.")
@click.option("--session", metavar="ID", help="Without TURN, choose only from this session's turns.")
@json_option
@directory_option
def undo(only: tuple[str, ...], keep: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Restore the files and git's state from before a turn.

    Without TURN, it takes back the newest turn that changed something and is not undone yet.
    """
    from cortex.history.undo.choosing import RefusedError, UndoRequest

    request = UndoRequest(only=path_patterns(only), keep=path_patterns(keep), **options)
    with project_history() as (history, mask):
        try:
            undone = history.undo(request, mask)
        except RefusedError as refusal:
            click.echo(f"cortex: {printable(str(refusal))}", err=True)
            return 1
    if as_json:
        print_json(dataclasses.asdict(undone))
    else:
        click.echo(printable(undone.text))
    return 0 if undone.ok else 1
