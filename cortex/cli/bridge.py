"""`cortex bridge`: the other end of the OpenCode plugin, in JSON lines on stdio. Private to that plugin.

A request has an `id` and a `method`: `describe`, `run`, or `abort` with the id of a run. A plugin that was committed
outlives the Cortex that wrote it, so fields may be added here, and never changed.

A run that says `can_ask` may get messages with a `question` and its `prompts` before its reply. The plugin sends back
the method `answer`, with the run's id, the `question` and whether the user has `approved`.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import os
import queue
import signal
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from cortex.cli.common import directory_option, is_directory_named, project_root, start_directory
from cortex.permissions.model import Harness, Permissions
from cortex.report.schema import NAME, parse_arguments, tool_schema
from cortex.server.hook_socket import serving_hooks
from cortex.types import CortexError, NobodyToAsk
from cortex.util import log
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.result import Request
    from cortex.session.runner import SessionRunner

Message = dict[str, Any]

_MOST_IDLE = 4
_READ_ONLY_AGENTS = ("plan",)  # OpenCode keeps it from its own editing tools, but not from a plugin's
_sending = threading.Lock()  # questions come from the sessions' threads


class _Run:
    """One call of the tool, and its questions that wait for the user."""

    _numbers = itertools.count(1)

    def __init__(self, message: Message, permissions: Permissions) -> None:
        self.id, self.permissions, self.can_ask = message["id"], permissions, message.get("can_ask") is True
        self._waiting: dict[int, queue.SimpleQueue[bool | None]] = {}

    def ask(self, prompts: list[Message]) -> bool:
        """Blocks one of the session's threads until the plugin answers."""
        number = next(self._numbers)
        answers = self._waiting[number] = queue.SimpleQueue()
        if self.can_ask:  # checked only now, since the run may end at any time
            _send({"id": self.id, "question": number, "prompts": prompts})
            if (approved := answers.get()) is not None:
                return approved
        raise NobodyToAsk

    def answer(self, question: int, approved: bool) -> None:
        if answers := self._waiting.pop(question, None):
            answers.put(approved)

    def end(self) -> None:
        self.can_ask = False
        for answers in list(self._waiting.values()):
            answers.put(None)


class _Chats:
    """A session for each chat. Its state is in the store, so an idle one can give its processes back."""

    def __init__(self, root: str, directory: str, is_named: bool) -> None:
        self._root, self._directory, self._is_named = root, directory, is_named
        self._running: dict[str, _Run] = {}
        self._sessions: dict[str, SessionRunner] = {}  # the least recently used first
        self._calls: collections.Counter[str] = collections.Counter()
        self._order: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def run(self, chat: str, message: Message) -> Message:
        from cortex.server.workspaces import as_allowed
        from cortex.session.services import TurnRequest

        given = parse_arguments(message["args"] if isinstance(message.get("args"), dict) else {})
        call = {"agent": str(message.get("agent") or ""), "rules": message.get("rules")}
        harness = Harness("opencode", self._directory, dict(os.environ), call=call)
        read_only = call["agent"] in _READ_ONLY_AGENTS
        request = TurnRequest(given.code, given.timeout, given.atomic, given.inputs or {}, read_only, harness=harness)
        if chat in self._sessions and self._sessions[chat].was_replaced:
            self._sessions.pop(chat).close()
            raise CortexError(render("project.replaced", root=self._root))
        self._sessions[chat] = session = self._sessions.pop(chat, None) or self._open(chat)
        self._calls[chat] += 1
        try:
            async with self._order[chat]:
                self._running[chat] = _Run(message, session.services.harness_rules.current(harness))
                try:
                    result = await session.arun(as_allowed(request, self._root, self._is_named))
                finally:
                    self._running.pop(chat).end()
            return {"text": result.text, "images": [image._as_json() for image in result.images]}
        finally:
            self._calls[chat] -= 1
            idle = [name for name, held in self._sessions.items() if not (self._calls[name] or held.running_jobs)]
            for name in idle[:-_MOST_IDLE]:
                self._sessions.pop(name).close()

    def answer(self, question: int, approved: bool) -> None:
        for run in self._running.values():
            run.answer(question, approved)

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _open(self, chat: str) -> "SessionRunner":
        from cortex.server.workspaces import engine_for  # OpenCode waits for `describe` as it starts
        from cortex.session.runner import SessionRunner

        approve, open_engine = partial(self._approve, chat), engine_for(self._root, self._is_named)
        try:
            return SessionRunner(self._root, id=f"opencode-{chat}", approve=approve, open_engine=open_engine)
        except CortexError as error:
            raise CortexError(render("server.cannot-start", cause=error)) from None

    def _approve(self, chat: str, request: "Request") -> bool:
        """Called in one of the session's threads."""
        from cortex.cli.bridge_prompts import prompts
        from cortex.gate.approvals import GateRequest

        run, engine = self._running.get(chat), self._sessions[chat].services.engine
        if run and isinstance(request, GateRequest) and (found := prompts(request, run.permissions, engine)):
            return run.ask(found)
        raise NobodyToAsk


@click.command(hidden=True)
@directory_option
def bridge() -> None:
    root = project_root()
    with contextlib.closing(_Chats(root, start_directory(), is_directory_named())) as chats, serving_hooks(root):
        asyncio.run(_serve(chats))


async def _serve(chats: _Chats) -> None:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lines.put_nowait, b"")

    def read() -> None:
        # Not through sys.stdin, whose lock a blocked thread would hold against the interpreter's exit.
        with contextlib.suppress(OSError, RuntimeError), open(os.dup(sys.stdin.fileno()), "rb") as stream:
            try:
                for line in stream:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    tasks: dict[int, asyncio.Task[None]] = {}
    while line := await lines.get():
        tasks = {number: task for number, task in tasks.items() if not task.done()}
        match _decoded(line):
            case {"id": int(request), "method": "abort"}:
                if task := tasks.get(request):
                    loop.call_soon(task.cancel)  # after its first step, so that it still answers
            case {"method": "answer", "question": int(question), "approved": bool(approved)}:
                chats.answer(question, approved)
            case {"id": int(request)} as message:
                tasks[request] = asyncio.create_task(_answer(chats, message))
            case _:
                _send({"error": "expected a JSON object with an id"})
    # Returning cancels the turns that still run.


def _decoded(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


async def _answer(chats: _Chats, message: Message) -> None:
    try:
        match message:
            case {"method": "describe"}:
                reply = _description()
            case {"method": "run", "session": str(chat)}:
                reply = await chats.run(chat, message)
            case _:
                reply = {"error": render("opencode.unknown-request")}
    except asyncio.CancelledError:
        reply = {"error": render("opencode.aborted")}
    except Exception as error:  # the plugin would wait for ever
        log.exception("the plugin's request failed")
        reply = {"error": str(error) or repr(error)}
    _send({"id": message["id"], **reply})


def _description() -> Message:
    tool = tool_schema("anthropic")
    return {
        "tools": {NAME: tool["description"], "dsh_exec": render("opencode.alias")},
        "schema": tool["input_schema"],
        "guide": render("server.instructions"),
    }


def _send(message: Message) -> None:
    with _sending, contextlib.suppress(OSError):
        print(json.dumps(message), flush=True)
