"""The monitor's records in the journal, and the trace files that are derived from them."""

import contextlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cortex.config.settings import Monitor
from cortex.effects import reading, writing
from cortex.monitor.events import PROGRAM, USER, Event, Observation
from cortex.monitor.observations import observe
from cortex.monitor.scoring import SIGNALS, Judgement, Memory, judge
from cortex.store.database import Database
from cortex.store.observations import Observations, Row
from cortex.types import CortexError
from cortex.util.locks import FileLock
from cortex_sdk import text

FORMAT = 1
LARGEST = 8 << 20  # of a file of lines; past it, the older half goes
_BATCH = 2000


class MonitorRecord(msgspec.Struct, array_like=True, gc=False):
    seen: Observation
    found: Judgement
    mode: str
    milliseconds: float
    size: int  # of the output


def decoded(rows: Iterable[Row]) -> Iterator[tuple[Row, MonitorRecord]]:
    return ((row, msgspec.msgpack.decode(row.data, type=MonitorRecord)) for row in rows)


def all_records(database: Database) -> Iterator[tuple[Row, MonitorRecord]]:
    """The oldest first, read in batches."""
    cursor = 0
    while rows := Observations(database).after(cursor, _BATCH):
        cursor = rows[-1].id
        yield from decoded(rows)


def directory_of(database: Database, root: str, settings: Monitor) -> str:
    """No link is followed inside the project, where a clone could have put one."""
    if not settings.folder:
        return os.path.realpath(database.directory)
    directory = os.path.expanduser(settings.folder)
    return os.path.realpath(directory) if os.path.isabs(directory) else os.path.normpath(os.path.join(root, directory))


def export(database: Database, root: str, settings: Monitor) -> dict[str, Any]:
    """Append what is new, and return the metrics. The counters live in the journal, so they outlast its pruning."""
    directory, patience = directory_of(database, root, settings), time.monotonic() + 2
    with FileLock(database.directory, "records").held(lambda: time.monotonic() > patience) as is_ours:
        counts: Counter[str] = Counter(dict(database.execute("SELECT name, value FROM counters")))
        while is_ours and (batch := list(decoded(Observations(database).after(counts["observation"], _BATCH)))):
            if settings.trace:
                _append(f"{directory}/trace.jsonl", (line for pair in batch for line in _trace(*pair, settings)))
            if settings.dataset:
                _append(
                    f"{directory}/dataset.jsonl", (line for _, record in batch for line in _examples(record, settings))
                )
            for row, record in batch:
                _count(counts, record, settings)
                counts["observation"] = row.id
            with database.transaction() as connection:
                connection.executemany("REPLACE INTO counters VALUES (?, ?)", counts.items())
        if is_ours:
            _count_verdicts(database, counts)
        metrics = _metrics(counts)
        if is_ours:
            writing.write(f"{directory}/metrics.json", msgspec.json.format(msgspec.json.encode(metrics)) + b"\n")
        return metrics


def _trace(row: Row, record: MonitorRecord, settings: Monitor) -> Iterator[dict[str, object]]:
    found = record.found
    is_ready = found.completion >= settings.completion_threshold
    action = found.action if record.mode == "enforce" or found.action == "none" else f"would-{found.action}"
    chances = {"stuckProbability": found.stuck, "oscillationProbability": found.oscillation}
    decisions: dict[str, tuple[float, dict[str, object]]] = {
        "stuck": (
            found.stuck,
            {"stuck": found.stuck >= settings.threshold, **chances, "progressProbability": found.progress},
        ),
        "progress": (found.progress, {"progressScore": found.progress}),
        "completion": (
            found.completion,
            {"ready": is_ready, "completionConfidence": found.completion, "blockers": found.blockers},
        ),
    }
    for reflex, (score, value) in decisions.items():
        if getattr(settings, reflex):
            yield {
                "reflex": reflex,
                "mode": record.mode,
                "action": action if reflex == "stuck" else "none",
                "confidence": round(max(score, 1 - score), 3),
                "value": value,
                "signals": {name: found.signals.get(name, 0) for name in SIGNALS[reflex]},
                "latencyMs": record.milliseconds,
                "source": "heuristic",
                "session": row.session,
                "turn": row.turn,
                "at": round(row.at, 3),
                "format": FORMAT,
            }


def _examples(record: MonitorRecord, settings: Monitor) -> Iterator[dict[str, object]]:
    """Numbers only: no command, path or output is in them."""
    found = record.found
    labels = ["stuck" if found.stuck >= settings.threshold else "not-stuck"] * settings.stuck
    labels += ["completion-ready"] * (found.completion >= settings.completion_threshold)
    return ({"label": label, "features": found.signals, "format": FORMAT} for label in labels)


