"""A session with nobody to ask. It stays warm, and serves one run of a saved agent after another."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from typing import NamedTuple

from msgspec.structs import replace

from cortex.config.settings import Appetite, Settings
from cortex.gate.approvals import Requester
from cortex.history.undo.choosing import UndoRequest
from cortex.result import Result, Status
from cortex.sandbox.child import Sink
from cortex.sandbox.worker_loop import Wakeup
from cortex.session.handlers import commands
from cortex.session.handlers.context import Turn
from cortex.session.services import SessionServices, TurnRequest
from cortex.session.turn import close_checkpoint, prepare, run_turn
from cortex.store.jobs import JobLog
from cortex.store.journal import TurnEnd
from cortex.store.state import SavedState
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import MASK, Span, mask_spans
from cortex_sdk import wire
from cortex_sdk.errors import Denied

_TICK = 0.05
_SHOWN = 2000  # characters of a command's output, in its turn's record
_SHORTEST_SECRET = 4  # masking a shorter one would garble all text


class SessionOverrides(NamedTuple):
    """What a saved agent adds to its project's settings, for its own session only."""

    appetite: Appetite | None = None
    secrets: tuple[str, ...] = ()  # variables that commands get, and that records never show

    def applied(self, settings: Settings) -> Settings:
        shell = replace(settings.shell, pass_env=(*settings.shell.pass_env, *self.secrets))
        return replace(settings, appetite=self.appetite or settings.appetite, shell=shell)

    def hide(self, text: str) -> str:
        """Mask the secrets' values, whatever they look like, also where a string literal has escaped them."""
        return mask_spans(text, self._spans) if self.secrets else text

    def secret_forms(self) -> set[str]:
        """Each way in which `hide` expects a value to be written."""
        values = [value for name in self.secrets if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET]
        return {
            form
            for value in values
            for form in (value, value.replace("\n", "\r\n"), repr(value)[1:-1], json.dumps(value)[1:-1])
        }

    def _spans(self, text: str) -> list[Span]:
        if found := sorted((form for form in self.secret_forms() if form in text), key=len, reverse=True):
            return [one.span() for one in re.finditer("|".join(map(re.escape, (MASK, *found))), text)]
        return []


