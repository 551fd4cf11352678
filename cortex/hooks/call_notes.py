"""What the hook tells the MCP server about one `code_mode` call.

Claude Code tells only its hooks where a subagent works, and in which mode. Both the hook and the server get the call's
id, so the hook leaves a note under it. The notes are in Cortex's data, where no program can write.
"""

import contextlib
import hashlib
import os
import time

import msgspec

from cortex.config.directories import data_directory
from cortex.util import log
from cortex.util.files import peek, write_atomic

FORMAT = 1
_KEEP_SECONDS = 7 * 86400  # a call may wait long for the user's approval


class CallNote(msgspec.Struct, frozen=True):
    format: int
    cwd: str
    facts: dict[str, str]  # for `Harness.call`


def leave(call: str, cwd: str, facts: dict[str, str]) -> None:
    """Raises OSError."""
    write_atomic(_path(call), msgspec.json.encode(CallNote(FORMAT, cwd, facts)))


def read(call: str) -> CallNote | None:
    try:
        note = msgspec.json.decode(peek(_path(call)), type=CallNote)
    except msgspec.DecodeError:
        return None
    return note if note.format == FORMAT else None


def remove(call: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(call))


def remove_old() -> None:
    """A call that the user declines never reaches the server, and leaves its note behind."""
    if os.path.isdir(directory := _directory()):
        with log.log_errors("old notes on calls were not removed", OSError), os.scandir(directory) as entries:
            for entry in entries:
                if time.time() - entry.stat().st_mtime > _KEEP_SECONDS:
                    os.unlink(entry.path)


def _directory() -> str:
    return f"{data_directory()}/calls"


def _path(call: str) -> str:
    return f"{_directory()}/{hashlib.sha256(call.encode('utf-8', 'replace')).hexdigest()[:32]}"
