"""The steps of a run as its page lists them: each execution with its events and output, within a limit on size."""

import functools
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from markupsafe import Markup

from cortex.agents.engine import details, live_output
from cortex.agents.engine.records import Run
from cortex.agents.event_types import Event, StepFinished, StepStarted
from cortex.web import ansi

_PAGE = 500_000  # the weight of the steps that come with the page; the others are fetched when they are opened
_PER_PART = 400  # the weight of a step's or an event's markup
_FIRST_EVENTS, _LAST_EVENTS, _EVENTS_WEIGHT = 4, 40, 150_000
_STOPPED = {"cancelled": "cancelled", "timed out": "timeout"}  # by how a step's error starts
_rendered = functools.lru_cache(512)(ansi.render)  # a live page asks for the same blocks again and again


class Block(NamedTuple):
    number: int
    is_stderr: bool
    html: Markup


class Printed(NamedTuple):
    """`live_output.Output`, rendered."""

    head: list[Block]
    tail: list[Block]
    lines_left_out: int
    bytes_left_out: int

    @property
    def has_stderr(self) -> bool:
        return any(block.is_stderr for block in self.head + self.tail)


@dataclass
class Attempt:
    """One execution of a step, with the events that it logged. A loop or a resumed run executes a step again."""

    run_id: str
    started: StepStarted
    round: int  # 1 for the step's first execution
    events: list[Event] = field(default_factory=list)
    finished: StepFinished | None = None
    status: str = "interrupted"
    route: details.Route | None = None
    called: str = ""  # the id of the run that it started
    is_deferred: bool = False  # its content does not come with the page
    shows_all: bool = False  # of its events

    @property
    def needs_attention(self) -> bool:
        return self.status != "ok"

    @property
    def seconds(self) -> float | None:
        if self.finished:
            return self.finished.get("seconds", 0)
        return max(time.time() - self.started["time"], 0) // 1 if self.status == "running" else None

    @property
    def waits_for_model(self) -> bool:
        if self.status != "running" or self.started["kind"] not in ("llm", "decide"):
            return False
        kinds = [
            event["type"] for event in self.events if event["type"] in ("prompt", "tool_call", "usage", "tool_result")
        ]
        return self.started["kind"] == "decide" or (kinds[-1:] in (["prompt"], ["tool_result"]) and "prompt" in kinds)

    @functools.cached_property
    def output(self) -> live_output.Output | None:
        return live_output.read(self.run_id, self.started["seq"])

    @property
    def printed(self) -> Printed | None:
        if not self.output:
            return None
        head, tail = self.output.head, self.output.tail
        styles = {False: ansi.PLAIN, True: ansi.PLAIN}
        blocks = []
        for block in head + tail:
            if self.output.bytes_left_out and tail and block is tail[0]:
                styles = dict.fromkeys(styles, ansi.PLAIN)
            html, styles[block.is_stderr] = _rendered(block.text, styles[block.is_stderr])
            blocks.append(Block(block.number, block.is_stderr, html))
        return Printed(blocks[: len(head)], blocks[len(head) :], self.output.lines_left_out, self.output.bytes_left_out)

    @property
    def shown_events(self) -> tuple[list[Event], int, list[Event]]:
        """The first events, how many are left out after them, and the last ones."""
        first, rest = self.events[:_FIRST_EVENTS], self.events[_FIRST_EVENTS:]
        last = rest if self.shows_all else rest[-_LAST_EVENTS:]
        while not self.shows_all and len(last) > 2 and _weight(last) > _EVENTS_WEIGHT:
            last = last[1:]
        return first, len(rest) - len(last), last

    @property
    def values(self) -> dict[str, Any]:
        """The parts of the step's result that the page has not shown already."""
        value = self.finished.get("value") if self.finished else None
        if not isinstance(value, dict):
            return {} if value is None else {"result": value}
        kind = self.started["kind"]
        shown = set() if kind == "decide" else {"ok", "error", "status", "runId"}
        if self.output and kind != "llm":
            shown |= {"stdout", "stderr", "output"}
        return {name: part for name, part in value.items() if name not in shown and part not in ("", None, [])}

    @property
    def error(self) -> str:
        """The step's error. That of a command repeats the end of its output, which is left out if that is shown."""
        error = self.finished.get("error", "") if self.finished else ""
        repeats = self.started["kind"] == "shell" and error.startswith("exit code") and self.output
        return error.partition("\n")[0] if repeats else error

    @property
    def weight(self) -> int:
        first, _, last = self.shown_events
        blocks = self.output.head + self.output.tail if self.output else []
        printed = sum(live_output.weight(block.text) for block in blocks)
        return printed + _weight([*first, *last, self.values, self.error])


def attempts_of(run: Run, events: list[Event]) -> list[Attempt]:
    """Group a run's events by the step that they belong to."""
    attempts: list[Attempt] = []
    routes, rounds = details.routes(run.id), dict[str, int]()
    for event in events:
        if event["type"] == "step_started":
            rounds[event["step"]] = rounds.get(event["step"], 0) + 1
            attempts.append(Attempt(run.id, event, rounds[event["step"]]))
        elif not attempts or attempts[-1].finished or event["type"] == "run_finished":
            continue
        elif event["type"] == "step_finished":
            attempts[-1].finished, attempts[-1].status = event, _status(event)
            attempts[-1].route = routes.get(event["seq"])
        elif event["type"] == "run_linked":
            attempts[-1].called = event["run"]
        else:
            attempts[-1].events.append(event)
    if attempts and not attempts[-1].finished and run.status != "succeeded":
        attempts[-1].status = run.status if run.finished else "running"
    return attempts


def defer_surplus(attempts: list[Attempt]) -> None:
    """Choose the steps that come with the page: first those that run or went wrong, and among equals the latest."""
    left = _PAGE
    for attempt in sorted(attempts, key=lambda one: (one.needs_attention, one.started["seq"]), reverse=True):
        attempt.is_deferred = left <= 0 and not attempt.shows_all
        if not attempt.is_deferred:
            left -= attempt.weight


def _status(finished: StepFinished) -> str:
    if finished["ok"]:
        return "ok"
    return next((status for start, status in _STOPPED.items() if finished.get("error", "").startswith(start)), "failed")


def _weight(parts: list[Any]) -> int:
    return sum(len(str(part)) + _PER_PART for part in parts)
