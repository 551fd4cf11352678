"""Run a script of SQL on an open SQLite connection: all of it or none, within limits, and on that database alone."""

import re
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from cortex.data.names import distinct
from cortex_prompts import abbreviate_list, render

Rows = list[dict[str, Any]]
Parameters = list[Any] | dict[str, Any]

_COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(rf"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^]]*+]?|{_COMMENT}|[;?]""", re.DOTALL)
_BLANK = re.compile(rf"(?:[\s;\ufeff]++|{_COMMENT})*+", re.DOTALL)
# SQLite ignores or refuses these inside a transaction, so they run before it or after it.
_BEFORE = re.compile(r"(?i)pragma\s+(?:\w+\.)?(?:foreign_keys|synchronous|page_size|auto_vacuum|temp_store)\s*[=(]")
_AFTER = re.compile(r"(?is)vacuum\b(?!.*\binto\b)|pragma\s+(?:\w+\.)?(?:journal_mode\s*[=(]|wal_checkpoint)")
_REFUSED_PRAGMAS = (
    "temp_store_directory",
    "data_store_directory",
    "locking_mode",
    "hard_heap_limit",
    "soft_heap_limit",
)
_REFUSED_FUNCTIONS = ("load_extension", "fts3_tokenizer")
# On a read-only connection these may do nothing, where any other write fails.
_QUIET_WRITES = ("wal_checkpoint", "optimize", "incremental_vacuum")
_OWN_TRANSACTION = {
    "BEGIN": ("SAVEPOINT cortex_script",),
    "COMMIT": ("RELEASE cortex_script",),
    "ROLLBACK": ("ROLLBACK TO cortex_script", "RELEASE cortex_script"),
}
_VALUE_SIZE = 16  # bytes that each value counts as, besides its text


class Request(NamedTuple):
    path: str  # the real one
    name: str  # for messages
    sql: str
    parameters: Parameters
    max_rows: int
    max_bytes: int  # of the result
    max_memory: int


class NeedsWriting(Exception):
    """A statement would write, and the connection is only for reading."""


