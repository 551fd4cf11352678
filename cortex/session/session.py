"""`Session`, the library's way in."""

import math
import os
import weakref
from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import Any, Self

from cortex.config.paths import real_directory
from cortex.result import Request, Result, Undone
from cortex.session.queue import Queue, QueueEntry
from cortex.session.services import SessionServices
from cortex.session.turn import TurnRequest, run_turn
from cortex.types import CortexError
from cortex.util.threads import in_thread


class Session:
    """Runs programs on the project at `root`, one turn after another.

    The same root and `id` mean the same `state`, in any process; no id means a new one. `approve(request)` answers
    an `ask`, in a thread of its own; without it an `ask` is refused. `tools` maps names to callables for programs.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        id: str | None = None,
        approve: Callable[[Request], bool] | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if id is not None and not (isinstance(id, str) and id):
            raise CortexError(f"a session's id must be a string that is not empty, not {id!r}")
        if approve is not None and (not callable(approve) or iscoroutinefunction(approve)):
            raise CortexError("approve must be a plain function; it is called in a thread of its own, and may block")
        self.root = real_directory(root)
        self.id = id or f"s-{os.urandom(6).hex()}"
        self._queue = Queue()
        self._services = SessionServices(
            self.root, self.id, approve, {} if tools is None else tools, is_named=id is not None
        )
        self._close = weakref.finalize(self, _close, self._queue, self._services, os.getpid())

    def run(
        self, code: str, *, timeout: float | None = None, atomic: bool = False, inputs: Mapping[str, str] | None = None
    ) -> Result:
        """Run one program. It does not raise for anything that the program does."""
        return self._run(self._request(code, timeout, atomic, inputs), self._queue.join())

    async def arun(
        self, code: str, *, timeout: float | None = None, atomic: bool = False, inputs: Mapping[str, str] | None = None
    ) -> Result:
        """As `run`. Cancelling the task cancels the turn."""
        import asyncio

        request, ticket = self._request(code, timeout, atomic, inputs), self._queue.join()
        done = asyncio.wrap_future(in_thread(lambda: self._run(request, ticket)))
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            self._queue.cancel(ticket)
            await asyncio.wait([done])
            raise

    def cancel(self) -> None:
        """Stop the turn that is running, from any thread. Its result has the status `cancelled`."""
        self._queue.cancel()

    def undo(self, turn: int | None = None, *, force: bool = False) -> Undone:
        """Put back the files that a turn changed; by default this session's newest such turn that is not undone.

        Raises CortexError, having changed nothing, if one of them has changed since, unless `force` is given.
        """
        self._require_open()
        if turn is not None and type(turn) is not int:
            raise CortexError(f"turn must be a turn's number, not {turn!r}")
        with self._queue.served(self._queue.join()):
            return self._services.history.undo(turn, session=self.id, force=force)

    def close(self) -> None:
        """Cancel all turns and end the session's processes. Its state stays."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _activity(self) -> str:
        return turn.gate.activity if (turn := self._services.turn) else ""

    @property
    def _running_jobs(self) -> list[str]:
        return [job.name for job in self._services.jobs.running()]

    def _set_read_only(self, read_only: bool) -> None:
        """Call it between turns."""
        self._services.read_only = read_only

    def _warm_up(self) -> None:
        self._services.pool.start()

    def _run(self, request: TurnRequest, ticket: QueueEntry) -> Result:
        with self._queue.served(ticket):
            return run_turn(self._services, request, ticket, self._queue.wakeup)

    def _require_open(self) -> None:
        if not self._close.alive:
            raise CortexError("the session is closed")

    def _request(self, code: object, timeout: object, atomic: object, inputs: object) -> TurnRequest:
        self._require_open()
        if not isinstance(code, str):
            raise CortexError(f"code must be a string, not {type(code).__name__}")
        if timeout is not None and (type(timeout) is bool or not isinstance(timeout, (int, float))):
            raise CortexError(f"timeout must be a number of seconds, not {timeout!r}")
        if timeout is not None and not 0 < timeout < math.inf:
            raise CortexError(f"timeout must be a positive number of seconds, not {timeout!r}")
        inputs = {} if inputs is None else inputs
        if not isinstance(inputs, Mapping):
            raise CortexError(f"inputs must map names to strings, not be a {type(inputs).__name__}")
        for name, text in inputs.items():
            if not (isinstance(name, str) and isinstance(text, str)):
                raise CortexError(f"inputs must map names to strings; {name!r} has a {type(text).__name__}")
        exact = str.__str__  # a subclass of str cannot be sent to a worker
        return TurnRequest(
            exact(code), timeout, bool(atomic), {exact(name): exact(text) for name, text in inputs.items()}
        )


def _close(queue: Queue, services: SessionServices, owner: int) -> None:
    if os.getpid() == owner:  # a fork's exit must not end its parent's session
        queue.empty()
        services.close()
