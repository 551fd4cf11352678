"""`cortex tools`: list the MCP servers that programs can call, and take over those of the coding agents."""

import difflib
import os
import shlex
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from cortex.cli import login
from cortex.cli.common import directory_option, gc_paused, json_option, print_json, project_root
from cortex.cli.trust import agrees, yes_option
from cortex.config import loading
from cortex.config.servers import variables
from cortex.install.harness_servers import CLIENTS, turn_off_advice
from cortex.install.harnesses import SCOPES, Scope, display_path, is_detected
from cortex.policy.project_secrets import project_mask
from cortex.types import CortexError
from cortex.util.masking import mask_settings
from cortex.util.terminal import one_line, printable

if TYPE_CHECKING:
    from cortex.install.plan import Change
    from cortex.install.server_import import Item, ServerImport
    from cortex.install.server_report import ServerReport

_COLOURS = {"ready": "green", "add": "green", "needs trust": "yellow", "needs login": "yellow", "skip": "yellow"}
_COLOURS |= {"unusable": "red", "unreachable": "red"}
_TOOL_GROUPS = {"pass": "tools", "modify": "tools that a rule changes", "ask": "ask first", "deny": "refused"}


@click.group()
@directory_option
def tools() -> None:
    """List, import and log in to MCP servers."""


@tools.command("list")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
@directory_option
def list_servers(names: Sequence[str], as_json: bool) -> None:
    """Show each MCP server's state and tools.

    This starts the servers that are trusted and enabled, to ask them for their tools.
    """
    with gc_paused():
        from cortex.install import server_report

    report = server_report.examine(root := project_root(), names)
    if as_json:
        print_json(msgspec.to_builtins(report))
        return
    for server in report.servers:
        _show_server(server, root)
    for problem in report.problems:
        click.echo(one_line(f"No server can be read from {display_path(problem, root)}"))
    if not (report.servers or report.problems):
        click.echo("No MCP server is configured. `cortex tools import` takes over those of your coding agents.")


def _show_server(server: "ServerReport", root: str) -> None:
    name, state = click.style(one_line(server.name), bold=True), click.style(server.state, _COLOURS.get(server.state))
    details = ", ".join(filter(None, (server.address, f"from {display_path(server.source, root)}")))
    click.echo(f"{name}: {state} ({one_line(details)})")
    advice = {
        "needs trust": "Run `cortex trust` to see what it runs, and to allow it.",
        "needs login": f"Run `cortex tools login {shlex.quote(server.name)}`.",
        "ready": "" if server.tools else "It offers no tools.",
    }
    for line in printable(server.problem or advice.get(server.state, "")).splitlines():
        click.echo(f"  {line}")
    for action, label in _TOOL_GROUPS.items():
        if names := [one_line(tool.name) for tool in server.tools if tool.action == action]:
            text = f"  {label}: {', '.join(names)}"
            click.echo(textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False))


@tools.command("import")
@click.option(
    "--agent", "agents", type=click.Choice(CLIENTS), multiple=True, help="Only this coding agent. Can be repeated."
)
@click.option("--scope", type=click.Choice(SCOPES), help="Only this project's servers, or only your own.")
@click.option("--dry-run", is_flag=True, help="Only show what would be written.")
@yes_option
@directory_option
def import_servers(agents: Sequence[str], scope: Scope | None, dry_run: bool, yes: bool) -> int:
    """Take over your coding agents' MCP servers.

    It shows what it will write, and asks first. Tokens are stored outside the settings, and the agents' own files
    are not changed.
    """
    from cortex.install.server_import import ServerImport

    try:
        planned = ServerImport(root := project_root(), list(dict.fromkeys(agents)), [scope] if scope else SCOPES)
    except CortexError as error:
        raise CortexError(f"{error}. Nothing was written") from None
    if not planned.items:
        titles = ", ".join(CLIENTS[agent].title for agent in agents or CLIENTS)
        click.echo(textwrap.fill(f"No MCP servers were found in the settings of {titles}.", 100))
        return 0
    _show_plan(planned)
    if not planned.has_changes:
        click.echo("\nNothing to import.")
        _show_what_is_left(planned, root)
        return 0
    if dry_run:
        click.echo("\nNothing was written, since this is a dry run.")
        return 0
    if not agrees(yes, "Import them?", "nothing was written"):
        click.echo("Nothing was written.")
        return 1
    planned.apply()
    click.echo("\nImported. Programs call them as tools.SERVER.TOOL(...); `cortex tools list` checks each one.")
    _show_what_is_left(planned, root)
    _show_variables_for_codex(planned)
    _show_how_to_turn_off(planned)
    return 0


