"""`cortex diff`: the net change of a session, or of every session from some turn on."""

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from cortex.cli.common import directory_option, json_option, path_patterns, print_json, project_root, warn
from cortex.store.database import Database
from cortex.store.sessions import SessionIndex
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:
    from cortex.history.review.patches import FileDiff
    from cortex.history.review.review import Review

_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MAX_WARNINGS = 20  # the patch and `--json` have all
_WIDEST_NAME = 60  # of those that `--stat` lines up


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--session", metavar="ID", help="This session's turns. The default is the last to change a file.")
@click.option("--since", type=int, metavar="N", help="From before turn N. Without --session, of every session.")
@click.option("--stat", is_flag=True, help="Only list the files, with their added and removed lines.")
@json_option
@directory_option
def diff(paths: tuple[str, ...], session: str | None, since: int | None, stat: bool, as_json: bool) -> None:
    """Print a session's net change, as a patch for git apply.

    Each PATH is a file, a directory or a glob. What has been undone or rolled back is not shown.
    """
    from cortex.session.services import open_history

    root, patterns = project_root(), path_patterns(paths)
    is_patch = not stat and (as_json or not sys.stdout.isatty())
    with open_history(root) as (history, mask), contextlib.closing(Database(root)) as database:
        history.recover()
        index = SessionIndex(database)
        sessions = _chosen_sessions(index, session, since)
        found = history.review(mask, sessions, since, patterns, "patch" if is_patch else "readable")
        everyone = list(index.changing_sessions(since or 0))
        if session is None:
            _explain_choice(index, found, sessions or everyone, since)
    if as_json:
        summary = {"sessions": sessions or everyone, "turns": found.turns, "notes": found.notes}
        print_json(summary | {"files": list(map(_file, found.files))} | ({} if stat else {"diff": found.patch()}))
    elif stat:
        _print_counts(found.files)
    elif is_patch:
        sys.stdout.buffer.write(found.patch().encode())  # click would strip escape codes from the files' lines
        sys.stdout.buffer.flush()
    else:
        click.echo("".join(map(_coloured, found.files)), nl=False)
    warnings = [*found.notes, *(file.omission for file in found.files if file.left_out and is_patch)]
    for warning in warnings[:_MAX_WARNINGS]:
        warn(warning)
    if len(warnings) > _MAX_WARNINGS:
        warn(render("review.more_notes", count=f"{len(warnings) - _MAX_WARNINGS:,}"))
    if not found.files:
        warn(render("review.no_net_change", where=f" in {abbreviate_list(paths)}" if paths else ""))


def _chosen_sessions(index: SessionIndex, session: str | None, since: int | None) -> list[str]:
    """No session stands for all of them."""
    if session is not None:
        if not index.has(session):
            raise CortexError(render("review.no_session", session=repr(session)))
        return [session]
    if since is not None or not (changing := list(index.changing_sessions())):
        return []
    return [changing[0], *index.companions(changing[0], changing[1:])]


def _explain_choice(index: SessionIndex, found: "Review", sessions: list[str], since: int | None) -> None:
    if found.turns and sessions:
        first, last = found.turns[0], found.turns[-1]
        turns = f"turn {first}" if first == last else f"turns {first} to {last}"
        warn(render("review.chosen", turns=turns, sessions=_named(sessions)))
    changing = index.changing_sessions()
    if since is None and (others := [name for name in changing if name not in sessions]):
        warn(render("review.other_sessions", sessions=_named(others), turn=min(changing.values())))


def _named(sessions: list[str]) -> str:
    return f"the session{'s' * (len(sessions) > 1)} {abbreviate_list(sessions, 4)}"


def _file(file: "FileDiff") -> dict[str, object]:
    """A file in `--json` output."""
    fields = ("path", "old_path", "status", "added", "removed")
    return {name: getattr(file, name) for name in fields} | {"binary": file.is_binary, "left_out": file.left_out}


def _coloured(file: "FileDiff") -> str:
    header, hunk_start, rest = printable(file.readable()).partition("\n@@")
    lines = (hunk_start + rest).split("\n")[1:-1]
    styled = [click.style(line, fg=colour) if (colour := _LINE_COLOURS.get(line[:1])) else line for line in lines]
    return "\n".join([click.style(header.rstrip("\n"), bold=True), *styled, ""])


def _print_counts(files: list["FileDiff"]) -> None:
    names = [one_line(" -> ".join(dict.fromkeys((file.old_path, file.path)))) for file in files]
    width = max((len(name) for name in names if len(name) <= _WIDEST_NAME), default=0)
    for name, file in zip(names, files, strict=True):
        remarks = [{"added": "new", "deleted": "deleted"}.get(file.status, "")]
        if file.old.mode and file.new.mode and file.old.mode != file.new.mode:
            remarks.append(f"mode {file.new.mode & 0o777:o}")
        remarks.append(file.left_out.replace("_", " ") or ("binary" if file.is_binary and not file.hunks else ""))
        counts = f"{click.style(f'+{file.added}', fg='green')} {click.style(f'-{file.removed}', fg='red')}"
        remark = ", ".join(filter(None, remarks))
        parts = [name.ljust(width) + " ", counts if file.hunks else "", remark and f"({remark})"]
        click.echo(" ".join(filter(None, parts)).rstrip())
    if files:
        count = len({file.path for file in files})
        added, removed = sum(file.added for file in files), sum(file.removed for file in files)
        click.echo(f"{count:,} file{'s' * (count > 1)} changed, +{added:,} -{removed:,}")
