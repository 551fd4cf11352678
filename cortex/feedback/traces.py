"""The monitor's records in the database, and the three things that are derived from them.

- `export` appends to `trace.jsonl` and `dataset.jsonl`, and rewrites `metrics.json`. Their keys are a public format.
- `gather` counts them for `cortex stats`.
- `judged` scores them again, or a file of events, for `cortex replay`.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from cortex.config.settings import Monitor
from cortex.effects import reading, writing
from cortex.feedback.details import PLAIN, Details
from cortex.monitor.events import PROGRAM, USER, Event, Observation
from cortex.monitor.scoring import SIGNALS, Judgement, Memory, judge
from cortex.store.database import Database
from cortex.store.observations import Observations, Row
from cortex.types import CortexError
from cortex.util import log
from cortex.util.locks import FileLock

FORMAT = 1
LARGEST = 8 << 20  # bytes; when a .jsonl file grows past this, its older half is dropped
ERROR_WINDOW = 200  # the most records between an error and its fix; here so that `service` need not load `learning`
_BATCH = 2000
# Harnesses differ in how they capitalise the names of these tools.
_TOOLS = {name.lower(): name for name in ("Bash", "Read", "Write", "Edit", "Grep", "Glob", USER, PROGRAM)}


class MonitorRecord(msgspec.Struct, array_like=True, gc=False):
    """One event and the monitor's judgement of it. It is stored as an array, so the order of the fields must stay."""

    seen: Observation
    found: Judgement
    mode: str  # only in `enforce` was the model told
    milliseconds: float  # that the monitor took
    size: int  # of the event's output, in characters
    details: Details = PLAIN  # for the fabric

    @property
    def action(self) -> str:
        """The action as it is reported: `would-nudge` or `would-stop` if the model was not told."""
        is_withheld = self.mode != "enforce" and self.found.action != "none"
        return f"would-{self.found.action}" if is_withheld else self.found.action


def decoded(rows: Iterable[Row]) -> Iterator[tuple[Row, MonitorRecord]]:
    """Each row with its record."""
    return ((row, msgspec.msgpack.decode(row.data, type=MonitorRecord)) for row in rows)


def all_records(database: Database) -> Iterator[tuple[Row, MonitorRecord]]:
    """The records of all sessions, oldest first, read in batches."""
    cursor = 0
    while rows := Observations(database).after(cursor, _BATCH):
        cursor = rows[-1].id
        yield from decoded(rows)


# Trace files


def _trace_directory(database: Database, root: str, settings: Monitor) -> str:
    """Where the files go. A relative setting is not resolved, so that writing refuses a link in a cloned project."""
    if not settings.folder:
        return os.path.realpath(database.directory)
    directory = os.path.expanduser(settings.folder)
    return os.path.realpath(directory) if os.path.isabs(directory) else os.path.normpath(os.path.join(root, directory))


def export(database: Database, root: str, settings: Monitor) -> dict[str, Any]:
    """Append the new records to the trace files, and return the metrics.

    The totals are kept in the table `counters`, so they outlast pruning. Its rows `observation`, `operation` and
    `listed` hold the last ids that were counted. If another process is exporting for too long, no file is written.
    """
    directory, deadline = _trace_directory(database, root, settings), time.monotonic() + 2
    with FileLock(database.directory, "records").held(lambda: time.monotonic() > deadline) as has_lock:
        counts: Counter[str] = Counter(dict(database.execute("SELECT name, value FROM counters")))
        while has_lock and (batch := list(decoded(Observations(database).after(counts["observation"], _BATCH)))):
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
        _list_interventions(database, counts)
        if has_lock:
            _count_verdicts(database, counts)
        metrics = _metrics(counts)
        if has_lock:
            writing.write(f"{directory}/metrics.json", msgspec.json.format(msgspec.json.encode(metrics)) + b"\n")
        return metrics


def _trace(row: Row, record: MonitorRecord, settings: Monitor) -> Iterator[dict[str, object]]:
    """The lines of `trace.jsonl` for one record: one for each detector that is switched on."""
    found = record.found
    is_ready = found.completion >= settings.completion_threshold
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
    for detector, (score, value) in decisions.items():
        if getattr(settings, detector):
            yield {
                "reflex": detector,
                "mode": record.mode,
                "action": record.action if detector == "stuck" else "none",
                "confidence": round(max(score, 1 - score), 3),
                "value": value,
                "signals": {name: found.signals.get(name, 0) for name in SIGNALS[detector]},
                "latencyMs": record.milliseconds,
                "source": "heuristic",
                "session": row.session,
                "turn": row.turn,
                "at": round(row.at, 3),
                "format": FORMAT,
            }


