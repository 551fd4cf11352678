"""`cortex undo` and `cortex gc`."""

import dataclasses

import click

from cortex.cli.common import folder_option, json_option, project_root
from cortex.cli.output import print_json, warn
from cortex.history.undo import Refused
from cortex.session.services import open_history
from cortex.util.terminal import printable


@click.command()
@click.argument("turn", type=int, required=False)
@click.option("--force", is_flag=True, help="Overwrite files that have changed since.")
@click.option("--session", metavar="ID", help="Without TURN, take this session's newest change.")
@json_option
@folder_option
def undo(turn: int | None, force: bool, session: str | None, as_json: bool) -> int:
    """Put back the files that a turn changed; by default the newest one's."""
    with open_history(project_root()) as (history, _):
        try:
            undone = history.undo(turn, session=session, force=force)
        except Refused as refusal:
            warn(str(refusal))
            return 1
    if as_json:
        print_json(dataclasses.asdict(undone))
    else:
        click.echo(printable(undone.text))
    return 0 if undone.ok else 1


@click.command()
@json_option
@folder_option
def gc(as_json: bool) -> None:
    """Forget turns past the history's limits of age and size, and free their space."""
    with open_history(project_root()) as (history, _):
        pruned = history.prune()
    if as_json:
        print_json(pruned._asdict())
    else:
        freed, size = (f"{count / (1 << 20):,.1f} MiB" for count in (pruned.freed, pruned.size))
        click.echo(
            f"Turns forgotten: {pruned.turns:,}. Freed: {freed}. With the copy of the tree, it all takes {size}."
        )
