"""The server's live turns.

Each turn is a task of its own, because it can outlast the call that began it. Since protocol 2026-07-28, a call that
needs approval ends with the question. The turn is then parked under a token, and the client's next call resumes it.
"""

import asyncio
import secrets
import time

from cortex.permissions.model import Harness
from cortex.report.schema import Arguments
from cortex.result import Request, Result
from cortex.server.questions import Answer, Question
from cortex.server.workspaces import Workspaces
from cortex.session.runner import SessionRunner
from cortex.session.services import TurnRequest
from cortex.types import CortexError, NobodyToAsk
from cortex.util import log
from cortex_prompts import render

# A client may never come back with its answer, and nothing tells the server so. Meanwhile other calls wait this long.
PATIENCE = 15.0
_MOST_PARKED = 32


class Turn:
    """One `code_mode` call, from its arrival to its result."""

    task: asyncio.Task[Result]

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.arrived = time.monotonic()
        self.parked: float | None = None  # since when it has waited for the client to call again
        self.abandoned = False  # it was cancelled while parked
        self.question: Question | None = None  # the latest
        self.asked: asyncio.Future[Question] = self.loop.create_future()  # the next

    def ask(self, question: Question) -> None:
        if self.task.done() or self.asked.done():
            question.answer("nobody")
        else:
            self.question = question
            self.asked.set_result(question)

    def take_question(self) -> Question:
        asked, self.asked = self.asked, self.loop.create_future()
        return asked.result()


class Turns:
    """Runs the calls in order, each in the session of its workspace, which is opened on first use."""

    def __init__(self, root: str, session_id: str | None, is_named: bool = False) -> None:
        self.root, self.is_named = root, is_named
        self._workspaces = Workspaces(root, is_named, session_id, self._approve)
        self._order = asyncio.Lock()  # the session keeps order too, but does not say whose turn is asking
        self._running: Turn | None = None
        self._tasks: set[asyncio.Task[Result]] = set()
        self._parked: dict[str, Turn] = {}

    def warm_up(self) -> None:
        if not self._workspaces.is_read_only(self.root):
            # Each call tries again, and reports the cause.
            with log.log_errors("the session cannot start yet", CortexError):
                self._opened().warm_up()

    def start(self, arguments: Arguments, harness: Harness | None, root: str = "", notice: str = "") -> Turn:
        """See `Workspaces.run`."""
        turn = Turn()
        request = TurnRequest(
            arguments.code, arguments.timeout, arguments.atomic, arguments.inputs or {}, harness=harness
        )
        turn.task = asyncio.create_task(self._run(turn, request, root, notice))
        self._tasks.add(turn.task)
        turn.task.add_done_callback(self._tasks.discard)
        return turn

    def activity(self, turn: Turn) -> str:
        if (session := self._workspaces.current) and self._running is turn:
            return session.activity
        return render("server.queued")

    def park(self, turn: Turn) -> str:
        """Returns the token that resumes the turn, once."""
        if len(self._parked) >= _MOST_PARKED:
            del self._parked[next(iter(self._parked))]
        token = secrets.token_urlsafe(24)
        self._parked[token], turn.parked = turn, time.monotonic()
        return token

    def resume(self, token: str, answer: Answer) -> Turn:
        turn = self._parked.pop(token, None)
        if turn is None or turn.question is None:
            raise CortexError(render("server.unknown-token"))
        turn.parked = None
        if not turn.abandoned:
            turn.question.answer(answer)
        return turn

    def cancel_stalled(self, waiting: Turn) -> None:
        """Cancel a parked turn that has held up another for too long. Its result is kept for a late answer."""
        blocking = self._running
        if blocking is None or blocking.parked is None or (session := self._workspaces.current) is None:
            return
        if time.monotonic() - max(blocking.parked, waiting.arrived) >= PATIENCE:
            blocking.abandoned = True
            session.cancel()

    async def cancel_all(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def close(self) -> None:
        self._workspaces.close()

    def _opened(self) -> SessionRunner:
        return self._workspaces.open(self.root)

    async def _run(self, turn: Turn, request: TurnRequest, root: str, notice: str) -> Result:
        async with self._order:
            self._running = turn
            try:
                return await self._workspaces.run(request, root, notice)
            finally:
                self._running = None
                if turn.question:
                    turn.question.answer("nobody")  # frees the thread that waits for it

    def _approve(self, request: Request) -> bool:
        """Called in one of the session's threads."""
        if (turn := self._running) is None:
            raise NobodyToAsk
        question = Question(request)
        turn.loop.call_soon_threadsafe(turn.ask, question)
        return question.wait()
