"""`cortex tools login` and `cortex tools logout`."""

import contextlib
import os
from collections.abc import Iterator

import click
from msgspec.structs import replace

from cortex.cli.common import directory_option, gc_paused, project_root
from cortex.config import loading
from cortex.config.settings import Server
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
    server = _server(name)
    with gc_paused():
        from cortex.effects.tools.login import log_out

    if (is_revoked := log_out(name, server)) is None:
        click.echo(one_line(f"There is no login to {name}."))
    else:
        rest = "" if is_revoked else " Its tokens are deleted here, but the server did not revoke them."
        click.echo(one_line(f"Logged out of {name}.{rest}"))


def _server(name: str) -> Server:
    """The entry of a server that has a URL, with its variables expanded."""
    loaded = loading.load(project_root(), os.environ)
    servers = loaded.settings.mcpServers
    if any(item.key == "mcpServers" and name in item.value for item in loaded.withheld):
        raise CortexError(f"the project's entry for {name} waits for `cortex trust`; run that first")
    if name not in servers:
        raise CortexError(f"there is no MCP server named {name}; configured: {abbreviate_list([*servers]) or 'none'}")
    if not (server := servers[name]).url:
        raise CortexError(f"{name} is started by a command, and only a server with a url has a login")
    from cortex.effects.tools.transport import _expand as expand

    given = server.oauth
    try:
        return replace(
            server,
            url=expand(server.url),
            headers={key: expand(text) for key, text in server.headers.items()},
            oauth=replace(
                given,
                clientId=expand(given.clientId),
                clientSecret=expand(given.clientSecret),
                scopes=tuple(map(expand, given.scopes)),
            ),
        )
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
