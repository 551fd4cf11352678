"""One turn, from top to bottom."""

import json
import time
from concurrent.futures import wait
from typing import Any, NamedTuple

from cortex.config.settings import MIB
from cortex.effects import hints
from cortex.feedback import turn_events
from cortex.report.text import compose
from cortex.result import Result
from cortex.sandbox.supervisor import SandboxError
from cortex.sandbox.worker_loop import Wakeup, WorkerExit, WorkerLoop
from cortex.session.handlers.context import Turn
from cortex.session.handlers.learning import count_cut_off
from cortex.session.queue import QueueEntry
from cortex.session.services import SessionServices
from cortex.store.database import StoreError
from cortex_prompts import render
from cortex_sdk import wire

_REFUSALS_SHOWN = 3
_MEMORY_SLACK = 8 * MIB  # less than the interpreter itself takes, so the watchdog acts before the last byte is gone


class TurnRequest(NamedTuple):
    code: str
    timeout: float | None
    atomic: bool
    inputs: dict[str, str]


def run_turn(services: SessionServices, request: TurnRequest, ticket: QueueEntry, wakeup: Wakeup) -> Result:
    with services.lock.held(ticket.is_cancelled):
        started = time.perf_counter()
        is_first_in_line = not ticket.cancelled
        if is_first_in_line:
            services.refresh()
        refusal = _too_large(request, services.limits)
        number = services.journal.begin(
            services.session, services.engine.mask(request.code[:10_000] if refusal else request.code)
        )
        turn = services.new_turn(number, request.timeout or services.limits["timeout"])
        worker_exit = WorkerExit("cancelled")
        try:
            if refusal:
                worker_exit = WorkerExit("error", wire.Finish("error", refusal, b"null", [], ""))
            elif is_first_in_line:
                worker_exit = _execute(services, turn, request, ticket, wakeup)
        finally:  # on Ctrl-C too, the turn gets its record
            result = _conclude(services, turn, request, worker_exit, started)
        return result


def _execute(
    services: SessionServices, turn: Turn, request: TurnRequest, ticket: QueueEntry, wakeup: Wakeup
) -> WorkerExit:
    try:
        worker = services.pool.take()
    except SandboxError as error:
        return WorkerExit("crashed", cause=str(error))
    limits = services.limits
    max_blob = int(max(limits["file_mb"], limits["state_mb"]) * MIB) + 8 * wire.MAX_VALUE
    loop = WorkerLoop(worker, turn, services.threads, wakeup, max_blob)
    services.turn, turn.output_pipe = turn, worker.output
    try:
        turn.deadline.start()
        start = (request.code, request.inputs, limits)
        return loop.run(start, int(limits["memory_mb"] * MIB) + _MEMORY_SLACK, ticket.is_cancelled)
    finally:
        turn.deadline.is_over = True
        turn.commands.stop_all()
        if pending := loop.pending.copy():
            wait(pending, timeout=30)
        services.pool.release(worker)
        turn.commands.join()
        services.turn = None


