"""The doctor's integrity check of every file in which Cortex keeps data.

The stores' own classes create, migrate or replace a file when they open it, and the doctor must change nothing. So each
file is opened read-only here, and checked with the same helpers for format versions.
"""

import contextlib
import errno
import glob
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from cortex.config import logins
from cortex.config.directories import data_directory
from cortex.config.installation import install_command
from cortex.config.paths import project_directory
from cortex.config.trust import policy
from cortex.fabric.storage import FabricDatabase
from cortex.install import manifest
from cortex.install.findings import Finding, problem
from cortex.store import contents
from cortex.store.database import Database, Migration, apply_migrations, checked_version
from cortex.util import log
from cortex.util.files import NewerFormatError, check_format, read_versioned
from cortex_prompts import abbreviate_list

_AGENTS_FORMAT = 1  # of `cortex.agents`, which this package may not import
_MOVE_AWAY = "End the agents that use it, and move it away together with its -wal and -shm files."


class Checked(NamedTuple):
    """What the check found."""

    sound: dict[str, bool]  # whether each store that exists is intact, by its path
    findings: list[Finding]


class _ExposedError(ValueError):
    """A file with secrets is not private."""


class _Store(NamedTuple):
    path: str
    check: Callable[[str], None]  # takes the path, and raises if something is wrong
    fix: str  # what the user should do if it is damaged


def examine(root: str) -> Checked:
    """Check the stores of the project at `root`, and those that all projects share."""
    checked = Checked({}, [])
    for store in _stores(root):
        if not os.path.lexists(store.path):
            continue
        try:
            store.check(store.path)
        except (NewerFormatError, OSError, sqlite3.Error, ValueError) as error:
            log.exception("%s failed its check", store.path)
            checked.findings.append(_finding(store, error))
            checked.sound[store.path] = False
        else:
            checked.sound[store.path] = True
    return checked


def _stores(root: str) -> Iterator[_Store]:
    project, agents = project_directory(root), os.path.join(data_directory(), "agents")
    yield _Store(
        f"{project}/history.db", _check_history, f"{_MOVE_AWAY} Your files stay; the turns, their undo and `state` go."
    )
    yield _Store(
        f"{project}/fabric.db",
        _check_fabric,
        f"{_MOVE_AWAY} What was learned goes; `cortex fabric import` takes an export.",
    )
    yield _Store(
        policy.TrustedSettings.path(root),
        _json_check(policy.TrustedSettings, policy.FORMAT),
        "Delete it, and run `cortex trust` again.",
    )
    yield _Store(
        f"{project}/policy/ledger.json",
        _json_check(policy.Ledger, policy.FORMAT),
        "Check cortex.toml and .reflex/, which will then be accepted as they are, and delete it.",
    )
    yield _Store(
        os.path.join(data_directory(), "wiring.json"),
        _json_check(manifest.Record, manifest.FORMAT),
        "Delete it. `cortex uninstall` may then leave empty settings files behind.",
    )
    yield _Store(
        f"{agents}/.engine/runs.db", _check_queue, f"{_MOVE_AWAY} Queued runs go; the agents and their records stay."
    )
    for path in sorted(glob.glob(f"{glob.escape(agents)}/*/agent.json")):
        yield _Store(path, _check_agent, "Fix that file, or delete it.")
    for path in logins.paths(logins.directory()):
        yield _Store(path, _check_login, "Delete it, and repeat the `cortex tools login` or `import` that made it.")


def _finding(store: _Store, error: Exception) -> Finding:
    if isinstance(error, NewerFormatError):
        return problem(str(error), f"Update your clone of Cortex, and run `{install_command()}`.")
    if isinstance(error, _ExposedError):
        return problem(str(error), "Run `chmod 600` on it.")
    path, code = store.path, getattr(error, "sqlite_errorname", "")
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return problem(f"{path} is locked by another process", "End that process, or try again when it is done.")
    if isinstance(error, OSError) or code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        why = getattr(error, "strerror", None) or error
        return problem(f"{path} cannot be used: {why}", "Make it, and its directory, yours to read and write.")
    return problem(f"{path} is damaged: {' '.join(str(error).split())[:400]}", store.fix)


