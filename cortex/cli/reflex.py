"""`cortex reflex`: list, create, add and remove rules."""

import os
import shlex

import click

from cortex.cli import terminal
from cortex.cli.common import directory_option, json_option, print_json, project_root, start_directory, warn
from cortex.cli.trust import agrees, show_file, yes_option
from cortex.config import loading
from cortex.config.trust.files import DIRECTORY
from cortex.reflexes import catalogue, listing
from cortex.reflexes.project import fetching, launch, manage
from cortex.reflexes.project.manage import Editor
from cortex.types import CortexError, NobodyToAsk
from cortex.util.terminal import one_line

_ABOUT_RECOVER = (
    "Files are saved before a program changes them, and before an agent's own tools do, once `cortex install` has "
    "added its hooks. `cortex log` lists the changes, and `cortex undo` takes them back. The settings "
    "`history.keep_days` and `history.max_mb` limit what is kept."
)


@click.group()
@directory_option
def reflex() -> None:
    """List, create, add and remove rules."""


@reflex.command("list")
@json_option
@directory_option
def list_reflexes(as_json: bool) -> None:
    """List the built-in rules and the project's own, without running any."""
    from cortex.policy.engine import PolicyEngine

    with PolicyEngine(root := project_root()) as engine:
        own = listing.project_rows(engine.settings, root, engine.unusable_reflexes())
        rows = [*listing.built_in_rows(engine.settings, root), listing.recover_row(), *own]
        notices = engine.notices()
    if as_json:
        print_json(rows)
    else:
        widths = {key: max(len(row[key]) for row in rows) for key in ("name", "status", "source")}
        for row in rows:
            cells = [*(row[key].ljust(width) for key, width in widths.items()), row["description"]]
            click.echo(one_line("  ".join(cells).rstrip()))
    for notice in notices:
        warn(notice)


@reflex.command()
@click.argument("name")
@click.option("--lang", type=click.Choice(["python", "javascript", "shell"]), default="python", show_default=True)
@directory_option
def new(name: str, lang: str) -> None:
    """Create a project rule in .reflex/, from a working example."""
    stem, ending = os.path.splitext(fetching.checked_name(name))
    if ending in (".py", ".mjs"):
        name, lang = stem, "python" if ending == ".py" else "javascript"
    editor = Editor(project_root())
    made, changes = editor.plan(*manage.starter(name, lang))
    editor.add(changes)
    click.echo(f"Wrote {made.entry}. Try it: cortex check 'echo {name}-example'")


@reflex.command()
@click.argument("source")
@yes_option
@directory_option
def add(source: str, yes: bool) -> int:
    """Turn on a built-in rule, or copy a project rule into .reflex/.

    SOURCE is a built-in's name, a path, a URL or github:owner/repo[/path][@ref]. The name `abide` also turns the
    instructions in AGENTS.md and CLAUDE.md into rules.
    """
    editor = Editor(root := project_root())
    if source == catalogue.RECOVER:
        click.echo(f"{source} is built in, and is on already. {_ABOUT_RECOVER}")
        return 0
    if source == "abide":
        from cortex.cli.abide import add_abide

        return add_abide(editor, root, yes)
    if (nearest := catalogue.nearest(source)) == source:
        return _turn_on(editor, root, source)
    # A path may also be written as in `config.json`, from `.reflex/`.
    starts = (start_directory(), os.path.join(root, DIRECTORY))
    start = next((one for one in starts if os.path.lexists(os.path.join(one, source))), "")
    if not (start or {"/", ":"} & set(source)):
        raise CortexError(f"{source!r} is neither a file nor a built-in rule; the nearest built-in is {nearest!r}")
    try:
        path, files = fetching.fetch(source, start or starts[0])
    except fetching.SeveralRulesError as error:
        warn(str(error))
        for choice in error.choices:
            click.echo(f"  cortex add {one_line(shlex.quote(choice))}", err=True)
        return 2
    if editor.has(path, files):
        click.echo(f"{path} is in the project already.")
        return 0
    added, changes = editor.plan(path, files)
    for name, file in files.items():
        show_file(name, file)
    declared = added.capabilities
    described = {"decisions": declared.decisions, "reactions": declared.reactions, "reads": declared.reads}
    words = [*declared.needing_trust, *(f"{key} {' '.join(items)}" for key, items in described.items() if items)]
    click.echo(one_line(f"Declared capabilities: {', '.join(words) or 'none'}"))
    try:
        launch.command(added.entry, files[added.entry])
    except ValueError as error:
        warn(f"This rule cannot run here: {error} What it would judge will need approval.")
    if not agrees(yes, f"Add it as {path}?", "nothing was added"):
        click.echo("Nothing was added.")
        return 1
    editor.add(changes)
    click.echo(f"Added {path}.")
    if needs := launch.needs(added, loading.load(root, os.environ).settings):
        click.echo(one_line(f"It needs `cortex trust` for: {', '.join(needs)}."))
    return 0


@reflex.command()
@click.argument("name")
@yes_option
@directory_option
def remove(name: str, yes: bool) -> int:
    """Delete a project rule, or turn off a built-in one."""
    editor = Editor(root := project_root())
    path = editor.find(name)
    if name == catalogue.RECOVER and not path:
        warn(f"{name} cannot be turned off, since it is Cortex's history and stops nothing. {_ABOUT_RECOVER}")
        return 1
    try:
        agreed: bool | None = yes or terminal.confirm(f"Remove {one_line(path)}?" if path else f"Turn off {name}?")
    except NobodyToAsk:
        agreed = None
    if agreed is False:
        click.echo("Nothing was removed.")
        return 1
    if path:
        editor.remove(path)
        click.echo(f"Removed {one_line(path)}.")
        return 0
    editor.switch(name, enabled=False, disabled=not listing.is_opt_in(name))
    # Taking an opt-in rule off `reflexes.enable` may not be enough: another source may turn it on.
    if not listing.is_opt_in(name) or listing.is_on(name, loading.load(root, os.environ).settings, root):
        editor.switch(name, enabled=False, disabled=True)
        if agreed:
            editor.trust_disabling(name)
    is_on = listing.is_on(name, loading.load(root, os.environ).settings, root)
    click.echo(f"cortex.toml turns off {name}, once you run `cortex trust`." if is_on else f"{name} is off.")
    return 0


def _turn_on(editor: Editor, root: str, name: str) -> int:
    """Show what a built-in group or rule does, and turn it on in cortex.toml. Returns the exit code."""
    for rule in catalogue.rules():
        if name in (rule.reflex, rule.id):
            click.echo(f"  {rule.id} ({rule.action}): {rule.reason}")
    needs_enabling = listing.needs_enabling(name, loading.load(root, os.environ).settings)
    has_changed = editor.switch(name, enabled=needs_enabling, disabled=False)
    if name in loading.load(root, os.environ).settings.reflexes.disable:
        click.echo(f"{name} is still off: your own settings or a variable disable it.")
        return 1
    click.echo(f"{name} is built in, and is {'now on, in cortex.toml' if has_changed else 'on already'}.")
    if name == "scope-check" and not loading.load(root, os.environ).settings.reflexes.scope:
        click.echo("It does nothing until `reflexes.scope` lists the globs that may be written.")
    return 0
