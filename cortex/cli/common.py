"""The options that commands share."""

import os

import click

from cortex.config.paths import find_project, real_folder
from cortex.types import CortexError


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
