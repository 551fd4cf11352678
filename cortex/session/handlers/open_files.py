"""`open` and `os.open`: hand the worker a descriptor, and judge what it is about to write there.

The worker writes by itself, but shows each piece first (`cortex_sdk/worker/open_files.py`). Opening may have emptied
or made the file by then, so a refused piece puts the file back as it was before it was opened.
"""

import contextlib
import errno
import os

from msgspec.structs import replace

from cortex.effects import reading, writing
from cortex.effects.open_files import OpenFile
from cortex.gate.asking import TEMPORARY
from cortex.gate.decision import Decision
from cortex.sandbox.framing import Descriptor
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.session.handlers.context import Turn, handles
from cortex.types import PASS, Operation
from cortex.util.masking import MASK
from cortex.util.paths import failure
from cortex_prompts import render
from cortex_sdk import wire
from cortex_sdk.devices import DEVICES
from cortex_sdk.errors import Denied
from cortex_sdk.kernel import open_without_links

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LIKE_MKSTEMP = os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_QUICK_TO_COPY = 8 << 20


@handles(wire.Open)
def open_file(turn: Turn, call: wire.Open, blob: bytes) -> Descriptor | bool:
    if os.fsdecode(call.path) in DEVICES:
        return Descriptor(reading.open_file(os.fsdecode(call.path), call.flags & (os.O_WRONLY | os.O_RDWR)))
    follow = not call.flags & (os.O_NOFOLLOW | os.O_EXCL)
    op = turn.gate.file_operation("read", call.path, follow=follow)
    if call.path.endswith(b"/") and not os.path.isdir(op.paths[0]):
        raise failure(errno.ENOTDIR if os.path.exists(op.paths[0]) else errno.ENOENT)
    if not call.flags & _CHANGING:
        path = turn.gate.authorize(op).paths[0]
        pipe = reading.open_pipe(path) if call.flags & os.O_NONBLOCK else None
        return Descriptor(reading.open_file(path, call.flags, opener=open_without_links) if pipe is None else pipe)
    if os.path.isdir(op.paths[0]):  # also how `tempfile` learns that files without a name are not offered
        raise failure(errno.EEXIST if call.flags & os.O_EXCL else errno.EISDIR)
    if not call.flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        turn.gate.authorize(op, quietly=True)
    detail = _detail(call)
    asked = turn.gate.file_operation("write", call.path, follow=follow, detail=detail, is_streamed=True)
    try:
        return _open_for_writing(turn, call, asked, blob if call.content == "given" else None)
    except Denied:
        turn.open_files.bring_back(asked.paths[0])
        raise


def _detail(call: wire.Open) -> str:
    """How the file is opened, in words for whoever approves the write."""
    if call.flags & _LIKE_MKSTEMP == _LIKE_MKSTEMP and call.mode == 0o600:
        return TEMPORARY
    if call.flags & os.O_APPEND:
        return "appending"
    return "as a new file" if call.flags & os.O_EXCL else "" if call.flags & os.O_TRUNC else "in place"


def _open_for_writing(turn: Turn, call: wire.Open, asked: Operation, data: bytes | None) -> Descriptor | bool:
    """Returns False, and opens nothing, if the verdict should wait until the program has content to show."""
    if os.path.isfile(asked.paths[0]) and os.path.getsize(asked.paths[0]) > _QUICK_TO_COPY:
        retry_in_thread()
    file = turn.open_files.get(call.handle) or OpenFile(asked, call.flags)
    decision = turn.gate.decide(asked if data is None else file.writing(data, call.encoding))
    if call.content == "later" and turn.gate.may_depend_on_content(decision):
        file.objection = _objection(decision)
        turn.open_files.add(call.handle, file)
        return False
    with turn.gate.operation(decision, is_complete=False) as (op, _):
        data = data if data is None else file.accept(op, data, call.encoding)
        with writing.creating(op.paths[0], call.mode, turn.umask) as mode:
            descriptor = file.open(op, mode, data or b"", turn.max_file)
        if decision.enforced.action == "ask":
            file.objection = _objection(decision) if data is None else file.objection
            file.approve(covers_all=_objection(decision) == file.objection)
        turn.open_files.add(call.handle, file)
        return Descriptor(descriptor)


@handles(wire.CheckWrite)
def check_write(turn: Turn, call: wire.CheckWrite, blob: bytes) -> tuple[bytes | None, bytes | None]:
    """Judge the next piece that the program writes.

    Returns the bytes to write in its place, if a rule changed them, and a text such that later pieces need to be
    shown only if they contain it, or None if all must be shown.
    """
    if (file := turn.open_files.get(call.handle)) is None or not file.path:
        raise failure(errno.EBADF)
    file.skip(call.unchecked, call.unchecked_end)
    call.unchecked = 0  # this handler may start again in a thread
    decision = turn.gate.decide(file.writing(blob, call.encoding))
    op = decision.operation
    is_asked = decision.enforced.action == "ask"
    is_covered = is_asked and file.is_approved and _objection(decision) == file.objection
    try:
        if decision.observed is not PASS and not is_covered:
            if is_asked:
                retry_in_thread()
            # Whoever is asked may look at the file, and must not find it empty.
            with file.as_it_was() if is_asked else contextlib.nullcontext():
                op = turn.gate.authorize(decision)
        if op.paths[0] != file.path:
            raise ValueError(render("effects.cannot_redirect", name=turn.zones.short(file.path)))
        data = file.accept(op, blob, call.encoding)
    except (Denied, InterruptedError, ValueError):
        if not file.restore():
            turn.note(render("effects.not_put_back", name=turn.zones.short(file.path)))
        turn.open_files.bring_back(file.path)
        file.accepted = None
        raise
    if is_asked and not is_covered:
        file.approve(covers_all=False)
    # Of the built-in rules, only the one against writing a mask looks at content.
    sought = None if call.encoding or turn.gate.has_project_reflexes else MASK.encode()
    return None if data == blob else data, sought


@handles(wire.Close)
def close(turn: Turn, call: wire.Close, blob: bytes) -> None:
    if (file := turn.open_files.pop(call.handle)) and file.accepted:
        turn.gate.complete(replace(file.accepted, previous=None))


def _objection(decision: Decision) -> tuple[tuple[str, ...], str]:
    """Equal for two pieces of a file if the rules ask about them for the same reason."""
    return decision.enforced.rules, decision.enforced.reason
