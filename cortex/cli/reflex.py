"""`cortex reflex`: list, create, add and remove rules."""

import os

import click

from cortex.cli import terminal
from cortex.cli.common import directory_option, json_option, print_json, project_root, start_directory, warn
from cortex.cli.trust import agrees, show_file, yes_option
from cortex.config import loading
from cortex.reflexes import catalogue, listing
from cortex.reflexes.project import fetching, launch, manage
from cortex.reflexes.project.manage import Editor
from cortex.types import CortexError, NobodyToAsk
from cortex.util.terminal import one_line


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
        rows = [*listing.built_in_rows(engine.settings, root), *listing.project_rows(engine.settings, root)]
        notices = [*engine.notices(), *listing.unlisted(root)]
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

    SOURCE is a built-in's name, a path, a URL or github:owner/repo/path.
    """
    editor = Editor(root := project_root())
    if (nearest := catalogue.nearest(source)) == source:
        return _turn_on(editor, root, source)
    if not {"/", ":"} & set(source) and not os.path.lexists(os.path.join(start_directory(), source)):
        raise CortexError(f"{source!r} is neither a file nor a built-in rule; the nearest built-in is {nearest!r}")
    path, files = fetching.fetch(source, start_directory())
    added, changes = editor.plan(path, files)
    for name, file in files.items():
        show_file(name, file)
    declared = added.capabilities
    described = {"decisions": declared.decisions, "reactions": declared.reactions, "reads": declared.reads}
    words = [*declared.needing_trust, *(f"{key} {' '.join(items)}" for key, items in described.items() if items)]
    click.echo(one_line(f"Declared capabilities: {', '.join(words) or 'none'}"))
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
    return 0
