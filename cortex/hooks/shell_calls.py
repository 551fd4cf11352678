"""Follow a harness's own shell commands from hook to hook, so that each is a turn that can be undone.

This notes what the harness reports; `cortex.history.native.commands` works out the changes. A hook imports it only if a
command that may write is about to run, or has not been forgotten yet.
"""

import os
import re
import time
from collections.abc import Sequence

from cortex.config.zones import inside
from cortex.hooks.adapter import Event
from cortex.hooks.dedup import Call
from cortex.hooks.payloads import decoded, field, table
from cortex.policy.engine import PolicyEngine
from cortex.store.commands import Commands, Result
from cortex.store.database import Database
from cortex.types import Operation

# Most matches leave no process behind, so this only says when to look for one.
_MAY_FORK = r"(?<![&>|])&(?![&>])|\b(setsid|coproc|screen|tmux|daemonize|daemon|detach)\b"
_START_SLACK = 10  # seconds that may pass between a command's end and its hook
_TRANSCRIPT_TAIL = 4 << 20


class ShellCalls:
    def __init__(self, database: Database, engine: PolicyEngine, session: str, event: Event) -> None:
        self._engine, self._session, self._event = engine, session, event
        self._commands = Commands(database)

    def add(self, turn: int, operations: Sequence[Operation]) -> None:
        """`operations` are the command, and the file operations of a patch that is part of it."""
        root = self._engine.root
        named, is_complete = self._engine.builtin_rules.named_writes(operations[0])
        named += [path for op in operations[1:] for path in op.paths]
        reals = {real for path in named for real in _with_links_resolved(path)}
        names = {"." if inside(root, real) else real[len(root) + 1 :] for real in reals if _overlap(real, root)} - {""}
        only_removes = len(operations) == 1 and self._engine.builtin_rules.only_removes(operations[0])
        self._commands.add(turn, self._session, sorted(map(os.fsencode, names)), is_complete, only_removes)

    def report_result(self, call: Call, op: Operation) -> bool:
        """Returns whether the command has a baseline."""
        command = self._commands.get(call.turn)
        assert command
        event, progress, since = self._event, command.progress, 0.0
        if event.duration is not None:  # the rest of the time, it waited for the user's approval
            began = time.time() - event.duration - _START_SLACK
            since = began if began > progress.started.time else 0
        result: Result = (
            "background" if event.in_background else "forked" if re.search(_MAY_FORK, op.command) else "ended"
        )
        # With neither an id nor a timestamp, two equal commands at once look like one. The last result ends both.
        moments = [delivery.moment for delivery in call.deliveries]
        is_last = event.call or event.sent_at or moments.count("after") >= moments.count("before")
        if is_last or not command.snapshot:
            self._commands.report_result(call.turn, result, since)
        return command.snapshot is not None

    def report_stop(self, unanswered: Sequence[Call]) -> set[int]:
        """The agent has stopped, or its user has written. Returns the turns of all the commands that are followed."""
        turns = {command.turn for command in self._commands.all()}
        for call in unanswered:
            if call.turn in turns and (ended := _end_in_transcript(self._event.transcript, call.id)):
                self._commands.report_end(call.turn, ended)
        self._commands.report_stop(self._session, self._event.moment)
        return turns


def _with_links_resolved(path: str) -> tuple[str, str]:
    """What a command changes if it replaces the path, and if it writes to it."""
    parent, name = os.path.split(os.path.normpath(path))
    slash = "/" if name and path.endswith("/") else ""
    return os.path.join(os.path.realpath(parent), name) + slash, os.path.realpath(path) + slash


def _overlap(one: str, other: str) -> bool:
    return inside(one, other) or inside(other, one)


def _end_in_transcript(path: str, call: str) -> float | None:
    """When Claude Code gave the model a call's result. It does so for a declined or interrupted call too."""
    from datetime import datetime

    if not (call and os.path.isfile(path)):
        return None
    try:
        with open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - _TRANSCRIPT_TAIL, 0))
            lines = [line for line in file if os.fsencode(f'"{call}"') in line and b'"tool_result"' in line]
        return datetime.fromisoformat(field(table(decoded(lines[0].decode())), "timestamp")).timestamp()
    except (OSError, ValueError, IndexError):
        return None