@contextlib.contextmanager
def _read_only(path: str) -> Iterator[sqlite3.Connection]:
    """Yields a connection in a read transaction, so that all checks see the same data while others write."""
    if not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    with contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, timeout=5)) as connection:
        connection.execute("BEGIN")
        yield connection


def _check_integrity(connection: sqlite3.Connection) -> None:
    if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise ValueError(verdict)


def _check_tables(connection: sqlite3.Connection, applied: Sequence[Migration]) -> None:
    """Require every table that the same migrations make in an empty database."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        apply_migrations(model, applied)
        expected = {name for (name,) in model.execute(query)}
    if missing := expected - {name for (name,) in connection.execute(query)}:
        raise ValueError(f"it lacks the tables {', '.join(sorted(missing))}")


def _check_store(connection: sqlite3.Connection, path: str, migrations: Sequence[Migration]) -> int:
    """The checks that suit any `SqliteStore`. Returns its format version, which is 0 for an empty file."""
    version = checked_version(connection, path, migrations)
    _check_integrity(connection)
    _check_tables(connection, migrations[:version])
    return version


def _check_history(path: str) -> None:
    with _read_only(path) as connection:
        version = _check_store(connection, path, Database.migrations)
        if version and (digests := set(contents.damaged(connection, os.path.dirname(path)))):
            changes = connection.execute("SELECT turn, path, old_content FROM changes")
            uses = [f"{os.fsdecode(name)} in turn {turn}" for turn, name, digest in changes if digest in digests]
            example = f"; do not undo {abbreviate_list(uses, 3)}" if uses else ""
            raise ValueError(f"{len(digests):,} of the file versions that undo needs are missing or altered{example}")


def _check_fabric(path: str) -> None:
    with _read_only(path) as connection:
        _check_store(connection, path, FabricDatabase.migrations)


def _check_queue(path: str) -> None:
    """DBOS owns the format of this file, so only SQLite's own check applies."""
    with _read_only(path) as connection:
        _check_integrity(connection)


def _json_check(kind: type, supported: int) -> Callable[[str], None]:
    """A check that a file decodes as `kind`, in a format up to `supported`."""

    def check(path: str) -> None:
        try:
            if read_versioned(path, kind, supported) is None:  # a dangling link
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        except msgspec.ValidationError as error:
            raise ValueError(f"it is not a JSON object of the expected shape: {error}") from None

    return check


def _check_login(path: str) -> None:
    _json_check(logins.Login, logins.FORMAT)(path)
    if login := read_versioned(path, logins.Login, logins.FORMAT):
        try:
            msgspec.json.decode(login.record, type=dict[str, str])  # the tokens that `cortex tools import` has stored
        except msgspec.DecodeError:
            from cortex.effects.tools.oauth import check_record

            check_record(login)
    if (mode := os.stat(path).st_mode & 0o777) & 0o077:
        raise _ExposedError(f"{path} holds tokens, and other users may read it (mode {mode:o})")


def _check_agent(path: str) -> None:
    """Check a saved agent's definition, and the records of its runs."""
    _check_agent_file(path)
    for run in sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/runs/*.json")):
        with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
            try:
                _check_agent_file(run)
            except ValueError as error:
                raise ValueError(f"its record runs/{os.path.basename(run)}: {error}") from None


def _check_agent_file(path: str) -> None:
    """It uses `json`, since `read_versioned` refuses the byte order mark or lone surrogate that these may hold."""
    document = json.loads(Path(path).read_bytes())
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if isinstance(version := document.get("format"), int):
        check_format(path, version, _AGENTS_FORMAT)
