"""Handle one event of a harness: before a tool, after it, at a user's prompt, or when the agent stops.

If the store is locked or damaged, the record is lost and no permit applies, but the rules' answer stands.
"""

import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from cortex.gate.recorder import mark_running
from cortex.hooks import error_log
from cortex.hooks.adapter import Adapter, Answer, Event, Payload
from cortex.hooks.context import HookPolicyEngine, project_of
from cortex.hooks.dedup import digest_of
from cortex.hooks.recording import HookRecords
from cortex.hooks.resources import Resources
from cortex.hooks.response import HookResponse
from cortex.hooks.tool_mapping import ToolMapper
from cortex.types import TOOL_NAMES, Operation
from cortex_prompts import render

_SEEN_OUTPUT = 1 << 20  # characters that the project's rules see, from the end
_STORE_SECONDS = 4  # a hook that times out lets the call through, so it waits only briefly for the store
_REMOVAL_FACTOR = 5  # a command that removes something may wait that much longer for it to be saved
_FIRST_SNAPSHOT_SECONDS = 1  # for which a prompt waits; another process does the rest

_left_open: list[Resources] = []  # so that the garbage collector does not close the database


def dispatch(adapter: Adapter, event: Event, payload: Payload, root: str = "", kept: Resources | None = None) -> Answer:
    """`root` is the project, if the command line named one. `kept` is what the hook server has open."""
    if kept is None:
        _left_open.append(kept := Resources(is_kept=False))
    if event.tool in TOOL_NAMES and (not event.server or "cortex" in event.server.lower()):
        if event.moment == "before":
            _announce_program(adapter, event, root, kept)
        return Answer()  # the gate judges and records what the program does
    engine = HookPolicyEngine(root := root or project_of(event), adapter, event, kept.of(root))
    try:
        dispatcher = _Dispatcher(engine, adapter, event, payload)
        if event.moment == "before":
            return dispatcher.before_tool()
        return dispatcher.after_tool() if event.moment == "after" else dispatcher.prompt_or_stop()
    finally:
        with error_log.log_errors(adapter.name, "the project's rules were not stopped"):
            # A rule may have read files as it loaded, which the user may have edited before writing.
            engine.resources.end_call(keep_rules=engine.has_reflexes() and event.moment in ("before", "after"))


def _announce_program(adapter: Adapter, event: Event, root: str, kept: Resources) -> None:
    """Tell the server where a `code_mode` program is to run, and the monitor which conversation it belongs to."""
    from cortex.config.checkouts import counterpart
    from cortex.hooks import call_notes

    if event.call and event.facts is not None:
        with error_log.log_errors(adapter.name, "the server was not told of the call"):
            call_notes.leave(event.call, event.cwd, event.facts)
    if isinstance(code := event.args.get("code"), str):
        from cortex.store.observations import Observations

        project = project_of(event)
        with kept.of(root or counterpart(project, event.cwd) or project).database() as database:
            Observations(database).claim(_session_id(adapter, event), code)


def _session_id(adapter: Adapter, event: Event) -> str:
    return f"{adapter.name}-{event.session}".removesuffix("-").replace("/", "-")


