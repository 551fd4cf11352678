"""One event of a harness, from its operations to its answer. A store in trouble costs the record, not the verdict."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from cortex.hooks import error_log
from cortex.hooks.adapter import Adapter, Answer, Event, Payload
from cortex.hooks.context import HookPolicyEngine, project_of
from cortex.hooks.dedup import digest_of
from cortex.hooks.records import Records
from cortex.hooks.response import HookResponse
from cortex.hooks.tool_mapping import ToolMapper
from cortex.store.database import Database
from cortex.types import Operation

_OWN_TOOLS = ("code_mode", "dsh_exec")
_SEEN_OUTPUT = 1 << 20  # by the project's reflexes
_KEPT_OUTPUT = 8192
# A hook that times out lets the call through, so it waits only briefly.
_BUSY_MILLISECONDS = 1500
_STORE_SECONDS = 4
_LONGEST_LOG = 512 << 10

_left_open: list[Database] = []


def dispatch(adapter: Adapter, event: Event, payload: Payload, root: str = "") -> Answer:
    if event.tool in _OWN_TOOLS and (not event.server or "cortex" in event.server.lower()):
        _announce(adapter, event, root)
        return Answer()  # the gate judges and records what the program does
    engine = HookPolicyEngine(root or project_of(event), adapter, event)
    dispatcher = _Dispatcher(engine, adapter, event, payload)
    try:
        if event.moment == "before":
            return dispatcher.before()
        return dispatcher.after() if event.moment == "after" else dispatcher.between_turns()
    finally:
        with dispatcher.log_errors("the project's reflexes were not stopped"):
            engine.close()


def _announce(adapter: Adapter, event: Event, root: str) -> None:
    """Only the hook knows which conversation a program belongs to, and the monitor must."""
    if event.moment == "before" and isinstance(code := event.args.get("code"), str):
        from cortex.store.observations import Observations

        root = root or project_of(event)
        with _opened(root) as database:
            Observations(database).claim(_session(adapter, event), code)


def _session(adapter: Adapter, event: Event) -> str:
    return f"{adapter.name}-{event.session}".removesuffix("-").replace("/", "-")


class _Dispatcher:
    def __init__(self, engine: HookPolicyEngine, adapter: Adapter, event: Event, payload: Payload) -> None:
        self._engine, self._agent, self._event, self._payload = engine, adapter.name, event, payload
        self._can = event.can or adapter.can
        self._mapper = ToolMapper(engine, adapter, event)
        self._session = _session(adapter, event)
        self._is_enforced = engine.settings.mode == "enforce"

    def before(self) -> Answer:
        response = HookResponse(self._engine, self._mapper, self._can, self._payload)
        answer, waiting, is_news = response.answer(), self._waiting(), False

        def record(records: Records) -> None:
            nonlocal answer, is_news
            answer = records.admit(response, notices)
            is_news = records.has_news
            records.checkpoint(response.final)
            if answer.action == "deny":
                answer = Answer(
                    "deny", "\n".join([answer.reason, *records.on_refusal(response.given[0], answer.reason)])
                )

        with self.log_errors("the call was not recorded"):
            notices = self._engine.notices() if self._is_enforced else []
            self._with_store(record)
        with self.log_errors("the command's start was not noted"):
            op = response.final[0]
            if answer.action != "deny" and op.kind == "shell" and not self._engine.policy.only_reads(op):
                self._engine.before_command(self._token(op))
        return replace(answer, warning=waiting) if is_news else answer

    def after(self) -> Answer:
        event, engine, operations = self._event, self._engine, self._mapper.operations()
        output = engine.mask(event.output[-_SEEN_OUTPUT:])
        notes: list[str] = []
        is_echo = False

        def record(records: Records) -> None:
            nonlocal is_echo
            call = records.complete(operations, output[-_KEPT_OUTPUT:])
            is_echo = call is None
            if call:
                notes.append(call.note)
            if call and engine.settings.mode != "off":
                notes.extend(records.feedback.after_tool(call.turn, operations))

        if operations[0].kind == "shell":
            engine.after_command(self._token(operations[0]))
        self._with_store(record)
        if engine.settings.mode != "off" and not is_echo:
            for op in operations:
                if not op.paths:
                    notes += engine.after_operation(op, output, event.exit_code, self._payload)
                elif not event.failed:
                    notes += engine.after_operation(op, "", 0, self._payload)
        return Answer(note="\n".join(dict.fromkeys(filter(None, notes))) if self._is_enforced else "")

    def between_turns(self) -> Answer:
        event, note = self._event, ""

        def record(records: Records) -> None:
            nonlocal note
            if event.moment == "prompt":
                records.feedback.after_prompt()
            elif self._can.send_back and not event.was_sent_back:
                note = records.feedback.at_stop()
            records.close_turn()

        self._engine.after_turn(self._session)
        self._with_store(record)
        return Answer(note=note, warning=self._waiting() if event.moment == "prompt" else "")

    def _waiting(self) -> str:
        text = self._engine.waiting() if self._is_enforced else ""
        return text and f"Cortex: {text}"

    @contextlib.contextmanager
    def log_errors(self, loss: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error_log.log(self._agent, loss, error)

    def _token(self, op: Operation) -> str:
        return f"{self._session}/{self._event.call or digest_of([op])}"

    def _with_store(self, work: Callable[[Records], None]) -> None:
        """In a thread, because a wait for one of the store's locks cannot be interrupted."""

        def run() -> None:
            with self.log_errors("the record is incomplete"), _opened(self._engine.root) as database:
                work(Records(database, self._engine, self._session, self._event))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(_STORE_SECONDS)
        if thread.is_alive():
            error_log.log(self._agent, f"the record is incomplete: the store took more than {_STORE_SECONDS} s")


@contextlib.contextmanager
def _opened(root: str) -> Iterator[Database]:
    """Closing folds SQLite's log into the database and waits for the disk, so it is left until the log has grown."""
    database = Database(root)
    _left_open.append(database)
    database.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
    yield database
    if os.path.getsize(f"{database.path}-wal") > _LONGEST_LOG:
        database.close()
