"""`fs.load`, `fs.update` and `fs.query`. Parser processes do the work, with `cortex.data`."""

import hashlib
import os
import shlex
from typing import Any

from msgspec.structs import replace

from cortex.config.settings import MIB
from cortex.effects import writing
from cortex.gate.decision import Decision, decide
from cortex.reflexes.policy import BuiltinRules
from cortex.session.handlers.context import Turn, handles
from cortex.session.handlers.text_files import FileChange, TextFile, read_text, write_all
from cortex.types import Operation, Verdict
from cortex.util.secrets import is_secret
from cortex_prompts import render
from cortex_sdk import wire

_MAX_RESULT = 32 * MIB
_NOTES_OF_A_KIND = 3
_SQL_SHOWN = 2000  # characters, in a question to the user


@handles(wire.LoadData, slow=True)
def load(turn: Turn, call: wire.LoadData, blob: bytes) -> Any:
    file, kind = _read(turn, call.path, quietly=False)
    data, notes = turn.parsers.call("cortex.data.files:load", (file.name, kind, file.text), turn.raise_if_over)
    for note in notes:
        if sum(text.endswith(note[-20:]) for text in list(turn.gate.notes)) < _NOTES_OF_A_KIND:
            turn.note(turn.mask(note))
    turn.handled += len(file.text)
    return data


@handles(wire.UpdateData, slow=True)
def update(turn: Turn, call: wire.UpdateData, blob: bytes) -> None:
    file, kind = _read(turn, call.path, quietly=True)
    text = turn.parsers.call("cortex.data.files:update", (file.name, kind, file.text, bytes(blob)), turn.raise_if_over)
    write_all(turn, [FileChange(file, text)])


def _read(turn: Turn, path: bytes, *, quietly: bool) -> tuple[TextFile, str]:
    """A data file, and its format. The name of a link counts before that of its target."""
    from cortex.data.formats import format_of
    from cortex.data.limits import MAX_MIB

    real = turn.gate.authorize(turn.gate.file_operation("read", path), quietly=True).paths[0]
    kind, name = format_of(os.fsdecode(path)) or format_of(real), turn.zones.short(real)
    if os.path.isfile(real):
        if kind is None:
            raise ValueError(render("data.unknown_format", name=name))
        if os.path.getsize(real) > MAX_MIB[kind] * MIB:
            raise ValueError(render("data.large_file", name=name, kind=kind, limit=MAX_MIB[kind]))
    return read_text(turn, path, quietly=quietly), kind or "JSON"


@handles(wire.QueryDatabase, slow=True)
def query(turn: Turn, call: wire.QueryDatabase, blob: bytes) -> Any:
    from cortex.effects import sqlite_files

    real = turn.gate.authorize(turn.gate.file_operation("read", call.path)).paths[0]
    request = _request(turn, real, call)
    if (rows := turn.parsers.call(sqlite_files.READ, request, turn.raise_if_over)) is not None:
        return rows
    with turn.gate.operation(_write_decision(turn, call)) as (op, _):
        real = op.paths[0]
        turn.tracker.before_change(Operation("write", tuple(real + suffix for suffix in sqlite_files.SIDE_FILES)))
        writing.make_directory(os.path.dirname(real), 0o777, parents=True)
        with writing.creating(real, 0o644, turn.umask):
            return sqlite_files.write(turn.shell, _request(turn, real, call), lambda: turn.over)


def _request(turn: Turn, real: str, call: wire.QueryDatabase) -> tuple[Any, ...]:
    """The fields of a `sql.Request`, whose module the host does not import."""
    limits = turn.settings.limits
    sizes = limits.listed, min(turn.max_file, _MAX_RESULT), int(limits.memory_mb * MIB)
    return real, turn.zones.short(real), call.sql, call.parameters, *sizes


def _write_decision(turn: Turn, call: wire.QueryDatabase) -> Decision:
    """The decision on writing the file, made stricter by what the rules for databases say of the SQL."""
    op = turn.gate.file_operation("write", call.path)
    sql = f"{call.sql} with {call.parameters!r}" if call.parameters else call.sql
    write = turn.gate.decide(replace(op, detail=_described(sql, is_secret(op.paths[0])), sql=sql))
    script = call.sql.encode()
    as_command = Operation("shell", command=shlex.join(["sqlite3", write.operation.paths[0]]), stdin=script)
    command = turn.gate.preview(as_command)
    if "agent-tools" in command.observed.rules:  # a step that may write needs no right to run commands
        command = decide(as_command, BuiltinRules(turn.zones, turn.settings).judge, turn.settings.mode)
    if "protect-databases" not in command.observed.rules:
        return write
    enforced, observed = _stricter(write.enforced, command.enforced), _stricter(write.observed, command.observed)
    return replace(write, enforced=enforced, observed=observed)


def _stricter(of_file: Verdict, of_sql: Verdict) -> Verdict:
    if of_file.action == "deny" or of_sql.action == "pass":
        return of_file.over(of_sql)
    rules = tuple(dict.fromkeys(of_sql.rules + of_file.rules))
    return replace(of_sql, rules=rules, matched="", operation=None).over(of_file)


def _described(text: str, is_hidden: bool) -> str:
    """What the user approves. A permit is tied to this text, so a digest stands in for whatever it leaves out."""
    if len(text) <= _SQL_SHOWN and not is_hidden:
        return f"SQL: {text}"
    start = "" if is_hidden else f"{text[:_SQL_SHOWN]}… "
    return f"SQL: {start}{len(text):,} characters, SHA-256 {hashlib.sha256(text.encode()).hexdigest()[:32]}"
