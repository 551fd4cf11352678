"""DBOS's database: a SQLite file in the data directory, or the PostgreSQL server that CORTEX_DATABASE_URL names.

It holds the queues, the cron schedules and the checkpoints of recent runs. What lasts is in `records` and `events`.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import dbos
import sqlalchemy as sa
from dbos import DBOS, DBOSClient, Serializer, WorkflowStatus

from cortex.agents import repository
from cortex.agents.engine.records import FORMAT
from cortex.types import CortexError
from cortex.util.locks import FileLock

VARIABLE = "CORTEX_DATABASE_URL"
APPLICATION = "cortex"
# By default DBOS derives this from the source code, and an upgrade would strand every unfinished run.
VERSION = f"format-{FORMAT}"


class DatabaseError(CortexError):
    """The database cannot be reached or used."""


class Json(Serializer):
    """Stores values as JSON. With DBOS's default, pickle, whoever can write to the database could run code."""

    def name(self) -> str:
        return "cortex_json"

    def serialize(self, data: Any) -> str:
        return json.dumps({"error": str(data)} if isinstance(data, Exception) else {"data": data}, default=str)

    def deserialize(self, serialized_data: str) -> Any:
        found = json.loads(serialized_data)
        return found["data"] if "data" in found else CortexError(found["error"])


def directory() -> str:
    """Where the engine keeps its own files. No agent's id starts with a dot."""
    return str(repository.root() / ".engine")


def zones_directory() -> str:
    """Where `cron.zone_key` keeps the time zones that have no name."""
    return os.path.join(os.path.realpath(directory()), "zones")


def lock(name: str) -> FileLock:
    """A lock among the processes that share the data directory."""
    return FileLock(directory(), name)


class EngineDatabase:
    """Opens the database, creating or migrating it as needed. `client` queries it without launching DBOS."""

    def __init__(self) -> None:
        self.url = _url()
        self.is_local = self.url.get_backend_name() == "sqlite"
        self.address = self.url.render_as_string(hide_password=False)
        os.makedirs(directory(), mode=0o700, exist_ok=True)
        with self.translating_errors(), lock("migrating").held():
            self._prepare()
            DBOS.migrate(self.address)
            self.client = DBOSClient(
                system_database_url=self.address,
                serializer=Json(),
                application_name=APPLICATION,
                retry_connection_errors=False,
            )
            versions = {found["version_name"] for found in self.client.list_application_versions()}
        if others := versions - {VERSION}:
            self.close()
            raise DatabaseError(f"{self.name} holds runs in {min(others)}, which needs a newer Cortex")

    @property
    def name(self) -> str:
        """The path or address to show. It leaves out the password, and the query, which may hold one."""
        return str(self.url.database if self.is_local else self.url.set(drivername="postgresql", query={}))

    def workflows(self, **filters: Any) -> list[WorkflowStatus]:
        """The workflows that match DBOS's `list_workflows` filters, without their inputs and outputs."""
        return self.client.list_workflows(load_input=False, load_output=False, **filters)

    def close(self) -> None:
        self.client.destroy()

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn the errors of DBOS and of the drivers into a one-line DatabaseError."""
        try:
            yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error, dbos.error.DBOSException) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DatabaseError(f"cannot use the agents' database {self.name}: {cause}") from None

    def _prepare(self) -> None:
        """Check SQLite's version, and switch the file to write-ahead logging."""
        if not self.is_local:
            return
        if sqlite3.sqlite_version_info < (3, 35):  # DBOS uses syntax that came with it
            found = f"this Python has SQLite {sqlite3.sqlite_version}, and saved agents need 3.35"
            raise DatabaseError(f"{found}: install Cortex with a Python from uv or conda-forge, or set {VARIABLE}")
        with contextlib.closing(sqlite3.connect(self.name, timeout=30)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")


def _url() -> sa.URL:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return sa.URL.create("sqlite", database=os.path.join(directory(), "runs.db"))
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql") and url.database:
            return url.set(drivername="postgresql+psycopg", query={"connect_timeout": "5", **url.query})
    raise DatabaseError(f"{VARIABLE} must look like postgresql://USER:PASSWORD@HOST/DATABASE, or be unset for SQLite")
