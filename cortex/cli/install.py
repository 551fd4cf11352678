"""`cortex init`, `install` and `uninstall`: register Cortex with coding agents."""

import contextlib
import difflib
import os
from collections.abc import Callable, Iterator, Sequence

import click

from cortex.cli import terminal
from cortex.cli.common import directory_option, project_root
from cortex.cli.trust import agrees, yes_option
from cortex.hooks import NAMES, adapter_for
from cortex.install import commands, installer
from cortex.install.diagnostics import Site
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, is_detected, shown
from cortex.install.plan import Change, Plan
from cortex.install.runtime import awaits_trust
from cortex.types import CortexError, NobodyToAsk
from cortex.util.masking import Masker, mask_settings
from cortex.util.terminal import one_line, printable

_STARTER = """\
# Cortex's settings for this project. The built-in reflexes need none.
# `cortex reflex list` shows the reflexes, and `cortex doctor` the settings in force.

# [reflexes]
# ask = ["make deploy"]
"""

agent_option = click.option(
    "--agent",
    "agents",
    type=click.Choice(NAMES),
    multiple=True,
    help="Only this one; repeatable.",
)
_scope_option = click.option(
    "--scope", type=click.Choice(SCOPES), default="project", help="This project's files (the default), or your own."
)


def _command(function: Callable[..., int]) -> click.Command:
    return click.command()(agent_option(_scope_option(yes_option(directory_option(function)))))


@_command
def init(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Set a project up: show what wiring its agents takes, ask, and write it."""
    names, plan = _planned(agents, scope, root := project_root())
    if scope == "project" and not os.path.lexists(settings := os.path.join(root, "cortex.toml")):
        plan.write(settings, _STARTER)
    return _wire(plan, names, scope, root, lambda: agrees(yes, "Write this?", "nothing was written"), in_full=True)


@_command
def install(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Register the code_mode tool and the hooks with the agents that are found."""
    names, plan = _planned(agents, scope, root := project_root())
    return _wire(plan, names, scope, root, lambda: yes or _is_not_refused(), in_full=False)


@_command
def uninstall(agents: Sequence[str], scope: Scope, yes: bool) -> int:
    """Take Cortex out of the agents' settings. Reflexes, settings and history stay."""
    plan = Plan(root := project_root())
    with _untouched():
        installer.uninstall(plan, agents or NAMES, scope, root)
    for path in plan.left:
        click.echo(one_line(f"keep   the server in {shown(path, root)}, which you wrote or changed"))
    if not plan.changes:
        plan.origins.save()
        click.echo(f"Nothing to remove at {scope} scope.")
        return 0
    for change in plan.changes:
        _show(change, root, in_full=False)
    if not (yes or _is_not_refused()):
        click.echo("Nothing was changed.")
        return 1
    plan.apply()
    click.echo("Removed. Agents that are running keep Cortex until they restart.")
    return 0


def _planned(agents: Sequence[str], scope: Scope, root: str) -> tuple[list[str], Plan]:
    if not (names := list(dict.fromkeys(agents)) or [name for name in NAMES if is_detected(name, root)]):
        raise CortexError(f"no coding agent was found; name one with --agent ({', '.join(NAMES)})")
    if scope == "project" and root == os.path.realpath(os.path.expanduser("~")):
        raise CortexError("your home directory is not a project; go to one, or pass --scope user")
    with _untouched():
        installer.install(plan := Plan(root), names, scope, root)
    return names, plan


@contextlib.contextmanager
def _untouched() -> Iterator[None]:
    try:
        yield
    except CortexError as error:
        raise CortexError(f"{error}. Nothing was changed: mend that file, or name others with --agent") from None


def _wire(plan: Plan, names: list[str], scope: Scope, root: str, agreed: Callable[[], bool], *, in_full: bool) -> int:
    click.echo(f"Agents: {', '.join(adapter_for(name).title for name in names)}")
    needs_link = scope == "project" and commands.needs_link()
    for change in plan.changes:
        _show(change, root, in_full=in_full)
    if needs_link:
        click.echo(one_line(f"link   {commands.LINK} -> {commands.program()}, for agents whose PATH lacks it"))
    if not (plan.changes or needs_link):
        plan.origins.save()
        click.echo("Already wired; nothing to change.")
    elif agreed():
        if needs_link:
            commands.make_link()
        plan.apply()
        click.echo("Wired. Restart the agents that are running; `cortex doctor` checks the result.")
        for name in names:
            if step := LAYOUTS[name].next_step.get(scope):
                click.echo(f"  {adapter_for(name).title}: {step}.")
    else:
        click.echo("Nothing was written.")
        return 1
    for finding in (finding for name in names for finding in Site(name, scope, root).unreadable()):
        click.echo(one_line(f"Warning: {finding.message}. {finding.fix}"), err=True)
    if awaits_trust(root):
        click.echo("Part of this project's policy waits for your word: run `cortex trust`.")
    return 0


def _is_not_refused() -> bool:
    """The command itself says what is wanted, so a script needs no --yes."""
    try:
        return terminal.confirm("Go ahead?")
    except NobodyToAsk:
        return True


def _show(change: Change, root: str, *, in_full: bool) -> None:
    verb = "create" if change.old is None else "delete" if change.new is None else "update"
    target = f" -> {real}" if (real := os.path.realpath(change.path)) != change.path else ""
    click.echo(click.style(one_line(f"{verb} {shown(change.path, root)}{target}"), bold=in_full))
    if in_full and change.path.endswith(".js"):
        click.echo("  the plugin, which only passes calls on to `cortex`")
    elif in_full:
        old, new = ((text or "").splitlines() for text in (change.old, change.new))
        masker = Masker(os.environ)
        for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]:
            if not line.startswith("@@"):
                click.echo(f"  {printable(masker.mask(mask_settings(line)))}")