def _show_plan(planned: "ServerImport") -> None:
    root = planned.root
    for scope, heading in (("project", "For this project:"), ("user", "For all your projects:")):
        if items := [item for item in planned.items if item.found.scope == scope]:
            click.echo(heading)
        for item in items:
            _show_item(item, max(len(one.found.name) for one in planned.items), root)
    for change in planned.plan.changes:
        _show_change(change, root)
    if tokens := [name for item in planned.items for name in item.tokens]:
        click.echo("\nThese tokens are kept out of the settings, in a file of Cortex's that only you can read.")
        click.echo("On another machine, set them as environment variables.")
        click.echo("".join(f"  {one_line(name)}\n" for name in tokens), nl=False)
    if any(item.action == "add" and item.server and item.found.scope == "project" for item in planned.items):
        click.echo(
            "\nServers run outside the sandbox. Importing trusts the ones above, and nothing else in the project."
        )


def _show_item(item: "Item", width: int, root: str) -> None:
    found = item.found
    origin = f"{', '.join(CLIENTS[agent].title for agent in item.agents)}: {display_path(found.entry.source, root)}"
    is_off = item.action == "add" and (not item.server or item.server.disabled)
    remark = " (already in Cortex)" if item.action == "keep" else " (stays disabled)" if is_off else ""
    line = one_line(f"{(found.name or '(the file)').ljust(width)}  {origin}{remark}")
    click.echo(f"  {click.style(item.action.ljust(4), _COLOURS.get(item.action))}  {line}")
    for note in item.notes:
        click.echo(one_line(f"        {note}"))


def _show_change(change: "Change", root: str) -> None:
    verb = "create" if change.old is None else "update"
    target = f" -> {real}" if (real := os.path.realpath(change.path)) != change.path else ""
    click.echo("\n" + click.style(one_line(f"{verb} {display_path(change.path, root)}{target}"), bold=True))
    old, new = ((text or "").replace("\r\n", "\n").removesuffix("\n").split("\n") for text in (change.old, change.new))
    lines = [line for line in list(difflib.unified_diff(old if change.old else [], new, n=0))[2:] if line[0] != "@"]
    # New lines hold no token. A line that was there before may, and it is shown only if it changes.
    is_rewritten, mask = any(line[0] == "-" for line in lines), project_mask(root)
    for line in lines:
        click.echo(f"  {printable(mask(mask_settings(line)) if is_rewritten else line)}")


def _show_what_is_left(planned: "ServerImport", root: str) -> None:
    """Say which of the servers will not work yet, and why."""
    try:
        waiting = loading.load(root, os.environ).untrusted_servers
    except CortexError as error:
        click.echo(one_line(f"No program runs until the settings are fixed: {error}"))
        return
    for item in planned.items:
        if item.action == "skip" or not item.server or item.server.disabled:
            continue
        if item.found.scope == "project" and item.found.name in waiting:
            click.echo(one_line(f"  {item.found.name} waits for `cortex trust`."))
        elif item.action == "add" and (why := variables.problem(item.server, root)):
            click.echo(one_line(f"  {item.found.name} cannot start yet: {why}."))


def _show_variables_for_codex(planned: "ServerImport") -> None:
    from cortex.install.server_import import variables_in

    added = [item for item in planned.items if item.action == "add" and item.server and not item.server.disabled]
    names = sorted(name for item in added for name in variables_in(item.found.entry.server) if name.isupper())
    names = [name for name in dict.fromkeys(names) if name not in ("HOME", "PATH", "USER", "CLAUDE_PROJECT_DIR")]
    if names and is_detected("codex", planned.root):
        click.echo(f"  Codex passes few variables on: add {', '.join(names)} to env_vars under [mcp_servers.cortex].")


def _show_how_to_turn_off(planned: "ServerImport") -> None:
    originals: dict[str, list[str]] = {}
    for item in planned.items:
        for agent in item.agents if item.is_copy and item.server and not item.server.disabled else ():
            originals[agent] = list(dict.fromkeys([*originals.get(agent, ()), item.found.name]))
    if originals:
        click.echo("\nThe agents still load these servers too, and their tools fill the prompt. To turn them off:")
    for agent, names in originals.items():
        click.echo(one_line(f"  {CLIENTS[agent].title} ({', '.join(names)}): {turn_off_advice(agent, names)}"))
    if originals:
        click.echo("Do that only in agents that have Cortex; `cortex doctor` shows which do.")


tools.add_command(login.login)
tools.add_command(login.logout)
