"""`cortex fabric`: create, list, train, prune, export and import a project's learned responses and saved programs."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator

import click
from msgspec.structs import asdict

from cortex.cli.common import directory_option, json_option, print_json, project_root, start_directory, warn
from cortex.effects import writing
from cortex.fabric import Fabric, Reflex, canonical_json, import_export, project_fabric, saved_programs
from cortex.fabric.fabric import table_of
from cortex.feedback import approvals, learning, wording
from cortex.feedback.knowledge import Knowledge
from cortex.feedback.traces import events_in
from cortex.policy.engine import PolicyEngine
from cortex.policy.project_secrets import project_mask
from cortex.policy.suggestions import SuggestionRules
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util.terminal import one_line

_SHOWN = 200  # characters of a situation, and of a response
_type_option = click.option(
    "--type",
    "kind",
    type=click.Choice(list(canonical_json.TYPES), case_sensitive=False),
    help="Only learned responses of this type.",
)


@click.group()
@directory_option
def fabric() -> None:
    """See and manage what this project has learned."""


@fabric.command()
@json_option
@directory_option
def init(as_json: bool) -> None:
    """Create this project's fabric. One that exists is kept as it is."""
    with contextlib.closing(Database(project_root())) as database:
        is_new = not database.has_fabric()
    with _open() as store:
        count, path = len(store.reflexes()), table_of(store).database.path
    if as_json:
        print_json({"created": is_new, "reflexes": count, "path": path})
    elif is_new:
        click.echo(f"Created {one_line(path)}\nSessions now fill it. To learn from earlier ones: cortex fabric train")
    else:
        click.echo(f"{one_line(path)} exists already. Learned responses: {count:,}.")


@fabric.command("list")
@_type_option
@json_option
@directory_option
def list_(kind: str | None, as_json: bool) -> None:
    """List learned responses and saved programs, the strongest first."""
    with _open() as store:
        reflexes = store.reflexes(kind)
        _print(reflexes, {} if as_json else _in_words(store, reflexes), as_json, "Nothing has been learned yet.")
        if kind in (None, "M") and not as_json:
            _print_proposals(store)


@fabric.command()
@json_option
@directory_option
def stats(as_json: bool) -> None:
    """Count the learned responses of each type."""
    with _open() as store:
        reflexes, path = store.reflexes(), table_of(store).database.path
    types = {kind: _totals([reflex for reflex in reflexes if reflex.type == kind]) for kind in canonical_json.TYPES}
    if as_json:
        print_json({**_totals(reflexes), "types": types, "path": path})
        return
    click.secho(f"{'TYPE':26}" + "".join(f"{title.upper():>10}" for title in _totals([])), bold=True)
    for kind, totals in types.items():
        click.echo(f"{kind}  {canonical_json.TYPES[kind]:23}" + "".join(f"{count:10,}" for count in totals.values()))
    click.echo(f"\nStore: {one_line(path)}")
    with _open() as store:
        _print_proposals(store)


@fabric.command()
@click.argument("files", nargs=-1)
@json_option
@directory_option
def train(files: tuple[str, ...], as_json: bool) -> None:
    """Learn from the journal, or from FILES of events. Nothing counts twice."""
    sessions = [list(events_in(_read(file), file)) for file in files]
    with _open() as store, _with_rules(store) as knowledge:
        if files:
            done = learning.train_on_events(knowledge, sessions)
        else:
            with contextlib.closing(Database(knowledge.root)) as database:
                done = learning.train_on_journal(knowledge, database)
    summary = f"Events read: {done.events:,}. Outcomes learned: {done.learned:,}. Counted before: {done.known:,}."
    click.echo(json.dumps(done._asdict()) if as_json else summary)


@fabric.command()
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@json_option
@directory_option
def maintain(dry_run: bool, as_json: bool) -> None:
    """Remove the learned responses and saved programs whose strength is under 0.25."""
    with _open() as store:
        weak = table_of(store).weak()
        words = _in_words(store, weak)  # now, since a caption goes with its response
        if not dry_run:
            weak = table_of(store).remove(lambda: [one for one in table_of(store).weak() if one.id in words])
    if weak and not as_json:
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(weak):,}:")
    _print(weak, words, as_json, "Nothing is weak enough to remove.")


@fabric.command()
@click.argument("targets", metavar="[ID or NAME]...", nargs=-1)
@_type_option
@click.option("--all", "everything", is_flag=True, help="Forget everything.")
@json_option
@directory_option
def forget(targets: tuple[str, ...], kind: str | None, everything: bool, as_json: bool) -> None:
    """Remove learned responses by their ID, or saved programs by their NAME."""
    if bool(targets) == bool(kind or everything):
        raise click.UsageError("give either IDs and names, or --type, or --all")

    def choose() -> list[Reflex]:
        if not targets:
            return store.reflexes(kind)
        return list({reflex.id: reflex for target in targets for reflex in _named(store, target)}.values())

    with _open() as store:
        gone = table_of(store).remove(choose)
    click.echo(json.dumps({"forgotten": len(gone)}) if as_json else f"Forgot {len(gone):,}.")


