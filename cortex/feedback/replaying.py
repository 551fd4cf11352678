"""Events from a file or from the journal, to be judged again."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cortex.config.settings import Monitor
from cortex.feedback.traces import decoded
from cortex.monitor.events import PROGRAM, USER, Event, Observation
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Judgement, Memory, judge
from cortex.store.database import Database
from cortex.store.observations import Observations
from cortex.types import CortexError
from cortex_sdk import text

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
