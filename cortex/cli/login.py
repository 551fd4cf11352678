"""`cortex tools login` and `cortex tools logout`."""

import contextlib
import os
from collections.abc import Iterator

import click
from msgspec.structs import replace

from cortex.cli.common import directory_option, gc_paused, project_root
from cortex.config import loading
from cortex.config.settings import OAuth, Server
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable
from cortex_prompts import abbreviate_list


@click.command()
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@directory_option
def login(name: str, no_browser: bool) -> None:
    """Log in to an MCP server with OAuth.

    If the browser is on another machine, paste the address at which it ends.
    """
    server = _server(name)
    with gc_paused():
        from cortex.effects.tools.login import log_in

    log_in(name, server, open_browser=not no_browser, pasted=_typed_lines(), tell=_tell)
    click.echo(one_line(f"Logged in to {name}."))


@click.command()
@click.argument("name")
@directory_option
def logout(name: str) -> None:
    """Delete the login to an MCP server, and revoke its tokens."""
    server = _server(name, to_log_out=True)
    with gc_paused():
        from cortex.effects.tools.login import log_out

    if (is_revoked := log_out(name, server)) is None:
        click.echo(one_line(f"There is no login to {name}."))
    else:
        rest = "" if is_revoked else " Its tokens are deleted here, but the server did not revoke them."
        click.echo(one_line(f"Logged out of {name}.{rest}"))


def _server(name: str, *, to_log_out: bool = False) -> Server:
    """The entry of a server that has a URL, with its variables filled in. One that is disabled can be logged out of."""
    from cortex.config.servers.variables import resolved

    loaded = loading.load(root := project_root(), os.environ)
    entry, why = loaded.servers.get(name), loaded.unavailable().get(name)
    if not (entry and entry.server) or (why and not to_log_out):
        known = abbreviate_list([*loaded.servers]) or "none"
        raise CortexError(why or f"there is no MCP server named {name}; configured: {known}")
    if not entry.server.url:
        raise CortexError(f"{name} is started by a command, and only a server with a url has a login")
    try:
        return resolved(name, replace(entry.server, oauth=OAuth()) if to_log_out else entry.server, root)
    except ValueError as error:
        raise CortexError(f"the entry for {name} cannot be used: {error}") from None


def _tell(text: str) -> None:
    click.echo(printable(text))


def _typed_lines() -> Iterator[str]:
    """Standard input without Python's buffer, whose lock a waiting thread would still hold when the process ends."""
    with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
        # A background job that reads from its terminal is stopped.
        if not stdin.isatty() or not _in_background():
            yield from map(os.fsdecode, stdin)


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False
