"""The options, output and checks that commands share."""

import contextlib
import gc
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import click

from cortex.config.paths import find_project, real_directory
from cortex.types import CortexError
from cortex.util.terminal import one_line

if TYPE_CHECKING:
    from cortex.history.history import History
    from cortex.history.net_changes import PathPattern

_COLOURS = {"ok": "green", "pass": "green", "running": "cyan", "ask": "yellow", "modify": "yellow"}


def _remember_directory(context: click.Context, _: click.Parameter, directory: str | None) -> None:
    """Handle `-C`. As in git, a second one is relative to the first."""
    if directory is not None:
        context.meta["directory"] = real_directory(
            os.path.join(context.meta.get("directory", ""), os.path.expanduser(directory))
        )


directory_option = click.option(
    "-C", metavar="DIR", expose_value=False, callback=_remember_directory, help="Act as if started in DIR."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def start_directory() -> str:
    """The directory given with `-C`, or else the current one."""
    try:
        return str(click.get_current_context().meta.get("directory") or os.getcwd())
    except FileNotFoundError:
        raise CortexError("the current directory no longer exists") from None


def is_directory_named() -> bool:
    """Whether the user gave `-C`."""
    return "directory" in click.get_current_context().meta


def project_root() -> str:
    """The root of the project that holds the start directory."""
    return find_project(start_directory())


def project_history() -> contextlib.AbstractContextManager[tuple["History", Callable[[str], str]]]:
    """The project's history, and a function that masks secrets. Most commands do without this slow import."""
    from cortex.session.services import open_history

    return open_history(project_root())


def path_patterns(texts: Iterable[str]) -> list["PathPattern"]:
    """Patterns for paths relative to the start directory. A glob without a slash matches at any depth below it."""
    import glob

    from cortex.history.net_changes import PathPattern

    root, patterns = project_root(), []
    here = os.path.relpath(start_directory(), root)
    for text in texts:
        if here == "." or not text:
            patterns.append(PathPattern(text, root))
            continue
        patterns.append(PathPattern(os.path.join(here, text), root))
        if glob.escape(text) != text:
            patterns.append(PathPattern(os.path.join(glob.escape(here), "" if "/" in text else "**", text), root))
    return patterns


def print_json(data: object) -> None:
    """Print one line of ASCII JSON, which is safe in any locale and holds no control codes for a terminal."""
    click.echo(json.dumps(data))


def warn(text: str) -> None:
    """Print one line to standard error."""
    click.echo(f"cortex: {one_line(text)}", err=True)


def coloured(word: str, width: int = 0) -> str:
    """A status or an action, padded to `width` and coloured by its meaning."""
    return click.style(word.ljust(width), fg=_COLOURS.get(word, "red"))


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection around a large import, whose objects last as long as the process anyway."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # later collections skip them too
        gc.enable()


@contextlib.contextmanager
def needs_agents() -> Iterator[None]:
    """Turn a failed import of the `agents` extra into advice on how to install it.

    Put it around the imports inside a command, since `cortex --help` must work without the extra.
    """
    try:
        with gc_paused():
            yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("cortex"):
            raise
        from cortex.config.installation import install_command

        command = install_command(extra="agents")
        raise CortexError(f"this needs the agents extra ({error.name} is missing). Add it with: {command}") from None
