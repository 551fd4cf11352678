"""`cortex gc`: prune the current project's history, and collect what deleted projects and ended sessions have left."""

import os

import click

from cortex.cli.common import directory_option, json_option, print_json, project_root
from cortex.config.paths import project_directory
from cortex.types import CortexError
from cortex.util.terminal import one_line
from cortex_prompts import render


@click.command()
@json_option
@directory_option
def gc(as_json: bool) -> None:
    """Forget old turns, and the data of deleted projects.

    It prunes this project's history to its limits of age and size. In all projects, it removes the data of those that
    were deleted and the state of anonymous sessions that have ended.
    """
    from cortex.history.collection import collect  # these are slow to import
    from cortex.session.services import open_history

    root = _project_with_data()  # first, since it finds this project's data if the project was moved
    turns = freed = size = 0
    for found in collect(is_explicit=True):
        line = render(f"gc.{found.outcome}", **found._asdict(), size=_mebibytes(found.freed))
        click.echo(one_line(line), err=as_json)
        freed += found.freed
    if root:
        with open_history(root) as (history, _):
            pruned = history.prune()
        turns, freed, size = pruned.turns, freed + pruned.freed, pruned.size
    if as_json:
        print_json({"turns": turns, "freed": freed, "size": size})
    else:
        rest = f" With the copy of the tree, it all takes {_mebibytes(size)}." if root else ""
        click.echo(f"Turns forgotten: {turns:,}. Freed: {_mebibytes(freed)}.{rest}")


def _project_with_data() -> str:
    """The current project's root, or an empty string if it has no history or has just been deleted."""
    try:
        root = project_root()
    except CortexError:
        return ""
    return root if os.path.exists(os.path.join(project_directory(root), "history.db")) else ""


def _mebibytes(count: int) -> str:
    return f"{count / (1 << 20):,.1f} MiB"
