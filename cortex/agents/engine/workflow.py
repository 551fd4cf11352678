"""One run, as the body of a DBOS workflow.

DBOS resumes a run by calling this code again from the start, and answering each `_checkpointed` call that had finished
from its stored result. So anything that has an effect, or could give another result the second time, must happen inside
such a call. A run's checkpoints are, in order:

    begin          the record becomes `running`
    step           one for each step but a `call`
    call, return   around the checkpoints of a called agent
    finish         the chain is queued, and the record gets its final status

A called agent runs inside its caller's workflow. So it needs no free slot in the queue, and it shares the caller's
deadline and is cancelled with it.
"""

import dataclasses
import json
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from dbos import DBOS
from msgspec.structs import replace

from cortex.agents import routing, steps
from cortex.agents.engine import details, events, records, run_requests
from cortex.agents.engine.live_output import LiveOutput, new_ticker
from cortex.agents.engine.records import Link, Run, Status
from cortex.agents.engine.run_requests import RunRequest
from cortex.agents.event_types import Event, RunFinished, RunLinked, RunStarted, StepFinished, StepStarted
from cortex.agents.schema import CallStep, EndStep, Step, Variables
from cortex.agents.steps import StepResult
from cortex.agents.templates import MISSING, lookup, now, render_text, without_surrogates
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import map_strings

T = TypeVar("T")

_VALUE_SHOWN = 120  # characters of the value that a route tested


class Interrupted(BaseException):
    """Stops a workflow so that it can be resumed. DBOS would store an `Exception` as the step's result."""


@dataclasses.dataclass
class RunControl:
    """What the executor shares with one workflow, including the runs that it calls."""

    enqueue: Callable[[RunRequest], str]
    shutting_down: threading.Event  # the process is shutting down: start nothing
    halted: threading.Event = dataclasses.field(default_factory=threading.Event)  # stop the commands
    open_runs: list[str] = dataclasses.field(default_factory=list)  # unfinished runs, the outermost caller first
    calls: int = 0  # `call` steps so far, in the whole workflow


class _StepOutcome(msgspec.Struct):
    """The result of the checkpoints `step` and `return`: what a step gave, and how the run goes on."""

    result: StepResult
    seconds: float
    next: str | None = None  # the id of the following step
    status: Status = "running"  # anything else ends the run
    error: str = ""


class _PreparedCall(msgspec.Struct):
    """The result of the checkpoint `call`: the called run's request, or the reason why there is none."""

    ticket: RunRequest | None  # checkpoints store it under this name
    error: str = ""


class _RunOutcome(msgspec.Struct):
    """What a called run gives back to its caller."""

    run: Run
    output: str  # whole, unlike the record's
    seconds: float