def _conclude(
    services: SessionServices, turn: Turn, request: TurnRequest, worker_exit: WorkerExit, started: float
) -> Result:
    error = _error(worker_exit, turn, request.code)
    if rolls_back := request.atomic and worker_exit.status != "ok":
        services.jobs.stop(turn.number)
    changed, described, history_notes = services.history.finish(turn.tracker, rolls_back)
    services.engine.after_turn()
    notes = [*history_notes, *_notes(services, turn, worker_exit, error, rolls_back)]
    value_text = worker_exit.value_text.decode("utf-8", "replace")
    assigned = worker_exit.finish.assigned if worker_exit.finish else ""
    limit = turn.settings.limits.text_chars
    printed = turn.transcript.passage()
    if not (printed.length or value_text or error) and (failed := turn.gate.events.last_failure()):
        what = {"command": (failed.command or "")[:100], "code": failed.exit_code}
        notes.append(
            render("report.unseen_failure", **what, output=turn.mask((failed.output or "")[-2000:])[-400:].strip())
        )
    if worker_exit.status != "cancelled":
        count_cut_off(turn)
        events = turn.gate.events.events(
            request.code, printed.head + printed.tail + value_text, error, turn.zones.short
        )
        if events:
            services.feedback.follow(request.code)
        notes += services.feedback.after(turn.number, events, waited=turn_events.waits(request.code))
    report = compose(turn.number, printed, value_text, error, described, notes, assigned, limit, turn.mask)
    kept = turn.transcript.close(report.overflow)
    duration = time.perf_counter() - started
    try:
        with services.database.transaction():
            turn.gate.save()
            if worker_exit.finish and not rolls_back:
                services.state.save(turn.state_changes)
            services.journal.finish(
                turn.number, worker_exit.status, duration, report.text, changed, kept, turn.transcript.size
            )
            if turn.handled:
                services.journal.set_handled(turn.number, turn.handled)
    except StoreError as failure:
        notes.append(render("report.not_recorded", why=failure))
        report = compose(turn.number, printed, value_text, error, described, notes, assigned, limit, turn.mask)
    services.feedback.export(if_due=True)
    value = _value(worker_exit, value_text)
    return Result(
        worker_exit.status, report.text, report.output, value, report.error or None, changed, turn.number, duration
    )


def _too_large(request: TurnRequest, limits: dict[str, float]) -> str:
    if (size := len(request.code.encode("utf-8", "replace"))) > limits["program_mb"] * MIB:
        return render("report.program_too_large", size=f"{size:,}", limit=f"{limits['program_mb']:g}")
    if (size := sum(map(len, request.inputs.values()))) > limits["file_mb"] * MIB:
        return render("report.inputs_too_large", size=f"{size:,}", limit=f"{limits['file_mb']:g}")
    return ""


def _error(worker_exit: WorkerExit, turn: Turn, code: str) -> str:
    limit = f"{turn.settings.limits.memory_mb:g}"
    if worker_exit.finish:
        hint = "\n" + render("report.memory_hint", limit=limit) if worker_exit.status == "memory" else ""
        return worker_exit.finish.error + hint
    lines = code.replace("\r\n", "\n").split("\n")
    where = "."
    if worker_exit.line and worker_exit.line <= len(lines):
        where = render("report.where", number=worker_exit.line, line=lines[worker_exit.line - 1].strip()[:300])
    cause = worker_exit.cause or render("report.no_cause")
    return render(
        f"report.{worker_exit.status}", where=where, seconds=f"{turn.deadline.seconds:g}", limit=limit, cause=cause
    )


def _notes(services: SessionServices, turn: Turn, worker_exit: WorkerExit, error: str, rolls_back: bool) -> list[str]:
    caught = [refusal for refusal in list(turn.gate.refusals) if refusal not in error]
    notes = [render("report.caught", refusal=refusal) for refusal in caught[:_REFUSALS_SHOWN]]
    if len(caught) > _REFUSALS_SHOWN:
        notes.append(render("report.more_refusals", count=len(caught) - _REFUSALS_SHOWN))
    notes += [*list(turn.gate.notes)[:20], *hints.for_variables(error, turn.shell.environment.withheld)]
    if turn.transcript.is_capped:
        notes.append(turn.transcript.cap_note())
    if worker_exit.finish:
        notes += worker_exit.finish.notes
        if worker_exit.finish.value_json is None:
            notes.append(render("report.value_too_large"))
        if turn.commands.left_running:
            notes.append(render("effects.left_running"))
    if turn.state_sizes is not None and (rolls_back or not worker_exit.finish):
        notes.append(render("report.state_kept"))
    # These are given only once, and nobody reads the result of a cancelled turn.
    once = [] if worker_exit.status == "cancelled" else [*services.jobs.notes(), *services.new_notices()]
    return [*dict.fromkeys(notes), *once]


def _value(worker_exit: WorkerExit, text: str) -> Any:
    if worker_exit.finish is None:
        return None
    try:
        return json.loads(worker_exit.finish.value_json or b"")
    except (ValueError, RecursionError):
        return text
