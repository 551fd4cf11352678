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
from cortex.sandbox.worker_loop import Bell, Conversation, Ending
from cortex.session.handlers.context import Turn
from cortex.session.handlers.learning import count_cut_off
from cortex.session.queue import Ticket
from cortex.session.services import Workshop
from cortex.store.database import StoreError
from cortex_prompts import say
from cortex_sdk import wire

_REFUSALS_SHOWN = 3
_MEMORY_SLACK = 8 * MIB  # less than the interpreter itself takes, so the watchdog acts before the last byte is gone


class Order(NamedTuple):
    code: str
    timeout: float | None
    atomic: bool
    inputs: dict[str, str]


def run_turn(shop: Workshop, order: Order, ticket: Ticket, bell: Bell) -> Result:
    with shop.lock.held(ticket.is_cancelled):
        started = time.perf_counter()
        is_first_in_line = not ticket.cancelled
        if is_first_in_line:
            shop.refresh()
        refusal = _too_large(order, shop.limits)
        number = shop.journal.begin(shop.session, shop.guard.mask(order.code[:10_000] if refusal else order.code))
        turn = shop.new_turn(number, order.timeout or shop.limits["timeout"])
        ending = Ending("cancelled")
        try:
            if refusal:
                ending = Ending("error", wire.Finish("error", refusal, b"null", [], ""))
            elif is_first_in_line:
                ending = _execute(shop, turn, order, ticket, bell)
        finally:  # on Ctrl-C too, the turn gets its record
            result = _conclude(shop, turn, order, ending, started)
        return result


def _execute(shop: Workshop, turn: Turn, order: Order, ticket: Ticket, bell: Bell) -> Ending:
    try:
        worker = shop.pool.take()
    except SandboxError as error:
        return Ending("crashed", cause=str(error))
    limits = shop.limits
    max_blob = int(max(limits["file_mb"], limits["state_mb"]) * MIB) + 8 * wire.MAX_VALUE
    conversation = Conversation(worker, turn, shop.threads, bell, max_blob)
    shop.turn, turn.output_pipe = turn, worker.output
    try:
        turn.clock.start()
        start = (order.code, order.inputs, limits)
        return conversation.run(start, int(limits["memory_mb"] * MIB) + _MEMORY_SLACK, ticket.is_cancelled)
    finally:
        turn.clock.is_over = True
        turn.commands.stop_all()
        if pending := conversation.pending.copy():
            wait(pending, timeout=30)
        shop.pool.release(worker)
        turn.commands.join()
        shop.turn = None


def _conclude(shop: Workshop, turn: Turn, order: Order, ending: Ending, started: float) -> Result:
    error = _error(ending, turn, order.code)
    if rolls_back := order.atomic and ending.status != "ok":
        shop.jobs.stop(turn.number)
    changed, described, history_notes = shop.history.finish(turn.tracker, rolls_back)
    shop.guard.after_turn()
    notes = [*history_notes, *_notes(shop, turn, ending, error, rolls_back)]
    value_text = ending.value_text.decode("utf-8", "replace")
    assigned = ending.finish.assigned if ending.finish else ""
    limit = turn.settings.limits.text_chars
    printed = turn.transcript.passage()
    if not (printed.length or value_text or error) and (failed := turn.gate.trail.last_failure()):
        what = {"command": (failed.command or "")[:100], "code": failed.exit_code}
        notes.append(
            say("report.unseen_failure", **what, output=turn.mask((failed.output or "")[-2000:])[-400:].strip())
        )
    if ending.status != "cancelled":
        count_cut_off(turn)
        events = turn.gate.trail.events(order.code, printed.head + printed.tail + value_text, error, turn.zones.short)
        if events:
            shop.coach.follow(order.code)
        notes += shop.coach.after(turn.number, events, waited=turn_events.waits(order.code))
    report = compose(turn.number, printed, value_text, error, described, notes, assigned, limit, turn.mask)
    kept = turn.transcript.close(report.overflow)
    duration = time.perf_counter() - started
    try:
        with shop.database.transaction():
            turn.gate.save()
            if ending.finish and not rolls_back:
                shop.state.save(turn.state_changes)
            shop.journal.finish(turn.number, ending.status, duration, report.text, changed, kept, turn.transcript.size)
            if turn.handled:
                shop.journal.set_handled(turn.number, turn.handled)
    except StoreError as failure:
        notes.append(say("report.not_recorded", why=failure))
        report = compose(turn.number, printed, value_text, error, described, notes, assigned, limit, turn.mask)
    shop.coach.export(if_due=True)
    value = _value(ending, value_text)
    return Result(
        ending.status, report.text, report.output, value, report.error or None, changed, turn.number, duration
    )


def _too_large(order: Order, limits: dict[str, float]) -> str:
    if (size := len(order.code.encode("utf-8", "replace"))) > limits["program_mb"] * MIB:
        return say("report.program_too_large", size=f"{size:,}", limit=f"{limits['program_mb']:g}")
    if (size := sum(map(len, order.inputs.values()))) > limits["file_mb"] * MIB:
        return say("report.inputs_too_large", size=f"{size:,}", limit=f"{limits['file_mb']:g}")
    return ""


def _error(ending: Ending, turn: Turn, code: str) -> str:
    limit = f"{turn.settings.limits.memory_mb:g}"
    if ending.finish:
        hint = "\n" + say("report.memory_hint", limit=limit) if ending.status == "memory" else ""
        return ending.finish.error + hint
    lines = code.replace("\r\n", "\n").split("\n")
    where = "."
    if ending.line and ending.line <= len(lines):
        where = say("report.where", number=ending.line, line=lines[ending.line - 1].strip()[:300])
    cause = ending.cause or say("report.no_cause")
    return say(f"report.{ending.status}", where=where, seconds=f"{turn.clock.seconds:g}", limit=limit, cause=cause)


def _notes(shop: Workshop, turn: Turn, ending: Ending, error: str, rolls_back: bool) -> list[str]:
    caught = [refusal for refusal in list(turn.gate.refusals) if refusal not in error]
    notes = [say("report.caught", refusal=refusal) for refusal in caught[:_REFUSALS_SHOWN]]
    if len(caught) > _REFUSALS_SHOWN:
        notes.append(say("report.more_refusals", count=len(caught) - _REFUSALS_SHOWN))
    notes += [*list(turn.gate.notes)[:20], *hints.for_variables(error, turn.shell.environment.withheld)]
    if turn.transcript.is_capped:
        notes.append(turn.transcript.cap_note())
    if ending.finish:
        notes += ending.finish.notes
        if ending.finish.value_json is None:
            notes.append(say("report.value_too_large"))
        if turn.commands.left_running:
            notes.append(say("effects.left_running"))
    if turn.state_sizes is not None and (rolls_back or not ending.finish):
        notes.append(say("report.state_kept"))
    # These are given only once, and nobody reads the result of a cancelled turn.
    once = [] if ending.status == "cancelled" else [*shop.jobs.notes(), *shop.news()]
    return [*dict.fromkeys(notes), *once]


def _value(ending: Ending, text: str) -> Any:
    if ending.finish is None:
        return None
    try:
        return json.loads(ending.finish.value_json or b"")
    except (ValueError, RecursionError):
        return text