class WorkflowRunner:
    """Executes one run. `seconds` is the time that a calling run has left for it."""

    def __init__(self, request: RunRequest, control: RunControl, seconds: float = float("inf")) -> None:
        self._request, self._control, self._agent = request, control, request.agent
        self._id, self._mask = request.run.id, steps.mask_for(self._agent)
        # Only time spent in steps counts, so waiting for a restart does not use up the timeout.
        self._seconds_allowed = min(seconds, self._agent.timeout_minutes * 60)
        self._seconds_spent = 0.0
        self._log, self._output_ticker = events.path(self._id), new_ticker()
        self._variables: Variables = {"input": request.input, "agent": self._agent.id, "run": self._id}

    def execute(self) -> _RunOutcome:
        """Perform the steps, from the first until one ends the run."""
        self._control.open_runs.append(self._id)
        run, self._variables["now"] = self._checkpointed("begin", tuple[Run, str], self._begin)
        step, output = routing.first(self._agent), ""
        while True:
            outcome = (
                self._call(step)
                if isinstance(step, CallStep)
                else self._checkpointed("step", _StepOutcome, self._run_step, step)
            )
            self._variables[step.variable] = outcome.result.value
            self._seconds_spent += outcome.seconds
            if not (isinstance(step, EndStep) and step.output is None):
                output = outcome.result.output
            run = replace(
                run,
                status=outcome.status,
                error=outcome.error,
                steps=run.steps + 1,
                tool_calls=run.tool_calls + outcome.result.tool_calls,
                reflex_blocks=run.reflex_blocks + len(outcome.result.refusals),
            )
            if outcome.next is None:
                break
            if run.steps >= routing.MAX_STEPS:
                run = replace(run, status="failed", error=f"a run may take {routing.MAX_STEPS} steps; its routes loop")
                break
            step = self._agent.step(outcome.next)
        run = self._checkpointed("finish", Run, self._finish, run, output)
        self._control.open_runs.pop()
        return _RunOutcome(run, output, self._seconds_spent)

    def _checkpointed(self, name: str, kind: type[T], job: Callable[..., T], *arguments: Any) -> T:
        """Call `job` and store its result, or on a replay return the stored result as `kind`."""

        def body() -> Any:
            if self._control.shutting_down.is_set() or self._control.halted.is_set():
                raise Interrupted
            return msgspec.to_builtins(job(*arguments))

        return msgspec.convert(DBOS.run_step({"name": name}, body), kind)

    def _begin(self) -> tuple[Run, str]:
        """Returns the updated record, and the value of `{{now}}`."""
        records.write(run := replace(self._request.run, status="running", started_at=time.time()))
        details.record_start(run, self._agent, self._request.input, self._request.trigger_index)
        self._emit(RunStarted(type="run_started", trigger=run.trigger, worker=DBOS.executor_id))
        return run, now()

    def _run_step(self, step: Step) -> _StepOutcome:
        seq = events.append_to(
            self._log, StepStarted(type="step_started", step=step.id, kind=step.type, worker=DBOS.executor_id)
        )
        started = time.time()
        try:
            result = self._perform(step, seq, started + self._seconds_allowed - self._seconds_spent)
        except Exception as error:
            # The log's own filter does not know the agent's named secrets.
            log.debug("step %s of %s crashed\n%s", step.id, self._id, self._mask(traceback.format_exc()))
            cause = str(error) if isinstance(error, CortexError) else f"{type(error).__name__}: {error}"
            result = _failure(self._mask(cause))
        if not result.ok and (self._control.shutting_down.is_set() or self._control.halted.is_set()):
            raise Interrupted  # stopping its commands may have caused the failure, so do not checkpoint it
        return self._conclude(step, result, time.time() - started)

    def _perform(self, step: Step, seq: int, deadline: float) -> StepResult:
        assert not isinstance(step, CallStep)
        if isinstance(step, EndStep):
            output = self._mask(render_text(step.output or "", self._variables))
            ok = step.status == "succeeded"
            return StepResult({"output": output}, ok, "" if ok else output or "ended as failed", output)
        live = LiveOutput(self._id, seq, lambda: steps.masked_stream(self._agent), self._output_ticker)
        context = steps.Context(self._id, deadline, self._control.halted.is_set, self._emit, (live.stdout, live.stderr))
        was_stopped = True
        try:
            result = steps.perform(self._agent, step, self._variables, context)
            was_stopped = not (result.ok or result.error.startswith("exit code"))
            return result
        finally:
            live.close(was_stopped)

    def _call(self, step: CallStep) -> _StepOutcome:
        """Run another agent as one step."""
        self._control.calls += 1
        call = self._checkpointed("call", _PreparedCall, self._prepare_call, step)
        if call.ticket is None:
            return self._checkpointed("return", _StepOutcome, self._conclude, step, _failure(call.error), 0.0)
        seconds = min(self._seconds_allowed - self._seconds_spent, (step.timeout_minutes or float("inf")) * 60)
        called = WorkflowRunner(call.ticket, self._control, seconds).execute()
        run, ok = called.run, called.run.status == "succeeded"
        error = "" if ok else f"{run.agent_id}: {run.error}"
        value = {"status": run.status, "ok": ok, "output": called.output, "error": run.error, "runId": run.id}
        result = StepResult(value, ok, error, called.output, run.tool_calls)
        return self._checkpointed("return", _StepOutcome, self._conclude, step, result, called.seconds)

    def _prepare_call(self, step: CallStep) -> _PreparedCall:
        self._emit(StepStarted(type="step_started", step=step.id, kind=step.type, worker=DBOS.executor_id))
        calls = self._control.calls
        try:
            request = run_requests.new_request(
                step.agent_id,
                self._input_for_other_agent(step.input, self._variables),
                "call",
                key=f"call {self._id} {calls}",
                parent=self._request.run,
                # Call n gets 1/(n+1)^2 of the allowance, so the sum stays below it however many calls follow.
                allowance=max(self._request.allowance // (calls + 1) ** 2, 1) if calls <= run_requests.MAX_RUNS else 0,
            )
        except CortexError as error:
            return _PreparedCall(None, str(error))
        self._emit(RunLinked(type="run_linked", step=step.id, run=request.run.id, agent=step.agent_id, trigger="call"))
        return _PreparedCall(request)

    def _conclude(self, step: Step, result: StepResult, seconds: float) -> _StepOutcome:
        """Log a step's result, and decide whether the run fails, times out, succeeds or goes on."""
        seq = events.append_to(
            self._log,
            StepFinished(
                type="step_finished",
                step=step.id,
                kind=step.type,
                ok=result.ok,
                error=result.error,
                refusals=map_strings(result.refusals, self._mask),
                value=map_strings(result.value, self._mask),
                seconds=round(seconds, 3),
            ),
        )
        is_late = self._seconds_spent + seconds >= self._seconds_allowed
        cause = result.error.removeprefix("timed out") if result.error.startswith(steps.TIMED_OUT_RETRYING) else ""
        timed_out = _StepOutcome(
            result, seconds, None, "timeout", f"{step.id}: timed out after {self._seconds_allowed:.6g} s{cause}"
        )
        if is_late and not result.ok:
            return timed_out
        if routing.fails_run(step, result.ok):
            return _StepOutcome(result, seconds, None, "failed", f"{step.id}: {result.error}")
        try:
            following = self._choose_route(step, {**self._variables, step.variable: result.value}, seq)
        except CortexError as error:
            return _StepOutcome(result, seconds, None, "failed", f"{step.id}: {self._mask(str(error))}")
        if following is None:
            return _StepOutcome(result, seconds, None, "succeeded")
        return timed_out if is_late else _StepOutcome(result, seconds, following.id)

    def _choose_route(self, step: Step, variables: Variables, seq: int) -> Step | None:
        """Returns the step that follows, if any, and records why. `seq` is that of the `step_finished`."""
        if isinstance(step, EndStep):
            return None
        exits, taken = routing.exits(self._agent, step), routing.exit_taken(step, variables)
        when, target = exits[taken]
        failed = [self._tried(condition, variables) for condition, _ in exits[:taken]]
        held = self._tried(when, variables) if when else None
        details.record_route(self._id, details.Route(seq, taken, target.id if target else "", held, failed))
        return target

    def _tried(self, when: str, variables: Variables) -> details.Tried:
        value = lookup(path, variables) if (path := routing.parse(when).path) else MISSING
        text = "" if value is MISSING else json.dumps(map_strings(value, self._mask), ensure_ascii=False)
        text = text if len(text) <= _VALUE_SHOWN else text[:_VALUE_SHOWN] + "…"
        return details.Tried(without_surrogates(self._mask(when)), path, without_surrogates(text))

    def _finish(self, run: Run, output: str) -> Run:
        # The chain is queued first: whoever sees a finished run also sees what follows it.
        chain = self._start_chain(output) if run.status == "succeeded" else ()
        output, error = (records.excerpt(without_surrogates(text)) for text in (output, run.error))
        run = replace(run, output=output, error=error, chain=chain, finished_at=time.time())
        self._emit(RunFinished(type="run_finished", status=run.status, error=run.error))
        records.write(run)
        log.debug("%s ended as %s", run.id, run.status)
        return run

    def _start_chain(self, output: str) -> tuple[Link, ...]:
        """Queue the chained agents, each with an equal share of the allowance."""
        links = []
        for index, link in enumerate(self._agent.chain):
            try:
                request = run_requests.new_request(
                    link.agent_id,
                    self._input_for_other_agent(link.input, {**self._variables, "output": output}),
                    "chain",
                    key=f"chain {self._id} {index}",  # a replay finds the run that it had queued
                    parent=self._request.run,
                    allowance=(self._request.allowance - 1) // len(self._agent.chain),
                )
            except CortexError as error:
                links.append(
                    Link(link.agent_id, error=str(error), skipped=isinstance(error, run_requests.DisabledError))
                )
            else:
                links.append(Link(link.agent_id, self._control.enqueue(request)))
                self._emit(RunLinked(type="run_linked", run=request.run.id, agent=link.agent_id, trigger="chain"))
        return tuple(links)

    def _input_for_other_agent(self, template: str, variables: Variables) -> str:
        """Fill a template and hide this agent's secrets, which the other would not mask."""
        return steps.overrides_of(self._agent).hide(render_text(template, variables))

    def _emit(self, event: Event) -> None:
        events.append_to(self._log, event)


def _failure(error: str) -> StepResult:
    """The result of a step that could not be performed."""
    value = {"status": "failed", "ok": False, "output": "", "error": error, "runId": ""}
    return StepResult(value, ok=False, error=error)