def _examples(record: MonitorRecord, settings: Monitor) -> Iterator[dict[str, object]]:
    """The lines of `dataset.jsonl` for one record. They hold only numbers, and no command, path or output."""
    found = record.found
    labels = []
    if settings.stuck:
        labels.append("stuck" if found.stuck >= settings.threshold else "not-stuck")
    if found.completion >= settings.completion_threshold:
        labels.append("completion-ready")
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


def _list_interventions(database: Database, counts: Counter[str]) -> None:
    """Add the new nudges and stops to the table `interventions`. Doing so twice does no harm."""
    newest = database.execute("SELECT coalesce(max(id), 0) FROM observations")[0][0]
    # Only a record that holds one of these words needs decoding.
    query = "SELECT * FROM observations WHERE id > ? AND id <= ? AND (instr(data, ?) OR instr(data, ?))"
    rows = map(Row._make, database.execute(query, (counts["listed"], newest, b"nudge", b"stop")))
    if found := [(record.action, row.id) for row, record in decoded(rows) if record.action != "none"]:
        with database.transaction() as connection:
            connection.executemany("REPLACE INTO interventions SELECT id, ? FROM observations WHERE id = ?", found)
    counts["listed"] = newest


def _count_verdicts(database: Database, counts: Counter[str]) -> None:
    """Add the gate's verdicts since the last export, and store the totals."""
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
        with log.log_errors("a trace file was not shortened", OSError), open(reading.open_file(path), "rb") as file:
            file.seek(-LARGEST // 2, os.SEEK_END)
            file.readline()
            writing.write(path, file.read())


# cortex stats


class Stats(msgspec.Struct, frozen=True):
    """Totals for the turns that the history still holds. The field names are keys of `cortex stats --json`."""

    turns: dict[str, int]  # by status
    operations: dict[str, int]  # by kind
    verdicts: dict[str, int]
    interventions: dict[str, int]
    bytes_shown: int  # to the model
    bytes_kept_out: int  # what programs read, printed or got from commands, less what their results showed
    folder: str  # of the trace files
    metrics: dict[str, Any]  # as in `metrics.json`


def gather(database: Database, root: str, settings: Monitor) -> Stats:
    """Count what the database holds. It brings the trace files up to date too."""

    def counted(column: str) -> dict[str, int]:
        query = f"SELECT {column}, sum(count) FROM totals WHERE {column} != '' AND count GROUP BY 1 ORDER BY 2 DESC"
        return dict(database.execute(query))

    metrics = export(database, root, settings)
    interventions = database.execute("SELECT action, count(*) FROM interventions GROUP BY 1 ORDER BY min(observation)")
    shown, kept_out = database.execute("SELECT total(shown), total(kept_out) FROM totals")[0]
    return Stats(
        turns=counted("status"),
        operations=counted("kind"),
        verdicts=counted("action"),
        interventions=dict(interventions),
        bytes_shown=int(shown),
        bytes_kept_out=int(kept_out),
        folder=_trace_directory(database, root, settings),
        metrics=metrics,
    )


# cortex replay


class Step(msgspec.Struct, frozen=True):
    """One observation to be judged again."""

    seen: Observation
    same_step: bool = False  # it comes from the same program as the one before


def events_in(data: bytes, name: str) -> Iterator[Event]:
    """Parse a file with one JSON event on each line. Raises CortexError, which names the file as `name`."""
    from cortex_sdk import text  # hooks import this module, and have no use for it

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
    """The steps in a file of events."""
    from cortex.monitor.observations import observe  # slow to import, and `cortex stats` has no use for it

    return [Step(observe(event, mask)) for event in events_in(data, name)]


def from_session(database: Database, session: str) -> list[Step]:
    """The steps that are recorded for a session."""
    pairs = list(decoded(Observations(database).after(0, session=session)))
    turns = [0, *(row.turn for row, _ in pairs)]
    return [Step(record.seen, 0 < row.turn == before) for (row, record), before in zip(pairs, turns, strict=False)]


def judged(steps: Iterable[Step], settings: Monitor) -> Iterator[Judgement]:
    """Judge the steps in order, starting with an empty memory."""
    memory = Memory()
    return (judge(memory, step.seen, settings, same_step=step.same_step) for step in steps)
