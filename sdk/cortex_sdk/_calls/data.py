"""Messages for data files."""

from typing import Any

from cortex_sdk.wire import Call


class LoadData(Call):
    """Replies with the file's content as plain data."""

    path: bytes


class UpdateData(Call):
    """The blob is JSON: a list of pairs, each a key path (a string, or a list of keys) and a value.

    In a value, a dict is `{"pairs": [[key, value], ...]}`, and a date or a time is `{"date": ISO 8601 text}`.
    """

    path: bytes


class QueryDatabase(Call):
    """Replies with the rows, as dicts."""

    path: bytes
    sql: str
    parameters: list[Any] | dict[str, Any]
