"""Make the request that a run starts from, and put it on a DBOS queue.

Every run begins at `new_request`, whatever triggered it. So the limits on input size, on depth, and on the number of
runs that follow from one trigger are all enforced there.
"""

import functools
import os
import time
from collections import Counter

import msgspec
from dbos import DBOSClient, EnqueueOptions
from msgspec.structs import replace

from cortex.agents import repository, steps, templates
from cortex.agents.engine import database, details, events, records
from cortex.agents.engine.records import Run, Status
from cortex.agents.event_types import StepFinished
from cortex.agents.schema import Agent, Trigger
from cortex.agents.templates import without_surrogates
from cortex.agents.validation import parse
from cortex.config.settings import MIB
from cortex.types import CortexError
from cortex.util import log

WORKFLOW = "cortex.run"
QUEUE = "runs"

MAX_DEPTH = 8
MAX_RUNS = 1000  # that one trigger can lead to through chains, and that one run can lead to through calls
MAX_INPUT = MIB


class DisabledError(CortexError):
    """A run of a disabled agent was requested."""

    def __init__(self, agent_id: str) -> None:
        super().__init__(f"the agent {agent_id} is disabled; its user can turn it on: cortex agent enable {agent_id}")


class RunRequest(msgspec.Struct, frozen=True):
    """The argument of the workflow `cortex.run`. DBOS stores it, so its fields keep their names."""

    run: Run
    source: bytes  # the definition as it was at the start, so that an edit cannot derail a replay
    input: str  # whole and unmasked, unlike the record's
    allowance: int = MAX_RUNS  # how many runs this one and its chain may add up to
    trigger_index: int | None = None  # among the agent's `triggers`, if one of them started the run

    @property
    def agent(self) -> Agent:
        return _parsed(self.source, self.run.agent_id)


_parsed = functools.lru_cache(maxsize=64)(parse)


def new_request(
    agent_id: str,
    input: str,
    trigger: str,
    *,
    by: Trigger | None = None,
    template: str | None = None,
    key: str | None = None,
    parent: Run | None = None,
    after: Run | None = None,
    allowance: int = MAX_RUNS,
    anyway: bool = False,
) -> RunRequest:
    """Check that a run may start, and describe it. Nothing is stored yet. Raises CortexError.

    by          the trigger that fired
    template    a trigger's own `input`, which is filled in to make the run's input
    key         the same key gives the same run id, so the run happens once
    parent      the run that calls or chains this one
    after       a run that may have caused this one by changing files; it counts only for the depth
    allowance   see `RunRequest`
    anyway      start the agent even if it is disabled
    """
    depth = cause.depth + 1 if (cause := parent or after) else 0
    agent = _parsed(source := repository.source(agent_id), agent_id)
    if not (agent.enabled or anyway):
        raise DisabledError(agent_id)
    run_id = records.new_id(agent_id, key)
    if template is not None:
        input = templates.render_text(
            template, {"input": input, "now": templates.now(), "agent": agent_id, "run": run_id}
        )
    if len((input := without_surrogates(input)).encode()) > MAX_INPUT:
        raise CortexError(f"the input for {agent_id} is larger than {MAX_INPUT // MIB} MiB")
    if depth > MAX_DEPTH:
        raise CortexError(f"{agent_id} was not started: agents may start each other to a depth of {MAX_DEPTH}")
    if allowance < 1:
        raise CortexError(f"{agent_id} was not started: too many runs would follow from one trigger")
    run = Run(
        id=run_id,
        agent_id=agent_id,
        trigger=trigger,
        input=records.excerpt(steps.mask_for(agent)(input)),
        created_at=time.time(),
        parent=parent.id if parent else "",
        origin=parent.origin if parent else run_id,
        depth=depth,
        workflow=parent.workflow if parent and trigger == "call" else run_id,
    )
    return RunRequest(run, source, input, allowance, agent.triggers.index(by) if by and by in agent.triggers else None)


def enqueue(client: DBOSClient, request: RunRequest, queue: str) -> str:
    """Queue a run and write its record, unless a run with this id exists. Returns the id."""
    if os.path.exists(records.path(request.run.id)):
        return request.run.id  # the key was used before; records outlive the database's workflows
    options: EnqueueOptions = {
        "workflow_name": WORKFLOW,
        "queue_name": queue,
        "workflow_id": request.run.id,
        "app_version": database.VERSION,
    }
    client.enqueue(options, msgspec.to_builtins(request))
    log.debug("queued %s (%s) on %s", request.run.id, request.run.trigger, queue)
    # In this order a crash in between loses nothing, since the run writes its own record as it starts.
    records.write(request.run, overwrite=False)
    if not details.start(request.run.id):  # the run does this too, but it may be cancelled before it starts
        details.record_start(request.run, request.agent, request.input, request.trigger_index)
    return request.run.id


def close_abandoned_run(run_id: str, status: Status, error: str) -> None:
    """Finish the record and the log of a run whose workflow can no longer do so."""
    try:
        if (run := records.read(run_id)).finished:
            return
        logged = events.read(run_id)
    except CortexError:
        log.exception("cannot close the record of %s", run_id)
        return
    counts = Counter(event["type"] for event in logged)
    last = next((event for event in reversed(logged) if event["type"] in ("step_started", "step_finished")), None)
    if last and last["type"] == "step_started":
        seconds = round(time.time() - last["time"], 3)
        finished = StepFinished(
            type="step_finished",
            step=last["step"],
            kind=last["kind"],
            ok=False,
            error=error,
            refusals=[],
            value=None,
            seconds=seconds,
        )
        events.append(run_id, finished)
        counts["step_finished"] += 1
    events.append(run_id, {"type": "run_finished", "status": status, "error": error})
    run = replace(run, steps=counts["step_finished"], tool_calls=counts["tool_call"], reflex_blocks=counts["refusal"])
    records.write(replace(run, status=status, error=error, finished_at=time.time()))
