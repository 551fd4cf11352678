"""One turn, stage by stage.

1. Begin: reload the policy. While a fresh worker compiles the program, open the turn in the journal and give it a gate
   (`SessionServices.begin_turn`).
2. Execute: the worker runs the program. Its calls come to `handlers/`, and their operations pass the gate.
3. Close the checkpoint: work out which files changed, and take that back if an atomic turn failed.
4. Check the syntax of the changed files (`syntax_check`).
5. Monitor: show the turn to the loop detectors and the fabric, which may add notes.
6. Report: fit output, value, error, changes and notes into the text that the model reads.
7. Record: store the result, the new `state` and the monitor's step in one transaction.
"""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any, NamedTuple

from cortex.config.settings import MIB
from cortex.effects.shell import variable_hints
from cortex.feedback import turn_events
from cortex.feedback.details import Details
from cortex.history.history import TurnChanges
from cortex.permissions.model import Harness
from cortex.report.text import compose
from cortex.result import Result
from cortex.sandbox.supervisor import SandboxError
from cortex.sandbox.worker_loop import Wakeup, WorkerExit, WorkerLoop
from cortex.session import git_watch
from cortex.session.handlers.context import Turn
from cortex.session.handlers.learning import fail_unfinished_programs
from cortex.session.services import SessionServices, TurnRequest
from cortex.store.database import StoreError
from cortex.store.journal import TurnEnd
from cortex.util import log
from cortex_prompts import render
from cortex_sdk import wire

