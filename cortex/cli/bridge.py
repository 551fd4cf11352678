"""`cortex bridge`: the other end of the OpenCode plugin, in JSON lines on stdio. Private to that plugin.

A request has an `id` and a `method`: `describe`, `run`, or `abort` with the id of a run. A plugin that was committed
outlives the Cortex that wrote it, so fields may be added here, and never changed.
"""

import asyncio
import collections
import contextlib
import json
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any

import click

from cortex.cli.common import directory_option, project_root
from cortex.report.schema import NAME, Arguments, parse_arguments, tool_schema
from cortex.types import CortexError
from cortex.util import log
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.session.runner import SessionRunner

Message = dict[str, Any]

_MOST_IDLE = 4
_READ_ONLY_AGENTS = ("plan",)  # OpenCode keeps it from its own editing tools, but not from a plugin's


class _Chats:
    """A session for each chat. Its state is in the store, so an idle one can give its processes back."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._sessions: dict[str, SessionRunner] = {}  # the least recently used first
        self._calls: collections.Counter[str] = collections.Counter()
        self._order: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def run(self, chat: str, given: Arguments, read_only: bool) -> Message:
        from cortex.session.services import TurnRequest

        if chat in self._sessions and self._sessions[chat].was_replaced:
            self._sessions.pop(chat).close()
            raise CortexError(render("project.replaced", root=self._root))
        self._sessions[chat] = session = self._sessions.pop(chat, None) or self._open(chat)
        self._calls[chat] += 1
        try:
            async with self._order[chat]:
                request = TurnRequest(given.code, given.timeout, given.atomic, given.inputs or {}, read_only)
                result = await session.arun(request)
            return {"text": result.text, "images": [image._as_json() for image in result.images]}
        finally:
            self._calls[chat] -= 1
            idle = [name for name, held in self._sessions.items() if not (self._calls[name] or held.running_jobs)]
            for name in idle[:-_MOST_IDLE]:
                self._sessions.pop(name).close()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _open(self, chat: str) -> "SessionRunner":
        from cortex.session.runner import SessionRunner  # OpenCode waits for `describe` as it starts

        try:
            return SessionRunner(self._root, id=f"opencode-{chat}")
        except CortexError as error:
            raise CortexError(render("server.cannot-start", cause=error)) from None


@click.command(hidden=True)
@directory_option
def bridge() -> None:
    with contextlib.closing(_Chats(project_root())) as chats:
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
                given = parse_arguments(message["args"] if isinstance(message.get("args"), dict) else {})
                reply = await chats.run(chat, given, message.get("agent") in _READ_ONLY_AGENTS)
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
    with contextlib.suppress(OSError):
        print(json.dumps(message), flush=True)
