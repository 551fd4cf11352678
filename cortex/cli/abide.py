"""`cortex add abide`: compile the project's instruction files, show the rules, and write those that are approved."""

import os
import textwrap

import click

from cortex.cli.trust import agrees
from cortex.config import loading
from cortex.reflexes import abide
from cortex.reflexes.instructions import documents, update
from cortex.reflexes.instructions.activities import Conditions
from cortex.reflexes.instructions.sentences import Instruction
from cortex.reflexes.project.manage import Editor
from cortex.util.terminal import one_line

_ACCESSES = {"write": "changing", "delete": "deleting", "read": "reading", None: "reading or changing"}


def add_abide(editor: Editor, root: str, yes: bool) -> int:
    """Returns the exit code."""
    found = documents.read(root)
    planned = update.plan(editor.agreement(), found, root)
    unclear = [(name, one) for name, instructions in found.items() for one in instructions if not one.clauses]
    _show("Not understood, and so not enforced:", unclear)
    _show(f"In {abide.FILE} already:", planned.kept)
    _show("New rules:", planned.added, with_clauses=True)
    if planned.removed:
        click.secho("Rules to remove, since their sentences are gone or have changed:", bold=True)
        click.echo("".join(f"  {one_line(sentence)}\n" for sentence in planned.removed))
    if planned.added or planned.removed:
        if not agrees(yes, f"Write these changes to {abide.FILE}?", "nothing was written"):
            click.echo("Nothing was written.")
            return 1
        editor.write_agreement(planned.content)
        click.echo(f"Wrote {abide.FILE}.")
    elif not os.path.exists(os.path.join(root, abide.FILE)):
        cause = (
            f"No instruction in {', '.join(found)} was understood" if found else "There is no AGENTS.md or CLAUDE.md"
        )
        click.echo(f"{one_line(cause)}, so abide has no rules yet.")
        click.echo(f'Write sentences such as "Never edit files in generated/" there, or under `rules` in {abide.FILE}.')
        editor.switch("abide", enabled=False, disabled=False)
        return 0
    else:
        click.echo(f"{abide.FILE} is up to date.")
    settings = loading.load(root, os.environ).settings.reflexes
    editor.switch("abide", enabled="abide" in settings.enable, disabled=False)
    if "abide" in loading.load(root, os.environ).settings.reflexes.disable:
        click.echo("abide is still off: your own settings or a variable disable it.")
        return 1
    click.echo("abide is on.")
    return 0


def _show(title: str, instructions: list[tuple[str, Instruction]], *, with_clauses: bool = False) -> None:
    if not instructions:
        return
    click.secho(title, bold=True)
    for name, one in instructions:
        click.echo(one_line(f"  {name}:{one.line}: {one.text}"))
        for clause in one.clauses if with_clauses else ():
            text = one_line(f"{clause['action']}: {_in_words(clause)}")
            click.echo(
                textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 6, break_on_hyphens=False)
            )
    click.echo()


def _in_words(clause: Conditions) -> str:
    def listed(key: str) -> str:
        return ", ".join(abide.as_list(clause[key]))

    if "path" in clause:
        return f"{_ACCESSES[clause.get('access')]} {listed('path')}"
    labels = {"command": "running", "flags": "with the flags", "branch": "on the branch", "exceptVia": "except through"}
    return " ".join(f"{label} {listed(key)}" for key, label in labels.items() if key in clause)