_REFUSALS_SHOWN = 3
_NOTES_SHOWN = 20
# The files that `syntax_check` knows. They are listed here so that a turn that changes none need not import it.
CHECKED_SUFFIXES = (
    *(".py", ".pyi", ".pyw", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".go", ".rs", ".java"),
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx"),
    *(".json", ".jsonc", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml"),
)
_MEMORY_SLACK = 8 * MIB  # less than the interpreter itself takes, so the watchdog acts before the last byte is gone


class FinishedTurn(NamedTuple):
    result: Result
    refusals: list[str]  # every refusal's message, also of those that the program caught
    stop_reason: str  # if the monitor says that the agent should stop, why


def run_turn(
    services: SessionServices, request: TurnRequest, is_cancelled: Callable[[], bool], wakeup: Wakeup
) -> FinishedTurn:
    """`wakeup` is rung when `is_cancelled` may have become true."""
    with services.lock.held(is_cancelled):
        # A turn that was cancelled in the queue gets here while another runs, and must not change the services.
        may_start = not is_cancelled()
        if may_start:
            prepare(services, request.harness)
        too_large = _too_large(request, services.limits)
        loop, worker_exit = None, WorkerExit("cancelled")
        if too_large:
            worker_exit = WorkerExit("error", wire.Finish("error", too_large, b"null", [], ""))
        elif may_start:
            try:
                loop = _send_program(services, request, wakeup)
            except SandboxError as error:
                log.exception("no worker for a turn")
                worker_exit = WorkerExit("crashed", cause=str(error))
        try:
            turn = services.begin_turn(request, request.code[:10_000] if too_large else request.code)
        except BaseException:
            if loop:
                services.pool.release(loop.worker)
            raise
        try:
            if loop:
                worker_exit = _execute(services, turn, loop, is_cancelled)
        finally:  # on Ctrl-C too, the turn gets its record
            finished = _finish(services, turn, request, worker_exit)
        return finished


def prepare(services: SessionServices, harness: Harness | None = None) -> None:
    """Take in what has happened since the last turn: new settings, and the writes of jobs."""
    guard = services.shell.git_guard
    services.refresh(harness)
    if services.shell.git_guard is not guard:  # a new one would not know what the jobs have changed
        guard.take_settings(services.shell.git_guard)
        services.shell.git_guard = guard
    guard.copies = os.path.join(services.database.directory, "git-put-back")
    guard.check()
    services.job_writes.record(if_due=True)


def _send_program(services: SessionServices, request: TurnRequest, wakeup: Wakeup) -> WorkerLoop:
    """Have a fresh worker compile the program while the turn is being opened. Raises SandboxError."""
    limits = services.limits
    max_blob = int(max(limits["file_mb"], limits["state_mb"]) * MIB) + 8 * wire.MAX_VALUE
    start = wire.Start(request.code, request.inputs, limits)
    return WorkerLoop(services.pool.take(), start, services.threads, wakeup, max_blob)


def _execute(services: SessionServices, turn: Turn, loop: WorkerLoop, is_cancelled: Callable[[], bool]) -> WorkerExit:
    """When this returns, the worker and all the commands that it started have ended. Only jobs go on."""
    services.running_turn, turn.output_pipe = turn, loop.worker.output
    try:
        turn.deadline.start()
        return loop.run(turn, int(services.limits["memory_mb"] * MIB) + _MEMORY_SLACK, is_cancelled)
    finally:
        turn.stop()
        if pending := loop.pending.copy():
            wait(pending, timeout=30)
        services.pool.release(loop.worker)
        turn.commands.join()
        services.running_turn = None


def close_checkpoint(services: SessionServices, turn: Turn, roll_back: bool, is_read: bool = True) -> TurnChanges:
    """Call it once the turn's commands have ended. Returns what stays changed. A cancelled turn is not read."""
    has_run = turn.deadline.is_over  # a turn that was cancelled in the queue gets here while another runs
    if roll_back:
        services.jobs.stop(turn.number)
    if has_run:
        turn.shell.git_guard.check()  # first, so that what it puts back is not among the turn's changes
        services.job_writes.before_turn_ends(services.jobs.started_by(turn.number))
    changes = services.history.finish(turn.tracker, roll_back)
    if changes.notes and not services.database.workspace.is_in_place():
        changes = changes._replace(notes=[*changes.notes, *services.after_move(turn.number)])
    if has_run:
        changes = changes._replace(notes=[*git_watch.end_turn(turn, is_read), *changes.notes])
        services.harness_rules.after_turn(has_jobs=bool(services.jobs.running()))
        services.job_writes.after_turn(services.session, turn.number, turn.tracker.baseline is not None)
    services.engine.after_turn()
    return changes


def _finish(services: SessionServices, turn: Turn, request: TurnRequest, worker_exit: WorkerExit) -> FinishedTurn:
    status, finish = worker_exit.status, worker_exit.finish
    error = _error(worker_exit, turn, request.code)
    value_text = worker_exit.value_text.decode("utf-8", "replace")
    roll_back = request.atomic and status != "ok"

    changes = close_checkpoint(services, turn, roll_back, is_read=status != "cancelled")
    printed = turn.transcript.section()
    notes = [*changes.notes, *_notes(turn, worker_exit, error, roll_back)]
    if status != "cancelled" and not roll_back:
        notes += _syntax_errors(services, turn, changes, request.code)
    if status != "cancelled":  # these are given only once, and nobody reads the result of a cancelled turn
        notes += [*services.job_writes.notes(), *services.jobs.notes()]
        notes += services.new_notices(request.code, turn.gate.suggestion_rules)
    if not (printed.length or value_text or error):
        notes += _unseen_failure(turn)

    stop_reason = ""
    assigned, limit = finish.assigned if finish else "", turn.settings.limits.text_chars
    report_with = partial(compose, turn.number, printed, value_text, error, changes.description)
    with services.engine.secrets.looking_once():
        if status != "cancelled":
            notes += _monitor(services, turn, request.code, printed.head + printed.tail + value_text, error)
            stop_reason = services.feedback.stop_reason
        report = report_with(notes, assigned, limit, turn.mask)
        kept, duration = turn.transcript.close(report.overflow), time.perf_counter() - turn.started

    end = TurnEnd(status, duration, report.text, changes.changed, kept, turn.transcript.size, turn.handled)
    try:
        with services.database.transaction():
            if finish and turn.state_changes and not roll_back:
                turn.saved_state.save(turn.state_changes)
            turn.gate.recorder.finish(end)
            if status != "cancelled":  # one that was cancelled in the queue gets here while another runs
                services.feedback.save()
    except StoreError as failure:
        log.exception("turn %s was not recorded", turn.number)
        report = report_with([*notes, render("report.not_recorded", why=failure)], assigned, limit, turn.mask)
    if turn.gate.asker.has_answers and (learning := services.feedback.learning()):
        learning.after_answers([turn.number], turn.gate.suggestion_rules)
    services.feedback.export(if_due=True)
    services.history.after_turn()

    value = _value(worker_exit, value_text)
    result = Result(
        status, report.text, report.output, value, report.error or None, end.changed, turn.number, duration, turn.images
    )
    return FinishedTurn(result, list(turn.gate.refusals), stop_reason)


def _syntax_errors(services: SessionServices, turn: Turn, changes: TurnChanges, code: str) -> list[str]:
    if not any(path.lower().endswith(CHECKED_SUFFIXES) for path in changes.changed):
        return []
    from cortex.session import syntax_check

    return syntax_check.notes(turn, services.history, changes.files, code)


def _monitor(services: SessionServices, turn: Turn, code: str, shown: str, error: str) -> list[str]:
    """Returns the monitor's lines for the model. `shown` is what the program printed and returned."""
    fail_unfinished_programs(turn)
    gate = turn.gate
    whole = Details(refused=bool(gate.refusals), unfit=gate.recorder.has_objection)
    events, details, jobs = gate.events.collect(code, shown, error, turn.zones.short, whole)
    if events:
        services.feedback.follow(code)
    waited, rules = turn_events.waits(code), gate.suggestion_rules
    return services.feedback.after(
        turn.number, events, waited=waited, details=details, jobs=jobs, rules=rules, saves_later=True
    )


def _too_large(request: TurnRequest, limits: dict[str, float]) -> str:
    """The error for a program or inputs beyond their limit, or nothing."""
    if (size := len(request.code.encode("utf-8", "replace"))) > limits["program_mb"] * MIB:
        return render("report.program_too_large", size=f"{size:,}", limit=f"{limits['program_mb']:g}")
    if (size := sum(map(len, request.inputs.values()))) > limits["file_mb"] * MIB:
        return render("report.inputs_too_large", size=f"{size:,}", limit=f"{limits['file_mb']:g}")
    return ""


def _error(worker_exit: WorkerExit, turn: Turn, code: str) -> str:
    """The program's own error, or for a worker that was stopped or died, why and at which line."""
    limit = f"{turn.settings.limits.memory_mb:g}"
    if worker_exit.finish:
        hint = "\n" + render("report.memory_hint", limit=limit) if worker_exit.status == "memory" else ""
        return worker_exit.finish.error + hint
    lines = code.replace("\r\n", "\n").split("\n")
    where = "."
    if worker_exit.line and worker_exit.line <= len(lines):
        where = render("report.where", number=worker_exit.line, line=lines[worker_exit.line - 1].strip()[:300])
    cause, seconds = worker_exit.cause or render("report.no_cause"), f"{turn.deadline.seconds:g}"
    return render(f"report.{worker_exit.status}", where=where, seconds=seconds, limit=limit, cause=cause)


def _notes(turn: Turn, worker_exit: WorkerExit, error: str, rolled_back: bool) -> list[str]:
    """What happened in the turn that its output and its error do not show."""
    caught = [refusal for refusal in list(turn.gate.refusals) if refusal not in error]
    notes = [render("report.caught", refusal=refusal) for refusal in caught[:_REFUSALS_SHOWN]]
    if len(caught) > _REFUSALS_SHOWN:
        notes.append(render("report.more_refusals", count=len(caught) - _REFUSALS_SHOWN))
    notes += [*list(turn.gate.notes)[:_NOTES_SHOWN], *variable_hints(error, turn.shell.environment.withheld)]
    notes += turn.commands.notes()
    if turn.transcript.is_capped:
        notes.append(turn.transcript.cap_note())
    if worker_exit.finish:
        notes += worker_exit.finish.notes
        if worker_exit.finish.value_json is None:
            notes.append(render("report.value_too_large"))
        if turn.commands.left_running:
            notes.append(render("effects.left_running"))
    if turn.state_sizes is not None and (rolled_back or not worker_exit.finish):
        notes.append(render("report.state_kept"))
    return list(dict.fromkeys(notes))


def _unseen_failure(turn: Turn) -> list[str]:
    """A note for a program that shows nothing, although its last command failed."""
    if (failed := turn.gate.events.last_failure()) is None:
        return []
    command, output = (failed.command or "")[:100], turn.mask((failed.output or "")[-2000:])[-400:].strip()
    return [render("report.unseen_failure", command=command, code=failed.exit_code, output=output)]


def _value(worker_exit: WorkerExit, text: str) -> Any:
    """The program's value as JSON data, or else as the text that the model sees."""
    if worker_exit.finish is None:
        return None
    try:
        return json.loads((worker_exit.finish.value_json or b"").decode())
    except (ValueError, RecursionError):
        return text
