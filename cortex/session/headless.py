"""A session with nobody to ask, which serves one run of a saved agent after another."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import wait
from typing import Any, NamedTuple

from msgspec.structs import replace

from cortex.result import Result
from cortex.sandbox.worker_loop import Wakeup
from cortex.session.handlers import commands
from cortex.session.handlers.context import Turn
from cortex.session.overrides import SessionOverrides
from cortex.session.queue import QueueEntry
from cortex.session.services import SessionServices
from cortex.session.turn import TurnRequest, run_turn
from cortex.types import CortexError
from cortex_sdk import wire
from cortex_sdk.errors import Denied

_TICK = 0.05
_SHOWN = 2000  # characters of a command's output, in its turn's record


class CommandResult(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int | None  # None if it was not started, or was stopped
    error: str  # why there is no exit code
    notes: list[str]


class _Watched(QueueEntry):
    def __init__(self, is_over: Callable[[], bool]) -> None:
        super().__init__()
        self._is_over = is_over

    def is_cancelled(self) -> bool:
        return self._is_over()


class Headless:
    """For one thread at a time."""

    def __init__(self, root: str, overrides: SessionOverrides) -> None:
        self._services = SessionServices(
            root, f"headless-{os.urandom(6).hex()}", None, {}, is_named=False, overrides=overrides
        )
        self._wakeup = Wakeup()
        self.mask = self._services.engine.mask
        self.refusals: list[str] = []  # since `begin`
        self.blocker = ""  # what the monitor said, if it stopped the newest program's author
        self._changing: list[int] = []  # the turns that changed files, since `begin`

    def begin(self, session: str, agent: str) -> None:
        """Go on as another run, with its `state` and its monitor."""
        self._services.switch_session(session, agent)
        self.refusals, self._changing = [], []

    def end(self) -> None:
        self._services.jobs.stop()

    def close(self) -> None:
        self._services.close()

    def program(self, request: TurnRequest, tools: Collection[str] | None, is_over: Callable[[], bool]) -> Result:
        self._services.tools = tools
        try:
            result = run_turn(self._services, request, _Watched(is_over), self._wakeup)
        finally:
            self._services.tools = None
        self.refusals += self._services.refusals
        said = [line for line in result.text.splitlines() if line.startswith("[cortex] ")]
        self.blocker = (
            (said or [result.text])[-1].removeprefix("[cortex] ") if self._services.feedback.action == "stop" else ""
        )
        self._changing += [result.turn] * bool(result.changed)
        return result

    def command(self, source: str, stdin: bytes, pieces: Iterable[str], is_over: Callable[[], bool]) -> CommandResult:
        """A turn of one command, which needs no worker. `pieces` are commands that must pass the gate as well."""
        services, started = self._services, time.perf_counter()
        services.refresh()
        number = services.journal.begin(services.session, f"sh({self.mask(source[:20_000])!r})")
        turn = services.new_turn(number, services.limits["timeout"])
        status, ran = "crashed", CommandResult("", "", None, "interrupted", [])
        try:
            status, ran = self._run(turn, source, stdin, pieces, is_over)
        finally:
            changed, _, notes = services.history.finish(turn.tracker, False)
            services.engine.after_turn()
            kept = turn.transcript.close("")
            text = self.mask(ran.error or (ran.stdout + ran.stderr)[-2 * _SHOWN :])[-_SHOWN:]
            with services.database.transaction():
                turn.gate.save()
                services.journal.finish(number, status, time.perf_counter() - started, text, changed, kept, 0)
        self.refusals += turn.gate.refusals
        self._changing += [number] * bool(changed)
        return ran._replace(notes=[*notes, *turn.gate.notes])

    def savepoint(self) -> Callable[[], list[str]]:
        """A function that puts files and `state` back as they are now. It returns what it could not put back."""
        services, turns = self._services, len(self._changing)
        state = {key: services.state.get(key) or b"" for key in services.state.sizes()}

        def restore() -> list[str]:
            services.jobs.stop()
            services.state.save(dict.fromkeys(services.state.sizes(), b"") | state)
            left = []
            while len(self._changing) > turns:
                try:
                    undone = services.history.undo(self._changing.pop(), session=services.session, force=False)
                    left += [] if undone.ok else [undone.text]
                except CortexError as error:
                    left.append(str(error))
            return left

        return restore

    def _run(
        self, turn: Turn, source: str, stdin: bytes, pieces: Iterable[str], is_over: Callable[[], bool]
    ) -> tuple[str, CommandResult]:
        command = wire.Command([os.fsencode(source)], True, b"", turn.shell.environment.variables)

        def work() -> Any:
            for piece in pieces:
                op = replace(commands.operation_of(turn, command, stdin, False), command=piece)
                if turn.gate.authorize(op, quietly=True).command != piece:
                    raise ValueError("a reflex would change this command, and its values are too large for that")
                if turn.over:
                    raise InterruptedError("the turn has ended")
            return commands.run(turn, wire.Run(command, None, False), stdin)

        future = self._services.threads.submit(work)
        try:
            while not (wait([future], _TICK).done or is_over()):
                turn.watch()
            was_stopped = not future.done()
        finally:
            turn.deadline.is_over = True
            turn.commands.stop_all()
            with contextlib.suppress(Exception):
                future.result(30)
            turn.commands.join()
        try:
            stdout, stderr, exit_code, _, _ = future.result(0)
        except (OSError, ValueError, CortexError) as error:
            status = "denied" if isinstance(error, Denied) else "cancelled" if was_stopped else "error"
            return status, CommandResult("", "", None, str(error), [])
        texts = stdout.decode("utf-8", "replace"), stderr.decode("utf-8", "replace")
        if was_stopped:
            return "cancelled", CommandResult(*texts, None, "stopped", [])
        return "error" if exit_code else "ok", CommandResult(*texts, exit_code, "", [])
