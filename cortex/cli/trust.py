"""`cortex trust` and `cortex allow`: the user's own word."""

import contextlib
import difflib
import json
import os

import click
import msgspec

from cortex.cli import terminal
from cortex.cli.common import directory_option, project_root
from cortex.config import loading, sources
from cortex.config.trust.files import SETTINGS, File
from cortex.config.trust.policy import AcceptedPolicy
from cortex.reflexes.policy import misspelled
from cortex.reflexes.project import launch
from cortex.reflexes.project.discovery import Found
from cortex.types import CortexError, NobodyToAsk
from cortex.util.masking import Masker, mask_settings
from cortex.util.terminal import one_line, printable

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@yes_option
@directory_option
def trust(yes: bool) -> int:
    """Accept the project's policy: looser settings, waiting changes, and what its reflexes ask for."""
    ledger = AcceptedPolicy(root := project_root())
    changes, trusted = ledger.proposed(), ledger.record.trusted
    files = {name: file for name, file in (ledger.record.accepted | changes).items() if file}
    loaded, found = loading.load(root, os.environ, files), Found(files)
    # Trusted settings may switch the confinement off, and then every reflex needs trust.
    is_unconfining = any(item.key == "confinement" for item in loaded.withheld)
    settings = msgspec.structs.replace(loaded.settings, confinement="off") if is_unconfining else loaded.settings
    kept = [own for own in found.reflexes if launch.is_trusted(own, found, trusted)]
    asking = [own for own in found.reflexes if own not in kept and launch.needs(own, settings)]
    if not (changes or loaded.withheld or asking):
        click.echo("Nothing is waiting for trust.")
        return 0
    if changes:
        click.echo("These changes appeared while one of the agent's commands ran:")
    for name, file in changes.items():
        show_file(name, file, ledger.record.accepted.get(name))
    if loaded.withheld:
        click.echo("These settings loosen the guard, and are ignored until you trust them:")
    for item in loaded.withheld:
        value = _masked(json.dumps(msgspec.to_builtins(item.value), ensure_ascii=False))
        click.echo(one_line(f"  {os.path.relpath(item.file, root)}: {item.key} = {value}"))
        for typo in misspelled(item.key, item.value):
            click.echo(one_line(f"    {typo}"))
    if asking:
        click.echo("These reflexes would do more than read:")
    for own in asking:
        click.echo(one_line(f"  {own.path}: {', '.join(launch.needs(own, settings))}"))
    if not agrees(yes, "Trust them?", "nothing was trusted"):
        click.echo("Nothing was trusted.")
        return 1
    ledger.accept(changes, {own.path: found.fingerprint(own) for own in (*kept, *asking)})
    loading.accept(root, loaded.withheld)
    click.echo("Trusted.")
    return 0


def agrees(yes: bool, question: str, otherwise: str) -> bool:
    try:
        return yes or terminal.confirm(question)
    except NobodyToAsk:
        raise CortexError(f"{otherwise}: there is no terminal to ask at; pass --yes to agree") from None


def show_file(name: str, file: File | None, earlier: File | None = None) -> None:
    """A new file whole, or else what has changed in it."""
    click.echo(
        click.style(one_line(f"{name} ({'changed' if file and earlier else 'new' if file else 'deleted'})"), bold=True)
    )
    lines = _lines(name, file) if file else []
    if lines is None:
        click.echo(f"  {len(file.content if file else b''):,} bytes that are not text")
        return
    if earlier:
        lines = [line.rstrip("\n") for line in difflib.unified_diff(_lines(name, earlier) or [], lines)][2:]
    for line in lines:
        click.echo(f"  | {printable(_masked(line) if name in SETTINGS else line)}")


def _masked(settings: str) -> str:
    return Masker(os.environ).mask(mask_settings(settings))


def _lines(name: str, file: File) -> list[str] | None:
    """None for what is not text. Settings are shown as they are read; for code, no encoding is guessed."""
    if name in SETTINGS:
        try:
            text = sources.decoded(file.content)
        except ValueError:
            return None
    elif file.content.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = file.content.decode("utf-16", "replace")
    elif b"\0" in file.content:
        return None
    else:
        text = file.content.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


@click.command()
@click.argument("permit", metavar="ID")
@directory_option
def allow(permit: str) -> None:
    """Allow one retry of a refused operation.

    A refusal gives its ID where nobody could be asked.
    """
    from cortex.store.database import Database
    from cortex.store.permits import Permits

    with contextlib.closing(Database(project_root())) as database:
        click.echo(f"Allowed once: {printable(Permits(database).grant(permit.strip()))}")