def _count(counts: Counter[str], record: MonitorRecord, settings: Monitor) -> None:
    found, signals = record.found, record.found.signals
    counts["evaluations"] += 1
    counts["microseconds"] += (spent := round(record.milliseconds * 1000))
    counts["slowest"] = max(counts["slowest"], spent)
    counts["stuckDetections"] += found.stuck >= settings.threshold
    counts["oscillationDetections"] += found.oscillation >= settings.threshold
    counts["progressDetections"] += signals["testDelta"] > 0
    counts["toolCalls"] += record.seen.role != "user"
    counts["repeatedCalls"] += signals["sameCommand"] > 0 or signals["toolRepetition"] > 0
    counts["contextBytes"] += record.size
    if found.action != "none" and record.mode == "enforce":
        counts[f"{found.action}s"] += 1


def _count_verdicts(database: Database, counts: Counter[str]) -> None:
    newest = database.execute("SELECT coalesce(max(id), 0) FROM operations")[0][0]
    query = "SELECT action, count(*) FROM operations WHERE id > ? AND id <= ? AND action != 'pass' GROUP BY action"
    counts.update(dict(database.execute(query, (counts["operation"], newest))))
    counts["operation"] = newest
    with database.transaction() as connection:
        connection.executemany("REPLACE INTO counters VALUES (?, ?)", counts.items())


def _metrics(counts: Counter[str]) -> dict[str, Any]:
    plain = ("stuckDetections", "oscillationDetections", "progressDetections", "toolCalls", "repeatedCalls")
    return {
        "format": FORMAT,
        "evaluations": counts["evaluations"],
        "meanLatencyMs": round(counts["microseconds"] / max(counts["evaluations"], 1) / 1000, 3),
        "maxLatencyMs": counts["slowest"] / 1000,
        **{name: counts[name] for name in plain},
        "blockedTools": counts["deny"],
        "askedTools": counts["ask"],
        "interventions": counts["nudges"] + counts["stops"],
        **{name: counts[name] for name in ("nudges", "stops", "contextBytes")},
    }


def _append(path: str, lines: Iterable[dict[str, object]]) -> None:
    writing.append(path, msgspec.json.Encoder().encode_lines(list(lines)))
    if os.path.getsize(path) > LARGEST:
        with contextlib.suppress(OSError), open(reading.open_file(path), "rb") as file:
            file.seek(-LARGEST // 2, os.SEEK_END)
            file.readline()
            writing.write(path, file.read())


class Stats(NamedTuple):
    turns: dict[str, int]  # by status
    operations: dict[str, int]  # by kind
    verdicts: dict[str, int]
    interventions: dict[str, int]
    bytes_shown: int
    bytes_kept_out: int  # read, printed or given by commands inside programs, less what their results showed
    folder: str
    metrics: dict[str, Any]


def gather(database: Database, root: str, settings: Monitor) -> Stats:
    def counted(column: str, table: str) -> dict[str, int]:
        return dict(database.execute(f"SELECT {column}, count(*) FROM {table} GROUP BY 1 ORDER BY 2 DESC"))

    interventions: Counter[str] = Counter()
    for _, record in all_records(database):
        if record.found.action != "none":
            interventions["would-" * (record.mode != "enforce") + record.found.action] += 1
    shown, kept_out = database.execute(
        "SELECT total(shown), total(max(max(handled, printed) - shown, 0)) "
        "FROM (SELECT length(CAST(text AS BLOB)) AS shown, handled, printed FROM turns)"
    )[0]
    counts = counted("status", "turns"), counted("kind", "operations"), counted("action", "operations")
    where = directory_of(database, root, settings), export(database, root, settings)
    return Stats(*counts, dict(interventions), int(shown), int(kept_out), *where)


# Agents differ in how they capitalise these.
_TOOLS = {name.lower(): name for name in ("Bash", "Read", "Write", "Edit", "Grep", "Glob", USER, PROGRAM)}


class Step(NamedTuple):
    seen: Observation
    same_step: bool = False  # as the one before: they belong to one program


def events_in(data: bytes, name: str) -> Iterator[Event]:
    try:
        lines = text.decode(data, name).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except ValueError:
        lines = data.decode("utf-8", "replace").split("\n")
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                event = msgspec.convert(json.loads(line), Event, strict=False)
                yield replace(event, tool=_TOOLS.get(event.tool.strip().lower(), event.tool))
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                why = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
                raise CortexError(f"{name}, line {number}: {why}") from None


def from_lines(data: bytes, name: str, mask: Callable[[str], str]) -> list[Step]:
    return [Step(observe(event, mask)) for event in events_in(data, name)]


def from_session(database: Database, session: str) -> list[Step]:
    pairs = list(decoded(Observations(database).after(0, session=session)))
    turns = [0, *(row.turn for row, _ in pairs)]
    return [Step(record.seen, 0 < row.turn == before) for (row, record), before in zip(pairs, turns, strict=False)]


def judged(steps: Iterable[Step], settings: Monitor) -> Iterator[Judgement]:
    memory = Memory()
    return (judge(memory, step.seen, settings, same_step=step.same_step) for step in steps)
