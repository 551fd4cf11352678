"""The server's live turns.

Each turn is a task of its own, because it can outlast the call that began it. Since protocol 2026-07-28, a call that
needs approval ends with the question. The turn is then parked under a token, and the client's next call resumes it.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable

from cortex.config.paths import find_project
from cortex.permissions.model import Harness
from cortex.report.schema import Arguments
from cortex.result import Request, Result
from cortex.server.questions import Answer, Question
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
    """Runs the calls in order on one session, which is opened on first use."""

    def __init__(self, root: str, session_id: str | None) -> None:
        self._root = root
        # Editors start their servers in one of these two, whichever project is open.
        self._needs_project = root in (os.sep, os.path.realpath(os.path.expanduser("~")))
        self._choosing_project = asyncio.Lock()
        self._session_id = session_id
        self._session: SessionRunner | None = None
        self._order = asyncio.Lock()  # the session keeps order too, but does not say whose turn is asking
        self._running: Turn | None = None
        self._tasks: set[asyncio.Task[Result]] = set()
        self._parked: dict[str, Turn] = {}

    def warm_up(self) -> None:
        if not self._needs_project:
            with log.log_errors(
                "the session cannot start yet", CortexError
            ):  # each call tries again, and reports the cause
                self._opened().warm_up()

    async def choose_project(self, open_directory: Callable[[], Awaitable[str | None]]) -> None:
        """Before the first turn, a server that was started in no project takes the client's."""
        async with self._choosing_project:
            if self._needs_project and (directory := await open_directory()):
                self._root = find_project(directory)
            self._needs_project = False

    def start(self, arguments: Arguments, harness: Harness | None) -> Turn:
        turn = Turn()
        turn.task = asyncio.create_task(self._run(turn, arguments, harness))
        self._tasks.add(turn.task)
        turn.task.add_done_callback(self._tasks.discard)
        return turn

    def activity(self, turn: Turn) -> str:
        if self._session and self._running is turn:
            return self._session.activity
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
        if blocking is None or blocking.parked is None or self._session is None:
            return
        if time.monotonic() - max(blocking.parked, waiting.arrived) >= PATIENCE:
            blocking.abandoned = True
            self._session.cancel()

    async def cancel_all(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _opened(self) -> SessionRunner:
        if self._session and self._session.was_replaced:
            self._session.close()
            self._session = None
            raise CortexError(render("project.replaced", root=self._root))
        if self._session is None:
            try:
                self._session = SessionRunner(self._root, id=self._session_id, approve=self._approve)
            except CortexError as error:
                raise CortexError(render("server.cannot-start", cause=error)) from None
        return self._session

    async def _run(self, turn: Turn, given: Arguments, harness: Harness | None) -> Result:
        async with self._order:
            self._running = turn
            try:
                request = TurnRequest(given.code, given.timeout, given.atomic, given.inputs or {}, harness=harness)
                return await self._opened().arun(request)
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
