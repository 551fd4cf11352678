"""`cortex init`, `install` and `uninstall`: show the changes that `cortex.install` plans, ask, and apply them."""

import contextlib
import difflib
import os
from collections.abc import Callable, Iterator, Sequence

import click

from cortex.cli import terminal
from cortex.cli.common import directory_option, project_root
from cortex.cli.trust import agrees, yes_option
from cortex.hooks import NAMES, adapter_for
from cortex.install import commands, harness_servers, installer
from cortex.install.diagnostics import HarnessSettings
from cortex.install.doctor import awaits_trust
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, display_path, is_detected, is_home
from cortex.install.plan import Change, Plan
from cortex.policy.project_secrets import project_mask
from cortex.types import CortexError, NobodyToAsk
from cortex.util.masking import mask_settings
from cortex.util.terminal import one_line, printable

_STARTER = """\
# Cortex's settings for this project. The built-in rules need none.
# `cortex reflex list` shows the rules, and `cortex doctor` the settings in force.

# [reflexes]
# ask = ["make deploy"]
"""

agent_option = click.option(
    "--agent",
    "agents",
    type=click.Choice(NAMES),
    multiple=True,
    help="Only this coding agent. Can be repeated.",
)
_scope_option = click.option(
    "--scope",
    type=click.Choice(SCOPES),
    default="project",
    help="Use this project's settings files (the default), or those in your home directory.",
)


def _command(function: Callable[..., int]) -> click.Command:
    """Make a command with the options that all three share."""
    return click.command()(agent_option(_scope_option(yes_option(directory_option(function)))))


@_command
def init(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Set up a project, after showing what that will write.

    Like `cortex install`, but it asks first, and also writes a cortex.toml to start from.
    """
    names, plan = _plan_install(agents, scope, root := project_root())
    if scope == "project" and not os.path.lexists(settings := os.path.join(root, "cortex.toml")):
        plan.write(settings, _STARTER)
    return _confirm_and_apply(
        plan, names, scope, root, lambda: agrees(yes, "Write this?", "nothing was written"), in_full=True
    )


@_command
def install(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Install code_mode and the hooks for your coding agents."""
    names, plan = _plan_install(agents, scope, root := project_root())
    return _confirm_and_apply(plan, names, scope, root, lambda: yes or _confirm_if_possible(), in_full=False)


@_command
def uninstall(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Remove Cortex from the coding agents' settings. Rules, settings and history stay."""
    plan = Plan(root := project_root())
    with _explaining_bad_files():
        installer.uninstall(plan, agents or NAMES, scope, root)
    for path in plan.kept_servers:
        click.echo(one_line(f"keep   the server in {display_path(path, root)}, which you wrote or changed"))
    if not plan.changes:
        plan.manifest.save()
        click.echo(f"Nothing to remove at {scope} scope.")
        return 0
    for change in plan.changes:
        _show(change, root, in_full=False)
    if not (yes or _confirm_if_possible()):
        click.echo("Nothing was changed.")
        return 1
    plan.apply()
    click.echo("Removed. Agents that are running keep Cortex until they restart.")
    return 0


def _plan_install(agents: Sequence[str], scope: Scope, root: str) -> tuple[list[str], Plan]:
    """The harnesses to install for, which are those named or else those found, and the plan for them."""
    if not (names := list(dict.fromkeys(agents)) or [name for name in NAMES if is_detected(name, root)]):
        raise CortexError(f"no coding agent was found; name one with --agent ({', '.join(NAMES)})")
    if scope == "project" and is_home(root):
        raise CortexError("your home directory is not a project; go to one, or pass --scope user")
    with _explaining_bad_files():
        installer.install(plan := Plan(root), names, scope, root)
    return names, plan


@contextlib.contextmanager
def _explaining_bad_files() -> Iterator[None]:
    """Add advice to the error for a settings file that cannot be edited."""
    try:
        yield
    except CortexError as error:
        raise CortexError(f"{error}. Nothing was changed: fix that file, or choose other agents with --agent") from None


def _confirm_and_apply(
    plan: Plan, names: list[str], scope: Scope, root: str, agreed: Callable[[], bool], *, in_full: bool
) -> int:
    """Show the plan, apply it if `agreed()`, and say what the user must still do. `in_full` shows each file's diff."""
    click.echo(f"Agents: {', '.join(adapter_for(name).title for name in names)}")
    needs_link = scope == "project" and commands.needs_link()
    for change in plan.changes:
        _show(change, root, in_full=in_full)
    if needs_link:
        click.echo(one_line(f"link   {commands.LINK} -> {commands.program()}, for agents whose PATH lacks it"))
    if not (plan.changes or needs_link):
        plan.manifest.save()
        click.echo("Already installed; nothing to change.")
    elif agreed():
        if needs_link:
            commands.make_link()
        plan.apply()
        click.echo("Installed. Restart the agents that are running; `cortex doctor` checks the result.")
        for name in names:
            if step := LAYOUTS[name].next_step.get(scope):
                click.echo(f"  {adapter_for(name).title}: {step}.")
    else:
        click.echo("Nothing was written.")
        return 1
    for finding in (finding for name in names for finding in HarnessSettings(name, scope, root).unreadable()):
        click.echo(one_line(f"Warning: {finding.message}. {finding.fix}"), err=True)
    if any(found.entry.server for name in names for found in harness_servers.find(name, root)):
        click.echo("Your agents have other MCP servers. `cortex tools import` lets programs call them.")
    if awaits_trust(root):
        click.echo("Part of this project's policy waits for your approval: run `cortex trust`.")
    return 0


def _confirm_if_possible() -> bool:
    """Ask at a terminal, and go ahead where there is none, so that a script needs no --yes."""
    try:
        return terminal.confirm("Go ahead?")
    except NobodyToAsk:
        return True


def _show(change: Change, root: str, *, in_full: bool) -> None:
    verb = "create" if change.old is None else "delete" if change.new is None else "update"
    target = f" -> {real}" if (real := os.path.realpath(change.path)) != change.path else ""
    click.echo(click.style(one_line(f"{verb} {display_path(change.path, root)}{target}"), bold=in_full))
    if in_full and change.path.endswith(".js"):
        click.echo("  the plugin, which only passes calls on to `cortex`")
    elif in_full:
        old, new = ((text or "").splitlines() for text in (change.old, change.new))
        mask = project_mask(root)
        for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]:
            if not line.startswith("@@"):
                click.echo(f"  {printable(mask(mask_settings(line)))}")
