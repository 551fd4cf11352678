"""The doctor's integrity check of each store. It only reads."""

import contextlib
import errno
import glob
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from cortex.config.installation import install_command
from cortex.config.paths import data_directory, project_directory
from cortex.config.trust import policy, settings
from cortex.fabric import storage as fabric_schema
from cortex.install import manifest
from cortex.install.findings import Finding, problem
from cortex.store import contents
from cortex.store.schema import MIGRATIONS
from cortex_prompts import abbreviate_list

_AGENTS_FORMAT = 1
_MOVE_AWAY = "End the agents that use it, and move it away together with its -wal and -shm files."


class Checked(NamedTuple):
    sound: dict[str, bool]  # for each store that exists, by its path
    findings: list[Finding]


class _NewerFormatError(Exception):
    pass


def examine(root: str) -> Checked:
    checked = Checked({}, [])
    for path, check, cure in _stores(root):
        if not os.path.lexists(path):
            continue
        found = None
        try:
            check(path)
        except _NewerFormatError as error:
            fix = f"Update your clone of Cortex, and run `{install_command()}`."
            found = problem(f"{path} was written by a newer Cortex (format {error})", fix)
        except (OSError, sqlite3.Error, ValueError) as error:
            found = _explained(path, error, cure)
        checked.sound[path] = found is None
        checked.findings.extend(filter(None, [found]))
    return checked


def _stores(root: str) -> Iterator[tuple[str, Callable[[str], object], str]]:
    """Each with its check, and what to do if it is damaged."""
    project, agents = project_directory(root), os.path.join(data_directory(), "agents")
    yield f"{project}/history.db", _history, f"{_MOVE_AWAY} Your files stay; the turns, their undo and `state` go."
    yield (
        f"{project}/fabric.db",
        _fabric,
        f"{_MOVE_AWAY} What was learned goes; `cortex fabric import` takes an export.",
    )
    yield settings.path(root), _record(settings.Record, settings.FORMAT), "Delete it, and run `cortex trust` again."
    yield (
        f"{project}/policy/ledger.json",
        _record(policy.Record, policy.FORMAT),
        "Check cortex.toml and .reflex/, which will then be accepted as they are, and delete it.",
    )
    yield (
        os.path.join(data_directory(), "wiring.json"),
        _record(manifest.Record, manifest.FORMAT),
        "Delete it. `cortex uninstall` may then leave empty settings files behind.",
    )
    yield f"{agents}/.engine/runs.db", _queue, f"{_MOVE_AWAY} Queued runs go; the agents and their records stay."
    for path in sorted(glob.glob(f"{glob.escape(agents)}/*/agent.json")):
        yield path, _agent, "Fix that file, or delete it."


def _explained(path: str, error: Exception, cure: str) -> Finding:
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return problem(f"{path} is locked by another process", "End that process, or try again when it is done.")
    if isinstance(error, OSError) or code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        why = getattr(error, "strerror", None) or error
        return problem(f"{path} cannot be used: {why}", "Make it, and its directory, yours to read and write.")
    return problem(f"{path} is damaged: {' '.join(str(error).split())[:400]}", cure)


@contextlib.contextmanager
def _database(path: str, newest: int | None) -> Iterator[sqlite3.Connection]:
    """Yields one snapshot of a database that has passed SQLite's own check."""
    if not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    with contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, timeout=5)) as connection:
        connection.execute("BEGIN")
        if newest is not None and (version := _version(connection)) > newest:
            raise _NewerFormatError(version)
        if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise ValueError(verdict)
        yield connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _history(path: str) -> None:
    with _database(path, len(MIGRATIONS)) as connection, contextlib.closing(sqlite3.connect(":memory:")) as model:
        for step in MIGRATIONS[: _version(connection)]:
            for statement in step:
                model.execute(statement)
        if missing := _tables(model) - _tables(connection):
            raise ValueError(f"it lacks the tables {', '.join(sorted(missing))}")
        if _version(connection) and (digests := set(contents.damaged(connection, os.path.dirname(path)))):
            changes = connection.execute("SELECT turn, path, old_content FROM changes")
            uses = [f"{os.fsdecode(name)} in turn {turn}" for turn, name, digest in changes if digest in digests]
            example = f"; do not undo {abbreviate_list(uses, 3)}" if uses else ""
            raise ValueError(f"{len(digests):,} of the file versions that undo needs are missing or altered{example}")


def _fabric(path: str) -> None:
    with _database(path, len(fabric_schema.MIGRATIONS)) as connection:
        if _version(connection):
            connection.execute("SELECT count(*) FROM reflexes")


def _queue(path: str) -> None:
    with _database(path, None):
        pass


def _record(kind: type, newest: int) -> Callable[[str], object]:
    def check(path: str) -> object:
        return msgspec.json.decode(_versioned(path, newest), type=kind)

    return check


def _agent(path: str) -> None:
    _versioned(path, _AGENTS_FORMAT)
    for run in sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/runs/*.json")):
        with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
            try:
                _versioned(run, _AGENTS_FORMAT)
            except ValueError as error:
                raise ValueError(f"its record runs/{os.path.basename(run)}: {error}") from None


def _versioned(path: str, newest: int) -> bytes:
    document = json.loads(content := Path(path).read_bytes())
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if isinstance(version := document.get("format"), int) and version > newest:
        raise _NewerFormatError(version)
    return content
