"""For `view`: a SQLite file's tables. The queries go the way of `fs.query`, so the host never opens the database."""

import os
from functools import cache, partial

from cortex.report.views.budget import Meter, Piece
from cortex.report.views.source import counted
from cortex.session.handlers import data
from cortex.session.handlers.context import Turn
from cortex.util import log
from cortex_prompts import render
from cortex_sdk import wire

_MOST_DESCRIBED = 100  # each takes two queries, and each query reads the whole schema
_TABLES = (
    "select name, type from sqlite_master where type in ('table', 'view') and substr(name, 1, 7) != 'sqlite_'"
    " order by type, name"
)


def database_piece(turn: Turn, real: str, name: str, meter: Meter) -> Piece:
    def query(sql: str, *parameters: str) -> list[dict[str, object]]:
        return list(data.query(turn, wire.QueryDatabase(os.fsencode(real), sql, [*parameters]), b""))

    @cache
    def described(table: str, kind: str) -> tuple[str, str]:
        """With its columns, and without them. A view's rows are not counted, since that can take any time."""
        quoted = '"' + table.replace('"', '""') + '"'
        title = table if table.isidentifier() else quoted
        with log.log_errors("a table cannot be described", ValueError):  # as a virtual one whose module is missing
            found = query("select name, type, pk from pragma_table_xinfo(?) where hidden != 1", table)
            columns = ", ".join(f"{one['name']} {one['type']}".strip() + " PK" * bool(one["pk"]) for one in found)
            if kind == "table":
                kind = counted(int(str(query(f"select count(*) as n from {quoted}")[0]["n"])), "row")
            return f"{title}({columns}): {kind}", f"{title}: {kind}"
        return f"{title}: unreadable", f"{title}: unreadable"

    def show(room: int) -> str:
        for form in (0, 1):
            rows = meter.fitting((described(*table)[form] for table in tables[:_MOST_DESCRIBED]), room)
            if len(rows) == len(tables):
                return "\n".join(rows)
            if len(rows) == _MOST_DESCRIBED:
                break
        more = partial(render, "view.more-tables", name=name)
        rows = meter.fitting(rows, room - meter.cost(more(count=len(tables))))
        return "\n".join((*rows, more(count=len(tables) - len(rows))))

    tables = [(str(row["name"]), str(row["type"])) for row in query(_TABLES)]
    count = sum(kind == "table" for _, kind in tables)
    return Piece(name, f"{name} (SQLite, {counted(count, 'table')})", cache(show))
