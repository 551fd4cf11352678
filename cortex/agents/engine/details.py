"""What a run's page needs beyond the record and the events. It is private, and lies in `agents/<id>/details/<run>/`.

    start.json          the workflow as it was, the trigger that fired, and whether the record has the exact input
    input.json          the whole input, if the record's is shortened and it holds no secret
    routes.jsonl        after each step, the route that was taken and why
    output-<seq>.json   what a step printed, by the `seq` of its `step_started`; see `live_output`

Runs of earlier releases have none of it. A file that cannot be written or read never fails a run or a page.
"""

import contextlib
import os
from typing import TypeVar

import msgspec

from cortex.agents import diagram, steps
from cortex.agents.engine import records
from cortex.agents.engine.records import Run
from cortex.agents.schema import Agent
from cortex.agents.steps.basic import digest
from cortex.agents.templates import without_surrogates
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import check_format, read_versioned, write_atomic
from cortex.util.masking import MASK

FORMAT = 1
_ROUTES = "routes.jsonl"
_UNREADABLE = (CortexError, OSError, ValueError, msgspec.DecodeError)

File = TypeVar("File", bound="Versioned")


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT


class Start(Versioned, frozen=True):
    """A run as it began."""

    version: str  # see `version_of`
    root: str  # the directory that it works in, or empty if that is missing
    graph: diagram.Graph
    trigger: str  # the id of the node that started it
    has_exact_input: bool  # in its record


class _Input(Versioned, frozen=True):
    text: str


class Tried(msgspec.Struct, frozen=True):
    """A route's condition, and the value that it was tested on."""

    when: str
    path: str
    value: str  # as JSON, masked and shortened; empty if there was none


class Route(Versioned, frozen=True):
    """How a run went on after a step."""

    after: int  # the `seq` of the `step_finished`
    exit: int  # among the edges that leave the step
    target: str  # a step's id, or empty for the end
    held: Tried | None  # None if no route applied
    failed: list[Tried]  # the conditions before that one


def version_of(agent: Agent) -> str:
    """A value that changes with a definition's meaning, but not with its layout or with `enabled`."""
    return digest(agent.model_dump(exclude={"enabled"}, exclude_defaults=True))[:20]


def record_start(run: Run, agent: Agent, input: str, trigger_index: int | None) -> None:
    mask, root = steps.mask_for(agent), ""
    with contextlib.suppress(CortexError):
        root = steps.workspace(agent)
    graph, trigger = diagram.started_by(
        diagram.graph(agent, lambda text: without_surrogates(mask(text))), run.trigger, trigger_index
    )
    if run.input != input and mask(input) == input:
        write(run.id, "input.json", _Input(input))
    write(run.id, "start.json", Start(version_of(agent), root, graph, trigger, run.input == input))


def start(run_id: str) -> Start | None:
    return read(run_id, "start.json", Start)


def exact_input(run: Run) -> str | None:
    """A run's input, unless the files have only a masked or shortened copy."""
    if whole := read(run.id, "input.json", _Input):
        return whole.text
    began = start(run.id)
    is_exact = began.has_exact_input if began else MASK not in run.input and len(run.input) <= records.LONGEST_TEXT
    return run.input if is_exact else None


def record_route(run_id: str, route: Route) -> None:
    with log.log_errors("cannot record a route", OSError), open(_path(run_id, _ROUTES), "ab") as file:
        file.write(b"\n" + msgspec.json.encode(route))  # a line that a crash cut short then spoils no other


def routes(run_id: str) -> dict[int, Route]:
    """The routes that a run took, by their `after`."""
    found = {}
    with contextlib.suppress(OSError), open(_path(run_id, _ROUTES), "rb") as file:
        for line in file:
            with contextlib.suppress(*_UNREADABLE):
                route = msgspec.json.decode(line, type=Route)
                check_format(_ROUTES, route.format, FORMAT)
                found[route.after] = route
    return found


def write(run_id: str, name: str, content: Versioned) -> None:
    if os.path.exists(records.path(run_id)):  # or else this would bring back a deleted agent's directory
        with log.log_errors(f"cannot write a run's {name}", OSError, UnicodeError):
            write_atomic(_path(run_id, name), msgspec.json.encode(content))


def read(run_id: str, name: str, kind: type[File]) -> File | None:
    with log.log_errors(f"cannot read a run's {name}", *_UNREADABLE):
        return read_versioned(_path(run_id, name), kind, FORMAT)
    return None


def _path(run_id: str, name: str) -> str:
    return os.path.join(records.details_directory(run_id), name)