class CommandResult(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int | None  # None if it was not started, or was stopped
    error: str  # why there is no exit code
    notes: list[str]


class Headless:
    """For one thread at a time. Call `begin`, then `program` or `command` any number of times, then `end`."""

    def __init__(self, root: str, overrides: SessionOverrides) -> None:
        session = f"headless-{os.urandom(6).hex()}"
        self._services = SessionServices(root, session, None, {}, is_named=False, overrides=overrides)
        self._requester = Requester(session)
        self._wakeup = Wakeup()
        self.mask = self._services.engine.mask
        self.refusals: list[str] = []  # since `begin`
        self.stop_reason = ""  # why the monitor stopped the model after its newest program, if it did
        self._changing_turns: list[int] = []  # those that changed files, since `begin`

    def begin(self, session: str, agent: str) -> None:
        """Serve a run of `agent`. `session` is the run's id, under which its `state` and its turns are kept."""
        self._requester = Requester(session, agent)
        self.refusals, self._changing_turns = [], []

    def end(self) -> None:
        self._services.stop_jobs()

    def close(self) -> None:
        self._services.close()

    def program(self, request: TurnRequest, is_over: Callable[[], bool]) -> Result:
        request = request._replace(requester=self._requester)
        result, refusals, self.stop_reason = run_turn(self._services, request, is_over, self._wakeup)
        self._remember(result.turn, result.changed, refusals)
        return result

    def command(
        self,
        source: str,
        stdin: bytes,
        pieces: Iterable[str],
        is_over: Callable[[], bool],
        copies: tuple[Sink, Sink] | None = None,
    ) -> CommandResult:
        """Run one command as a turn, which needs no worker. `pieces` are commands that must pass the gate as well.

        `copies` get its stdout and stderr, unmasked, while it runs.
        """
        services = self._services
        prepare(services)
        request = TurnRequest("", None, False, {}, requester=self._requester)
        turn = services.begin_turn(request, f"sh({self.mask(source[:20_000])!r})")
        status: Status = "crashed"
        result = CommandResult("", "", None, "interrupted", [])
        try:
            status, result = self._execute(turn, source, stdin, pieces, is_over, copies)
        finally:
            changes = close_checkpoint(services, turn, roll_back=False)
            text = self.mask(result.error or (result.stdout + result.stderr)[-2 * _SHOWN :])[-_SHOWN:]
            duration = time.perf_counter() - turn.started
            turn.gate.recorder.finish(TurnEnd(status, duration, text, changes.changed, turn.transcript.close("")))
            services.history.after_turn()
        self._remember(turn.number, changes.changed, turn.gate.refusals)
        return result._replace(notes=[*changes.notes, *turn.gate.notes, *services.network_notes()])

    def savepoint(self) -> Callable[[], list[str]]:
        """A function that puts files and `state` back as they are now. It returns what it could not put back."""
        services, session, turns = self._services, self._requester.session, len(self._changing_turns)
        first = max((turn.turn for turn in services.journal.turns(1)), default=0)
        state = SavedState(services.database, session)
        saved = {key: state.get(key) or b"" for key in state.sizes()}

        def restore() -> list[str]:
            services.stop_jobs()
            # What the step's jobs wrote is in turns of their own, which are taken back in their place.
            of_jobs = JobLog(services.database).certain_turns(first, session)
            later = [turn for turn, starter in of_jobs if starter > first]
            self._changing_turns[turns:] = sorted([*self._changing_turns[turns:], *later])
            state.save(dict.fromkeys(state.sizes(), b"") | saved)
            failures = []
            while len(self._changing_turns) > turns:
                try:
                    undone = services.history.undo(UndoRequest(self._changing_turns.pop(), session), self.mask)
                    if not undone.ok:
                        failures.append(undone.text)
                except CortexError as error:
                    failures.append(str(error))
            return failures

        return restore

    def _remember(self, turn: int, changed: list[str], refusals: Iterable[str]) -> None:
        self.refusals += refusals
        if changed:
            self._changing_turns.append(turn)

    def _execute(
        self,
        turn: Turn,
        source: str,
        stdin: bytes,
        pieces: Iterable[str],
        is_over: Callable[[], bool],
        copies: tuple[Sink, Sink] | None,
    ) -> tuple[Status, CommandResult]:
        """Call the handler of `sh` as a worker would, and meanwhile watch the limits as the worker loop would."""
        command = wire.Command([os.fsencode(source)], True, b"", turn.shell.environment.variables)

        def work() -> wire.RunReply:
            for piece in pieces:
                op = replace(commands.operation_of(turn, command, stdin, False), command=piece)
                if turn.gate.authorize(op, quietly=True).command != piece:
                    raise ValueError("a project rule would change this command, and its values are too large for that")
                if turn.over:
                    raise InterruptedError("the turn has ended")
            return commands.run(turn, wire.Run(command, None, False), stdin, copies=copies)

        future = self._services.threads.submit(work)
        try:
            while not (wait([future], _TICK).done or is_over()):
                turn.watch()
            was_stopped = not future.done()
        finally:
            turn.stop()
            wait([future], 30)
            turn.commands.join()
        try:
            reply = future.result(0)
        except (OSError, ValueError, CortexError) as error:
            log.exception("the command of turn %s did not run", turn.number)
            status: Status = "denied" if isinstance(error, Denied) else "cancelled" if was_stopped else "error"
            return status, CommandResult("", "", None, str(error), [])
        stdout, stderr = reply.stdout.decode("utf-8", "replace"), reply.stderr.decode("utf-8", "replace")
        if was_stopped:
            return "cancelled", CommandResult(stdout, stderr, None, "stopped", [])
        return "error" if reply.exit_code else "ok", CommandResult(stdout, stderr, reply.exit_code, "", [])
