"""`cortex log` and `show`: list a project's turns, and print one."""

import contextlib
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import click

from cortex.cli.common import coloured, directory_option, json_option, print_json, project_root
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal, TurnRecord
from cortex.util.terminal import one_line, printable

if TYPE_CHECKING:
    from cortex.history.history import History

_MAX_ROWS = (1 << 63) - 1  # the largest integer that SQLite takes


@click.command()
@click.option("-n", "limit", type=click.IntRange(min=1), default=20, metavar="COUNT", help="How many turns [20].")
@click.option("--session", metavar="ID", help="Only this session's turns.")
@json_option
@directory_option
def log(limit: int, session: str | None, as_json: bool) -> None:
    """List the project's turns, newest first."""
    with _journal() as journal:
        turns = journal.turns(min(limit, _MAX_ROWS), session)
    if as_json:
        print_json([_summary(turn) for turn in turns])
    elif turns:
        _print_table(turns)
    else:
        click.echo("No turns yet.")


@click.command()
@click.argument("number", metavar="TURN", type=int)
@json_option
@directory_option
def show(number: int, as_json: bool) -> None:
    """Print a turn's program, operations, verdicts, diff and result."""
    with _journal() as journal, _history() as (history, mask):
        diff = history.diff(journal.turn(number).turn, mask)
        turn, entries = journal.turn(number), journal.entries(number)
    if as_json:
        print_json(_summary(turn) | {"text": turn.text, "operations": list(map(_operation, entries)), "diff": diff})
        return
    status = coloured(turn.status)
    click.echo(f"Turn {turn.turn}: {status}, {turn.duration:.2f} s, {_time(turn)}, session {one_line(turn.session)}")
    _print_section("Program", _highlighted(printable(turn.code), "python"))
    _print_section("Operations", "\n".join(map(_operation_lines, entries)))
    _print_section("Changed", "\n".join(map(one_line, turn.changed)))
    _print_section("Diff", _highlighted(printable(diff), "diff"))
    _print_section("Result", printable(turn.text))


@contextlib.contextmanager
def _journal() -> Iterator[Journal]:
    with contextlib.closing(Database(project_root())) as database:
        yield Journal(database)


def _history() -> contextlib.AbstractContextManager[tuple["History", Callable[[str], str]]]:
    """The project's history, and a function that masks secrets. `cortex log` does without this slow import."""
    from cortex.session.services import open_history

    return open_history(project_root())


def _summary(turn: TurnRecord) -> dict[str, object]:
    """A turn in `--json` output."""
    fields = ("turn", "session", "started", "status", "duration", "changed", "code")
    return {name: getattr(turn, name) for name in fields}


def _operation(entry: Entry) -> dict[str, object]:
    """An operation in `--json` output."""
    fields = ("at", "kind", "target", "action", "reason", "outcome", "exit_code", "output")
    rules = entry.rules.split(",") if entry.rules else []
    return {name: getattr(entry, name) for name in fields} | {"rules": rules}


def _print_table(turns: list[TurnRecord]) -> None:
    sessions = [_shortened(one_line(turn.session), 24) for turn in turns]
    number_width = max(len("TURN"), len(str(turns[0].turn)))
    status_width = max(len("STATUS"), *(len(turn.status) for turn in turns))
    session_width = max(len("SESSION"), *map(len, sessions))
    heading = (
        f"{'TURN':>{number_width}}  {'STARTED':19}  {'STATUS':{status_width}}  SECONDS  FILES  "
        f"{'SESSION':{session_width}}  "
    )
    program_width = max(shutil.get_terminal_size().columns - len(heading), 16) if sys.stdout.isatty() else 80
    click.secho(heading + "PROGRAM", bold=True)
    for turn, session in zip(turns, sessions, strict=True):
        program = _shortened(one_line(" ".join(turn.code[:1000].split())), program_width)
        click.echo(
            f"{turn.turn:{number_width}}  {_time(turn)}  {coloured(turn.status, status_width)}  "
            f"{turn.duration:7.2f}  {len(turn.changed):5}  {session:{session_width}}  {program}"
        )


def _operation_lines(entry: Entry) -> str:
    ends = [entry.outcome, "" if entry.exit_code is None else f"exit {entry.exit_code}"]
    ending = one_line(", ".join(filter(None, ends)))
    line = f"{coloured(entry.action, 6)} {entry.kind:6} {one_line(entry.target)}" + (f"  ({ending})" if ending else "")
    reason = f"{entry.rules.replace(',', ', ')}: {entry.reason}"
    return f"{line}\n{'':14}{one_line(reason)}" if entry.rules else line


def _print_section(title: str, body: str) -> None:
    if body:
        click.secho(f"\n{title}", bold=True)
        click.echo(textwrap.indent(body.rstrip("\n"), "  "))


def _highlighted(code: str, language: str) -> str:
    if not sys.stdout.isatty():
        return code
    from rich.console import Console
    from rich.syntax import Syntax

    console = Console(soft_wrap=True)
    with console.capture() as captured:
        console.print(Syntax(code, language, theme="ansi_dark").highlight(code))
    return captured.get()


def _time(turn: TurnRecord) -> str:
    return f"{datetime.fromtimestamp(turn.started):%Y-%m-%d %H:%M:%S}"


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
