"""`cortex undo`: take turns back."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from cortex.cli.common import directory_option, json_option, print_json, project_root, warn
from cortex.util.terminal import printable

if TYPE_CHECKING:
    from cortex.history.history import History


@click.command()
@click.argument("turn", type=int, required=False)
@click.option("--force", is_flag=True, help="Overwrite files that have changed since.")
@click.option("--session", metavar="ID", help="Without TURN, take this session's newest change.")
@json_option
@directory_option
def undo(turn: int | None, force: bool, session: str | None, as_json: bool) -> int:
    """Restore the files that a turn changed.

    Without TURN, it takes back the newest turn that changed files and is not undone yet.
    """
    from cortex.history.undo import RefusedError

    with _history() as (history, _):
        try:
            undone = history.undo(turn, session=session, force=force)
        except RefusedError as refusal:
            warn(str(refusal))
            return 1
    if as_json:
        print_json(dataclasses.asdict(undone))
    else:
        click.echo(printable(undone.text))
    return 0 if undone.ok else 1


def _history() -> contextlib.AbstractContextManager[tuple["History", Callable[[str], str]]]:
    """The project's history, and a function that masks secrets. `cortex --help` does without this slow import."""
    from cortex.session.services import open_history

    return open_history(project_root())
