"""The options, output and checks that commands share."""

import contextlib
import json
import os
from collections.abc import Iterator

import click

from cortex.config.paths import find_project, real_folder
from cortex.types import CortexError
from cortex.util.terminal import one_line


def _remember_folder(context: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        context.meta["folder"] = real_folder(os.path.join(context.meta.get("folder", ""), os.path.expanduser(folder)))


folder_option = click.option(
    "-C", metavar="DIR", expose_value=False, callback=_remember_folder, help="Act as if started in DIR."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def start_folder() -> str:
    try:
        return str(click.get_current_context().meta.get("folder") or os.getcwd())
    except FileNotFoundError:
        raise CortexError("the current folder no longer exists") from None


def project_root() -> str:
    return find_project(start_folder())


_COLOURS = {"ok": "green", "pass": "green", "running": "cyan", "ask": "yellow", "modify": "yellow"}


def print_json(data: object) -> None:
    """One line of ASCII, so that no locale can spoil it and nothing in it can drive a terminal."""
    click.echo(json.dumps(data))


def warn(text: str) -> None:
    click.echo(f"cortex: {one_line(text)}", err=True)


def coloured(word: str, width: int = 0) -> str:
    """A status or an action."""
    return click.style(word.ljust(width), fg=_COLOURS.get(word, "red"))


@contextlib.contextmanager
def needs_agents() -> Iterator[None]:
    """Goes around the imports, inside the command: `cortex --help` must work without the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("cortex"):
            raise
        from cortex.config.installation import install_command

        command = install_command(extra="agents")
        raise CortexError(f"this needs the agents extra ({error.name} is missing). Add it with: {command}") from None