class _Dispatcher:
    def __init__(self, engine: HookPolicyEngine, adapter: Adapter, event: Event, payload: Payload) -> None:
        self._engine, self._harness, self._event, self._payload = engine, adapter.name, event, payload
        self._can = event.can or adapter.can
        self._mapper = ToolMapper(engine, adapter, event)
        self._session = _session_id(adapter, event)
        self._is_enforced = engine.settings.mode == "enforce"
        self._deadline = 0.0  # the monotonic time until which the hook waits for the store

    def before_tool(self) -> Answer:
        response = HookResponse(self._engine, self._mapper, self._can, self._payload)
        answer, warning, has_new_note = response.answer(), self._trust_warning(), False
        proposal = ""

        def record(records: HookRecords) -> None:
            nonlocal answer, has_new_note, proposal
            answer = records.before_tool(response, notices)
            has_new_note = records.has_new_note
            op, rules = response.operations[0], self._engine.builtin_rules
            targets = rules.changed_paths(op) if rules.is_writing_command(op) else []
            if any(target.is_removed for target in targets):
                self._deadline += _STORE_SECONDS * (_REMOVAL_FACTOR - 1)
            records.checkpoint(response.operations, targets, self._deadline)
            if answer.action == "deny":
                lines = [answer.reason, *records.on_refusal(response.requested[0], answer.reason)]
                answer = Answer("deny", "\n".join(lines))
            if response.is_question and answer.action in ("ask", "deny"):
                proposal = records.proposal(op)

        with error_log.log_errors(self._harness, "the call was not recorded"):
            notices = self._engine.notices() if self._is_enforced else []
            self._with_store(record)
        if answer.action != "deny" and (op := response.operations[0]).kind == "shell":
            with error_log.log_errors(self._harness, "the command's start was not noted"):
                mark_running(self._engine, op, self._command_token(op))
        warnings = [warning if has_new_note else "", proposal and f"Cortex: {proposal}"]
        return replace(answer, warning="\n".join(filter(None, warnings)))

    def after_tool(self) -> Answer:
        event, engine, operations = self._event, self._engine, self._mapper.operations()
        output = engine.mask(event.output[-_SEEN_OUTPUT:])
        notes: list[str] = []
        is_duplicate = False
        is_uncovered: bool | None = None  # until the store has answered

        def record(records: HookRecords) -> None:
            nonlocal is_duplicate, is_uncovered
            call = records.after_tool(operations, output)
            is_duplicate, is_uncovered = call is None, records.is_uncovered
            if call:
                notes.extend([call.note, records.why_uncovered(call.turn) if is_uncovered else ""])
            with error_log.log_errors(self._harness, "the call's changes were not recorded"):
                losses = records.conclude()
                notes.extend(map(engine.mask, losses if call else ()))
            if call and engine.settings.mode != "off":
                notes.extend(records.monitor.after_tool(call.turn, operations, records.verdict))
            records.hold_size_limit()

        if operations[0].kind == "shell":
            engine.after_command(self._command_token(operations[0]))
        self._with_store(record)
        if is_uncovered is None and engine.builtin_rules.is_writing_command(operations[0]):
            notes.append(render("hooks.no_store"))
        if engine.settings.mode != "off" and not is_duplicate:
            for op in operations:
                if not op.paths:
                    notes += engine.after_operation(op, output, event.exit_code, self._payload)
                elif not event.failed:
                    notes += engine.after_operation(op, "", 0, self._payload)
        return Answer(note="\n".join(dict.fromkeys(filter(None, notes))) if self._is_enforced else "")

    def prompt_or_stop(self) -> Answer:
        event, note = self._event, ""

        def record(records: HookRecords) -> None:
            nonlocal note
            if event.moment == "prompt":
                note = records.monitor.after_prompt()
            elif self._can.send_back and not event.was_sent_back:
                note = records.monitor.at_stop()
            records.close_open_calls()
            if event.moment == "prompt":
                self._deadline = min(self._deadline, time.monotonic() + _FIRST_SNAPSHOT_SECONDS)
                records.prepare()
            else:
                records.monitor.learn_at_stop()

        self._engine.after_turn(self._session)
        self._with_store(record)
        if event.moment == "prompt":  # the hooks of the tools have no time for this
            self._engine.secrets.search_far(unless_noted=True)
        return Answer(note=note, warning=self._trust_warning() if event.moment == "prompt" else "")

    def _trust_warning(self) -> str:
        """For the user, while a change to the policy waits for `cortex trust`."""
        text = self._engine.waiting() if self._is_enforced else ""
        return text and f"Cortex: {text}"

    def _command_token(self, op: Operation) -> str:
        """Names a command alike in the hook before it and in the hook after it."""
        return f"{self._session}/{self._event.call or digest_of([op])}"

    def _with_store(self, work: Callable[[HookRecords], None]) -> None:
        """Runs `work` in a thread, because a wait for one of the store's locks cannot be interrupted."""
        records: HookRecords | None = None

        def run() -> None:
            nonlocal records
            with (
                error_log.log_errors(self._harness, "the record is incomplete"),
                self._engine.resources.database() as database,
            ):
                work(records := HookRecords(database, self._engine, self._session, self._event, self._harness))

        thread = threading.Thread(target=run, daemon=True)
        self._deadline = time.monotonic() + _STORE_SECONDS
        thread.start()
        while thread.is_alive() and (left := self._deadline - time.monotonic()) > 0:
            thread.join(min(left, 0.1))  # `work` may bring the deadline forward
        if thread.is_alive() and records and records.is_scanning:
            with error_log.log_errors(self._harness, "the snapshot was not finished"):
                from cortex.hooks import catch_up

                catch_up.start(self._engine.root)
        if thread.is_alive() and not (records and records.is_scanning and self._event.moment == "prompt"):
            error_log.log(self._harness, f"the record is incomplete: the store took more than {_STORE_SECONDS} s")