class Script:
    """One run of a request's statements. `run` leaves a failed transaction open, so close the connection then."""

    def __init__(self, connection: sqlite3.Connection, request: Request, *, may_write: bool) -> None:
        self._connection, self._request, self._may_write = connection, request, may_write
        self._refusal: Exception | None = None
        self._boundary: str | None = None  # "BEGIN", "COMMIT" or "ROLLBACK", if the present statement is one
        self._is_in_body = False
        self._depth = 0  # of the script's own BEGINs

    def run(self) -> Rows:
        """The rows of the last statement that has a result."""
        statements = _with_parameters(list(split(self._request.sql)), self._request.parameters)
        after = [one for one in statements if _AFTER.match(one[0])]
        body = [one for one in statements if not _AFTER.match(one[0])]
        self._connection.set_authorizer(self._authorize)
        rows = None
        while body and _BEFORE.match(body[0][0]):
            self._execute(*body.pop(0))
        self._connection.execute("BEGIN IMMEDIATE" if self._may_write and body else "BEGIN")
        for statement in body:
            self._is_in_body = True
            found = self._execute(*statement)
            self._is_in_body = False
            self._follow_boundary()
            rows = rows if found is None else found
        if self._depth:
            raise ValueError(render("data.open_transaction"))
        self._connection.execute("COMMIT")
        for statement in after:
            found = self._execute(*statement)
            rows = found if rows is None else rows
        return rows or []

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        word = (first or "").lower()
        if action == sqlite3.SQLITE_TRANSACTION and self._is_in_body:
            self._boundary = first
            return sqlite3.SQLITE_IGNORE
        if action == sqlite3.SQLITE_ATTACH and first not in ("", ":memory:"):  # a plain VACUUM attaches ""
            self._refusal = ValueError(render("data.other_file"))
        elif action == sqlite3.SQLITE_FUNCTION and second in _REFUSED_FUNCTIONS:
            self._refusal = ValueError(render("data.refused_sql", what=f"{second}()"))
        elif action == sqlite3.SQLITE_PRAGMA and word in _REFUSED_PRAGMAS and second is not None:
            self._refusal = ValueError(render("data.refused_sql", what=f"PRAGMA {word}"))
        elif action == sqlite3.SQLITE_PRAGMA and not self._may_write:
            is_write = word in _QUIET_WRITES or (word == "journal_mode" and second is not None)
            self._refusal = NeedsWriting() if is_write else None
        return sqlite3.SQLITE_DENY if self._refusal else sqlite3.SQLITE_OK

    def _follow_boundary(self) -> None:
        """The script's own transaction becomes a savepoint, so that a later failure still takes it back."""
        boundary, self._boundary = self._boundary, None
        if boundary == "ROLLBACK" and not self._depth:
            raise ValueError(render("data.open_transaction"))
        if boundary == "BEGIN" or (boundary and self._depth):
            self._depth += 1 if boundary == "BEGIN" else -1
            for statement in _OWN_TRANSACTION[boundary]:
                self._connection.execute(statement)

    def _execute(self, statement: str, parameters: Parameters) -> Rows | None:
        try:
            cursor = self._connection.execute(statement, parameters)
            return self._rows(cursor) if cursor.description else None
        except sqlite3.Error as error:
            if self._refusal:
                raise self._refusal from None
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_READONLY and not self._may_write:
                raise NeedsWriting from None
            if code == sqlite3.SQLITE_ERROR:
                raise ValueError(f"{self._request.name}: {error}.{self._hint(str(error), statement)}") from None
            raise

    def _rows(self, cursor: sqlite3.Cursor) -> Rows:
        request, rows, size = self._request, Rows(), 0
        columns = distinct([column[0] for column in cursor.description])
        for row in cursor:
            size += sum(_VALUE_SIZE + (len(value) if isinstance(value, (str, bytes)) else 0) for value in row)
            if len(rows) == request.max_rows:
                raise ValueError(render("data.too_many_rows", name=request.name, limit=f"{request.max_rows:,}"))
            if size > request.max_bytes:
                raise ValueError(render("data.large_result", name=request.name, limit=f"{request.max_bytes / 2**20:g}"))
            rows.append(dict(zip(columns, row, strict=True)))
        return rows

    def _hint(self, problem: str, statement: str) -> str:
        """What the database does have, after an error about a name that it lacks."""
        if "VACUUM" in problem:  # only VACUUM INTO is run inside the transaction, where it must fail
            return " " + render("data.other_file")
        if statement.startswith("."):
            return " " + render("data.dot_command")
        if not re.search("no such (table|column|view)|has no column", problem):
            return ""
        listing = (
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"
        )
        tables = [name for (name,) in self._connection.execute(listing)]
        named = [name for name in tables if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", statement)]
        if "column" in problem and named:
            return " " + render("data.columns", tables="; ".join(map(self._with_columns, named[:8])))
        return " " + render("data.tables", tables=abbreviate_list(tables, 60) or "none")

    def _with_columns(self, table: str) -> str:
        try:
            found = self._connection.execute("SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1", (table,))
            return f"{table}({abbreviate_list([name for (name,) in found], 60)})"
        except sqlite3.OperationalError:  # a view of a table that is gone
            return table


def split(sql: str) -> Iterator[str]:
    """The statements, each without the comments before it."""
    start = _after_blanks(sql, 0)
    for token in _TOKEN.finditer(sql):
        # A trigger's body has semicolons too.
        if token[0] == ";" and token.start() >= start and sqlite3.complete_statement(sql[start : token.end()]):
            yield sql[start : token.end()]
            start = _after_blanks(sql, token.end())
    if start < len(sql):
        yield sql[start:]


def _after_blanks(sql: str, position: int) -> int:
    blank = _BLANK.match(sql, position)
    return blank.end() if blank else position


def _with_parameters(statements: list[str], parameters: Parameters) -> list[tuple[str, Parameters]]:
    """Several statements share named parameters, and take positional ones in turn."""
    if len(statements) == 1 or isinstance(parameters, dict):
        return [(statement, parameters) for statement in statements]
    shares: list[tuple[str, Parameters]] = []
    used = 0
    for statement in statements:
        count = _TOKEN.findall(statement).count("?")
        shares.append((statement, parameters[used : used + count]))
        used += count
    if used != len(parameters):
        raise ValueError(render("data.parameter_count", wanted=used, given=len(parameters)))
    return shares
