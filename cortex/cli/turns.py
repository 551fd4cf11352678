"""`cortex log` and `show`: list a project's turns, and print one."""

import contextlib
import shutil
import sys
import textwrap
from datetime import datetime

import click

from cortex.cli.common import (
    coloured,
    directory_option,
    json_option,
    path_patterns,
    print_json,
    project_history,
    project_root,
)
from cortex.store.changes import ChangeLog
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal, TurnRecord
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable


@click.command()
@click.option("-n", "limit", type=click.IntRange(min=1), default=20, metavar="COUNT", help="How many turns [20].")
@click.option("--session", metavar="ID", help="Only this session's turns.")
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Only turns that changed this path or glob.")
@click.option("--status", "statuses", metavar="STATUS", multiple=True, help="Only turns with this status.")
@click.option("--rule", "rules", metavar="ID", multiple=True, help="Only turns in which this rule or group fired.")
@json_option
@directory_option
def log(
    limit: int,
    session: str | None,
    paths: tuple[str, ...],
    statuses: tuple[str, ...],
    rules: tuple[str, ...],
    as_json: bool,
) -> None:
    """List the project's turns, newest first.

    A turn must pass every filter. A filter that is given twice takes either value.
    """
    from cortex.history import turn_search

    statuses = tuple(map(turn_search.status_named, statuses))
    patterns = path_patterns(paths) if paths else []
    _record_jobs()
    with _database() as database:
        journal = Journal(database)
        named = turn_search.rules_named(rules, journal, project_root())
        turns = turn_search.find(database, turn_search.TurnFilter("", patterns, statuses, named, session), limit)
        has_turns = bool(turns or journal.turns(1))
        in_git = {turn.turn: ChangeLog(database).git_changes(turn.turn) for turn in turns}
    if as_json:
        print_json([_summary(turn, in_git[turn.turn]) for turn in turns])
    elif turns:
        _print_table(turns, in_git)
    else:
        click.echo("No turn matches." if has_turns else "No turns yet.")


@click.command()
@click.argument("number", metavar="TURN", type=int)
@click.option("--all", "show_all", is_flag=True, help="List every read, such as those of .pyc files.")
@json_option
@directory_option
def show(number: int, show_all: bool, as_json: bool) -> None:
    """Print a turn's program, operations, verdicts, diff and result."""
    from cortex.report.operations import Folded, fold, is_runtime_read

    with _database() as database, project_history() as (history, mask):
        journal = Journal(database)
        diff = history.diff(journal.turn(number).turn, mask)
        turn, entries = journal.turn(number), journal.entries(number)
        in_git = ChangeLog(database).git_changes(number)
    if as_json:
        operations = [_operation(entry) for entry in entries if show_all or not is_runtime_read(entry)]
        details = {"text": turn.text, "operations": operations, "folded": len(entries) - len(operations), "diff": diff}
        print_json(_summary(turn, in_git) | details)
        return
    status = coloured(turn.status)
    click.echo(f"Turn {turn.turn}: {status}, {turn.duration:.2f} s, {_time(turn)}, session {one_line(turn.session)}")
    _print_section("Program", _highlighted(printable(turn.code), "python"))
    folded = Folded(entries, "") if show_all else fold(entries)
    rest = [f"{one_line(folded.summary)} --all lists them."] if folded.summary else []
    _print_section("Operations", "\n".join([*map(_operation_lines, folded.entries), *rest]))
    _print_section("Changed", "\n".join(map(one_line, turn.changed)))
    _print_section("Changed in git", "\n".join(map(one_line, in_git)))
    _print_section("Diff", _highlighted(printable(diff), "diff"))
    _print_section("Result", printable(turn.text))


def _record_jobs() -> None:
    """What a background job has written since its session's last turn is in no turn until somebody asks."""
    with _database() as database:
        has_jobs = database.execute("SELECT 1 FROM jobs LIMIT 1")
    if has_jobs:
        # A full disk must not hide the log.
        with contextlib.suppress(CortexError, OSError), project_history() as (history, _):
            history.recover()


def _database() -> "contextlib.closing[Database]":
    return contextlib.closing(Database(project_root()))


def _summary(turn: TurnRecord, in_git: list[str]) -> dict[str, object]:
    """A turn in `--json` output."""
    fields = ("turn", "session", "started", "status", "duration", "changed", "code")
    return {name: getattr(turn, name) for name in fields} | {"git": in_git}


def _operation(entry: Entry) -> dict[str, object]:
    """An operation in `--json` output."""
    fields = ("at", "kind", "target", "action", "reason", "outcome", "exit_code", "output")
    rules = entry.rules.split(",") if entry.rules else []
    return {name: getattr(entry, name) for name in fields} | {"rules": rules}


def _print_table(turns: list[TurnRecord], in_git: dict[int, list[str]]) -> None:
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
        files = f"{len(turn.changed)}{'+git' * bool(in_git[turn.turn])}"
        click.echo(
            f"{turn.turn:{number_width}}  {_time(turn)}  {coloured(turn.status, status_width)}  "
            f"{turn.duration:7.2f}  {files:>5}  {session:{session_width}}  {program}"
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
