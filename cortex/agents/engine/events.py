"""A run's event log: `agents/<id>/runs/<run>.events.jsonl`, with one of the `event_types` on each line.

The log is read while it grows, and its writer may be killed. So each event is appended in one write, and a line that is
incomplete or damaged is skipped.
"""

import contextlib
import functools
import json
import os
import time
from collections.abc import Mapping
from typing import Any, cast

from cortex.agents.engine import records
from cortex.agents.event_types import Event, LogFull, RunLinked
from cortex.agents.templates import without_surrogates
from cortex.config.settings import MIB
from cortex.util.files import check_format, stamp

MAX_BYTES = 8 * MIB
_MAX_CHARACTERS = 20_000
_MAX_LINE = MIB // 4
_SUFFIX = ".events.jsonl"
# A full log still takes these, so it tells which steps ran and how the run ended. The limit on steps bounds them.
_OUTLINE = ("run_started", "step_started", "step_finished", "run_linked", "run_finished")


def path(run_id: str) -> str:
    return records.path(run_id, _SUFFIX)


def append(run_id: str, event: Event) -> int:
    """See `append_to`."""
    return append_to(path(run_id), event)


def append_to(log: str, event: Event) -> int:
    """Add an event, with the time, to the log at this `path`. Returns its `seq`, or 0 if it was not logged.

    Long texts are shortened, and a full log takes only the `_OUTLINE` events.
    """
    now = time.time()
    stamped = {**event, "time": now, "format": records.FORMAT}
    try:
        descriptor = os.open(log, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    except FileNotFoundError:
        return 0  # the agent was deleted in mid-run
    try:
        size = os.fstat(descriptor).st_size
        if size > MAX_BYTES and event["type"] not in _OUTLINE:
            return 0
        line = _line(_shortened(stamped, _MAX_CHARACTERS))
        if size > MAX_BYTES or len(line) > _MAX_LINE:
            flat = {key: value for key, value in stamped.items() if not isinstance(value, dict | list | tuple)}
            line = _line({**_shortened(flat, 500), "cut": True})
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a crash cut the last line short
            line = b"\n" + line
        seq = size + len(line)
        if size <= MAX_BYTES < seq:
            line += _line(LogFull(type="log_full", time=now, format=records.FORMAT))
        os.write(descriptor, line)
        return seq
    finally:
        os.close(descriptor)


def read(run_id: str, after: int = 0, containing: bytes = b"") -> list[Event]:
    """The events of a run, each with a rising `seq`. Give the last `seq` as `after` to get only newer ones.

    Lines without `containing` are skipped, which is much quicker than reading them.
    """
    found: list[Event] = []
    with contextlib.suppress(FileNotFoundError), open(path(run_id), "rb") as file:
        position = file.seek(min(max(after, 0), os.fstat(file.fileno()).st_size))
        for line in file:
            position += len(line)
            if containing not in line:
                continue
            with contextlib.suppress(ValueError):
                event = json.loads(line)
                if line.endswith(b"\n") and isinstance(event, dict) and event.keys() >= {"type", "time"}:
                    if isinstance(version := event.get("format"), int):
                        check_format(f"the log of {run_id}", version, records.FORMAT)
                    found.append(cast(Event, event | {"seq": position}))
    return found


def links(run_id: str) -> list[RunLinked]:
    """The events for the runs that a run has called or chained."""
    return _links(run_id, stamp(path(run_id)))


@functools.lru_cache(4096)
def _links(run_id: str, version: object) -> list[RunLinked]:
    return [event for event in read(run_id, containing=b'"run_linked"') if event["type"] == "run_linked"]


def _line(event: Mapping[str, Any]) -> bytes:
    return without_surrogates(json.dumps(event, default=str, ensure_ascii=False)).encode() + b"\n"


def _shortened(value: Any, limit: int) -> Any:
    """JSON data with each string cut to about `limit` characters."""
    if isinstance(value, str):
        return records.excerpt(value, limit)
    if isinstance(value, dict):
        return {key: _shortened(inner, limit) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(inner, limit) for inner in value]
    return value
