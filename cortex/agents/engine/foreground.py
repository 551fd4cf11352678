"""For `cortex agent run`: start a run and wait for it, and for every run that it calls or chains.

A running server does the work. If there is none, or it dies meanwhile, this process executes the runs itself.
"""

import contextlib
import threading
import time
from collections.abc import Callable

from cortex.agents import lint, repository
from cortex.agents.engine import events, records
from cortex.agents.engine.engine import Engine
from cortex.agents.engine.executor import Report
from cortex.agents.engine.records import Run
from cortex.agents.event_types import Event
from cortex.types import CortexError
from cortex.util import log

_POLL_SECONDS = 0.05
_SERVER_CHECK_SECONDS = 1

Show = Callable[[str, Event], None]


def follow(engine: Engine, start: Callable[[], str], show: Show, cancel: threading.Event, report: Report) -> list[Run]:
    """Call `start`, which returns a run's id, and pass each event of that run and of its descendants to `show`.

    Returns all their records once they have finished, beginning with the run that was started. Setting `cancel` cancels
    them.
    """
    with contextlib.ExitStack() as stack:
        if is_alone := not engine.is_served():
            stack.enter_context(engine.serve_alone(report, adopt=[]))
        offsets = {(first := start()): 0}
        _warn(records.agent_of(first), report)
        checked = time.monotonic()
        while True:
            # Read the records first: a run that is finished by now has logged every run that it started.
            runs = [engine.run(first), *(engine.run(run.id) for run in records.each(list(offsets)[1:]))]
            known = len(offsets)
            _show_new_events(offsets, show)
            unfinished = [run.id for run in runs if not run.finished]
            if not unfinished and len(offsets) == known:
                return runs
            if cancel.is_set():
                for run_id in unfinished:
                    engine.cancel(run_id)
            elif not is_alone and time.monotonic() - checked > _SERVER_CHECK_SECONDS:
                checked = time.monotonic()
                if is_alone := not engine.is_served():
                    report("the server is gone, so the run goes on here")
                    stack.enter_context(engine.serve_alone(report, adopt=unfinished))
            time.sleep(_POLL_SECONDS)


def _warn(agent_id: str, report: Report) -> None:
    """Report the warnings about an agent's definition."""
    with log.log_errors("the definition has become invalid since the run began", CortexError):
        for line in lint.log_lines(repository.load(agent_id)):
            report(line)


def _show_new_events(offsets: dict[str, int], show: Show) -> None:
    """Show new events in order of time. `offsets` has each run's last `seq`, and gains the linked runs."""
    new = []
    for run_id in (waiting := list(offsets)):
        for event in events.read(run_id, offsets[run_id]):
            offsets[run_id] = event["seq"]
            new.append((run_id, event))
            if event["type"] == "run_linked" and event["run"] not in offsets:
                offsets[event["run"]] = 0
                waiting.append(event["run"])
    for run_id, event in sorted(new, key=lambda entry: entry[1]["time"]):
        show(run_id, event)
