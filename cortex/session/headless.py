"""A session with nobody to ask, which serves one run of a saved agent after another."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import wait
from typing import Any, NamedTuple

from msgspec.structs import replace

from cortex.result import Result
from cortex.sandbox.worker_loop import Bell
from cortex.session.handlers import commands
from cortex.session.handlers.context import Turn
from cortex.session.overrides import Terms
from cortex.session.queue import Ticket
from cortex.session.services import Workshop
from cortex.session.turn import Order, run_turn
from cortex.types import CortexError
from cortex_sdk import wire
from cortex_sdk.errors import Denied

_TICK = 0.05
_SHOWN = 2000  # characters of a command's output, in its turn's record


class Ran(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int | None  # None if it was not started, or was stopped
    error: str  # why there is no exit code
    notes: list[str]


class _Watched(Ticket):
    def __init__(self, is_over: Callable[[], bool]) -> None:
        super().__init__()
        self._is_over = is_over

    def is_cancelled(self) -> bool:
        return self._is_over()


class Headless:
    """For one thread at a time."""

    def __init__(self, root: str, terms: Terms) -> None:
        self._shop = Workshop(root, f"headless-{os.urandom(6).hex()}", None, {}, is_named=False, terms=terms)
        self._bell = Bell()
        self.mask = self._shop.guard.mask
        self.refusals: list[str] = []  # since `begin`
        self.blocker = ""  # what the monitor said, if it stopped the newest program's author
        self._changing: list[int] = []  # the turns that changed files, since `begin`

    def begin(self, session: str, agent: str) -> None:
        """Go on as another run, with its `state` and its monitor."""
        self._shop.become(session, agent)
        self.refusals, self._changing = [], []

    def end(self) -> None:
        self._shop.jobs.stop()

    def close(self) -> None:
        self._shop.close()

    def program(self, order: Order, tools: Collection[str] | None, is_over: Callable[[], bool]) -> Result:
        self._shop.tools = tools
        try:
            result = run_turn(self._shop, order, _Watched(is_over), self._bell)
        finally:
            self._shop.tools = None
        self.refusals += self._shop.refusals
        said = [line for line in result.text.splitlines() if line.startswith("[cortex] ")]
        self.blocker = (
            (said or [result.text])[-1].removeprefix("[cortex] ") if self._shop.coach.action == "stop" else ""
        )
        self._changing += [result.turn] * bool(result.changed)
        return result

    def command(self, source: str, stdin: bytes, pieces: Iterable[str], is_over: Callable[[], bool]) -> Ran:
        """A turn of one command, which needs no worker. `pieces` are commands that must pass the gate as well."""
        shop, started = self._shop, time.perf_counter()
        shop.refresh()
        number = shop.journal.begin(shop.session, f"sh({self.mask(source[:20_000])!r})")
        turn = shop.new_turn(number, shop.limits["timeout"])
        status, ran = "crashed", Ran("", "", None, "interrupted", [])
        try:
            status, ran = self._run(turn, source, stdin, pieces, is_over)
        finally:
            changed, _, notes = shop.history.finish(turn.tracker, False)
            shop.guard.after_turn()
            kept = turn.transcript.close("")
            text = self.mask(ran.error or (ran.stdout + ran.stderr)[-2 * _SHOWN :])[-_SHOWN:]
            with shop.database.transaction():
                turn.gate.save()
                shop.journal.finish(number, status, time.perf_counter() - started, text, changed, kept, 0)
        self.refusals += turn.gate.refusals
        self._changing += [number] * bool(changed)
        return ran._replace(notes=[*notes, *turn.gate.notes])

    def savepoint(self) -> Callable[[], list[str]]:
        """A function that puts files and `state` back as they are now. It returns what it could not put back."""
        shop, turns = self._shop, len(self._changing)
        state = {key: shop.state.get(key) or b"" for key in shop.state.sizes()}

        def restore() -> list[str]:
            shop.jobs.stop()
            shop.state.save(dict.fromkeys(shop.state.sizes(), b"") | state)
            left = []
            while len(self._changing) > turns:
                try:
                    undone = shop.history.undo(self._changing.pop(), session=shop.session, force=False)
                    left += [] if undone.ok else [undone.text]
                except CortexError as error:
                    left.append(str(error))
            return left

        return restore

    def _run(
        self, turn: Turn, source: str, stdin: bytes, pieces: Iterable[str], is_over: Callable[[], bool]
    ) -> tuple[str, Ran]:
        command = wire.Command([os.fsencode(source)], True, b"", turn.shell.environment.variables)

        def work() -> Any:
            for piece in pieces:
                op = replace(commands.operation_of(turn, command, stdin, False), command=piece)
                if turn.gate.admit(op, quietly=True).command != piece:
                    raise ValueError("a reflex would change this command, and its values are too large for that")
                if turn.over:
                    raise InterruptedError("the turn has ended")
            return commands.run(turn, wire.Run(command, None, False), stdin)

        future = self._shop.threads.submit(work)
        try:
            while not (wait([future], _TICK).done or is_over()):
                turn.watch()
            was_stopped = not future.done()
        finally:
            turn.clock.is_over = True
            turn.commands.stop_all()
            with contextlib.suppress(Exception):
                future.result(30)
            turn.commands.join()
        try:
            stdout, stderr, exit_code, _, _ = future.result(0)
        except (OSError, ValueError, CortexError) as error:
            status = "denied" if isinstance(error, Denied) else "cancelled" if was_stopped else "error"
            return status, Ran("", "", None, str(error), [])
        texts = stdout.decode("utf-8", "replace"), stderr.decode("utf-8", "replace")
        if was_stopped:
            return "cancelled", Ran(*texts, None, "stopped", [])
        return "error" if exit_code else "ok", Ran(*texts, exit_code, "", [])