@fabric.command()
@click.argument("file", required=False)
@click.option(
    "--program", "name", metavar="NAME", help=f"Write this saved program to {saved_programs.DIRECTORY}/ instead."
)
@json_option
@directory_option
def export(file: str | None, name: str | None, as_json: bool) -> None:
    """Write all learned responses as JSON to FILE or standard output, with secrets masked."""
    if name is not None and file:
        raise click.UsageError("give either a FILE or --program NAME")
    root = project_root()
    with _open() as store:
        if name is not None:
            path, content = os.path.join(root, saved_programs.DIRECTORY, f"{name}.py"), _program_file(store, root, name)
        else:
            content = json.dumps(import_export.exported(store, root, _mask()), indent=1) + "\n"
            if not file or file == "-":
                click.echo(content, nl=False)
                return
            path = os.path.realpath(os.path.join(start_directory(), file))
    writing.write(path, content.encode())
    click.echo(json.dumps({"path": path}) if as_json else f"Wrote {one_line(path)}")


@fabric.command("import")
@click.argument("file")
@json_option
@directory_option
def import_(file: str, as_json: bool) -> None:
    """Add the learned responses in FILE (or - for standard input). They start with no hits."""
    entries = import_export.parse(_read(file), file)
    with _open() as store:
        done = import_export.add_entries(store, project_root(), entries)
    summary = f"Added, with no record yet: {done.added:,}. Here already: {done.known:,}."
    click.echo(json.dumps(done._asdict()) if as_json else summary)


def _open() -> Fabric:
    return project_fabric(project_root(), on_notice=warn)


@contextlib.contextmanager
def _with_rules(store: Fabric) -> Iterator[Knowledge]:
    with PolicyEngine(project_root()) as engine:
        yield Knowledge(store, engine.root, SuggestionRules(engine), engine.mask)


def _print_proposals(store: Fabric) -> None:
    if store.reflexes("M"):
        with _with_rules(store) as knowledge:
            for proposal in approvals.proposals(knowledge):
                click.echo(f"\n{proposal}")


def _mask() -> Callable[[str], str]:
    return project_mask(project_root())


def _read(file: str) -> bytes:
    if file == "-":
        return sys.stdin.buffer.read()
    try:
        with open(os.path.join(start_directory(), file), "rb") as opened:
            return opened.read()
    except OSError as error:
        raise CortexError(f"{file}: {error.strerror}") from None


def _named(store: Fabric, target: str) -> list[Reflex]:
    """The record with this id, or else those of the program with this name."""
    is_id = target.isascii() and target.isdigit() and len(target) < 19
    found = table_of(store).select("id = ?", (int(target),)) if is_id else []
    if not (found := found or store.reflexes("C", {"program": target})):
        raise CortexError(f"no learned response or saved program is called {target!r}; see `cortex fabric list`")
    return found


def _program_file(store: Fabric, root: str, name: str) -> str:
    """The text of a saved program as a file, with secrets masked."""
    if not (saved_programs.is_name(name) and (program := saved_programs.SavedPrograms(store, root).find(name))):
        raise CortexError(f"no program is saved as {name!r}; see `cortex fabric list --type C`")
    if (masked := _mask()(plain := saved_programs.as_file(program))) != plain:
        warn("a secret in the program was masked; make it an input before you run the file")
    return masked


def _totals(reflexes: list[Reflex]) -> dict[str, int]:
    summed = {name: sum(getattr(one, name) for one in reflexes) for name in ("served", "hardened", "hits", "misses")}
    return {"reflexes": len(reflexes), **summed}


def _in_words(store: Fabric, reflexes: list[Reflex]) -> dict[int, wording.Wording]:
    with contextlib.closing(Database(project_root())) as database:
        found = wording.in_words(store, reflexes, database, _mask())
    return {reflex.id: words for reflex, words in zip(reflexes, found, strict=True)}


def _print(reflexes: list[Reflex], words: dict[int, wording.Wording], as_json: bool, if_none: str) -> None:
    mask = _mask()
    if reflexes and not as_json:
        click.secho(f"{'ID':>5}  TYPE  STRENGTH  HITS  MISSES  {'STATE':8}  WHEN -> RESPONSE", bold=True)
    elif not as_json:
        click.echo(if_none)
    for reflex in reflexes:
        if as_json:
            shown = {name: import_export.redacted(getattr(reflex, name), mask) for name in ("features", "response")}
            print_json(asdict(reflex) | shown)
            continue
        state = "hardened" if reflex.hardened else "served" if reflex.served else "learning"
        what = " -> ".join(_short(wording.as_text(phrase)) for phrase in words[reflex.id])
        record = f"{reflex.strength:8.2f}  {reflex.hits:4}  {reflex.misses:6}"
        click.echo(f"{reflex.id:5}  {reflex.type:4}  {record}  {state:8}  {what}")


def _short(text: str) -> str:
    return one_line(text if len(text) <= _SHOWN else text[: _SHOWN - 1] + "…")
