"""`fs`, and the standard library's file calls."""

import contextlib
import errno
import os
from functools import cache, partial

from msgspec.structs import replace

from cortex.effects import editing, reading, writing
from cortex.reflexes.project.events import MAX_TEXT
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.session.handlers.context import Turn, handles
from cortex.session.handlers.text_files import guess_and_note, holding_edit_lock
from cortex.types import Operation
from cortex.util.paths import failure
from cortex_sdk import text, wire
from cortex_sdk.kernel import open_without_links

_ENCODING_SAMPLE = 64 << 10
_APPEND_SAMPLE = 1 << 20  # a log that grows is not read whole for each line
_QUICK_EDIT = 256 << 10  # bytes; a larger file is searched in a thread


@handles(wire.Read)
def read(turn: Turn, call: wire.Read, blob: bytes) -> bytes | str:
    path = turn.gate.authorize_read(call.path)
    if not call.text:
        turn.handled += len(data := reading.read(path, turn.max_file, open_without_links))
        return data
    data, is_cut, name = b"", True, turn.zones.short(path)
    if call.max_bytes is not None and (call.start_line or 1) == 1:
        data, is_cut = reading.read_start(path, min(turn.max_file, 4 * max(call.max_bytes, 0) + _ENCODING_SAMPLE))
    elif call.end_line is not None:
        data, is_cut = reading.read_start(path, turn.max_file, call.end_line)
    if is_cut and len(data) in (0, turn.max_file):
        data, is_cut = reading.read(path, turn.max_file, open_without_links), False
    whole = text.decode(data, name, cut=is_cut, encoding=call.encoding, guess=partial(guess_and_note, turn, name))
    excerpt = text.excerpt(whole, call.start_line, call.end_line, call.max_bytes)
    turn.handled += len(excerpt)
    return excerpt


@handles(wire.ReadMany)
def read_many(turn: Turn, call: wire.ReadMany, blob: bytes) -> list[bytes | int]:
    names = os.fsdecode(call.paths).split("\0")[:8192]
    batch = reading.Batch(os.path.join(turn.zones.root, os.fsdecode(call.directory)), names)
    op = Operation("read", tuple(batch.real), () if batch.real == batch.spelled else tuple(batch.spelled))
    if (admitted := turn.gate.authorize(op)).paths != op.paths:
        batch = reading.Batch("/", list(admitted.paths))
    contents = batch.read(turn.max_file)
    for at, content in enumerate(contents):
        if content == errno.ELOOP:  # a link, whose target is judged by itself
            linked = turn.gate.authorize(turn.gate.file_operation("read", batch.spelled[at])).paths[0]
            try:
                contents[at] = reading.read(linked, turn.max_file)
            except OSError as error:
                contents[at] = error.errno or errno.EIO
    turn.handled += sum(len(content) for content in contents if isinstance(content, bytes))
    return contents


@handles(wire.GuessEncoding, slow=True)
def guess_encoding(turn: Turn, call: wire.GuessEncoding, blob: bytes) -> tuple[object, ...] | None:
    found = guess_and_note(turn, os.fsdecode(call.name), blob)
    return found and tuple(found)


def _encoded(turn: Turn, path: str, content: str, call: wire.Write) -> bytes:
    """The text in the encoding that the program names, or else in the one that the file has now."""
    # For ASCII text the file's start tells enough. Other text needs it all, since its only accent may be anywhere.
    is_plain = content.isascii() or call.encoding is not None
    size = text.PROBE if is_plain else _APPEND_SAMPLE if call.append else turn.max_file
    existing, is_cut, name = b"", False, turn.zones.short(path)
    with contextlib.suppress(OSError):  # the write says what is wrong
        existing, is_cut = reading.read_start(path, size)
    if call.encoding is not None:
        if call.append and existing:
            given = text.chosen(call.encoding, existing, name, cut=is_cut)
            return editing.encode_as(given, content, name, with_mark=False)
        return editing.convert(text.Encoding.named(call.encoding, existing), content, name)
    guess = partial(guess_and_note, turn, "" if is_plain else name)
    return editing.encode_like(existing, content, name, appending=call.append, cut=is_cut, guess=guess)


@handles(wire.Write)
def write(turn: Turn, call: wire.Write, blob: bytes) -> None:
    if call.path.endswith(b"/"):
        raise failure(errno.EISDIR)
    if call.path == b"/dev/null":
        return
    op = turn.gate.file_operation(
        "write", call.path, content=blob, detail=_detail("appending" if call.append else "", call)
    )
    with turn.gate.operation(op) as (op, _):
        path, data = op.paths[0], op.content or b""
        if call.text:
            data = _encoded(turn, path, data.decode("utf-8", "surrogateescape"), call)
        with writing.creating(path, 0o666, turn.umask):
            (writing.append if call.append else writing.write)(path, data)
        if not call.append:
            turn.open_files.authored.add(path)


@handles(wire.Edit)
def edit(turn: Turn, call: wire.Edit, blob: bytes) -> int:
    # An edit reveals the file's content, whether it matches or not, so it is judged as a read too.
    path = turn.gate.authorize(turn.gate.file_operation("read", call.path), quietly=True).paths[0]
    guess = cache(partial(guess_and_note, turn, turn.zones.short(path)))
    # Adapted first, so that rules and the user judge the text that is written.
    old, new, note = _adapted(turn, path, call, blob[: call.split], blob[call.split :], guess)
    how = ("everywhere" if call.everywhere else "", "" if call.cell is None else f"in cell {call.cell}")
    op = turn.gate.file_operation(
        "write", call.path, replaced=old, content=new, detail=_detail(", ".join(filter(None, how)), call)
    )
    with turn.gate.operation(op) as (op, _), holding_edit_lock(turn):
        path = op.paths[0]
        data, name = reading.read(path, turn.max_file), turn.zones.short(path)
        data, count = editing.edit(
            data, _text(op.replaced), _text(op.content), call.everywhere, name, call.encoding, guess, call.cell
        )
        writing.write(path, data)
    if note:
        turn.note(note)
    return count


def _adapted(
    turn: Turn, path: str, call: wire.Edit, old: bytes, new: bytes, guess: text.Guess
) -> tuple[bytes, bytes, str]:
    """An edit's texts with the file's own white space, and a note for the model."""
    with contextlib.suppress(OSError, ValueError):  # the edit says what is wrong, once it has passed the gate
        data, name = reading.read(path, turn.max_file), turn.zones.short(path)
        if call.cell is None and b"\n" not in old + new and old in data:
            return old, new, ""
        if len(data) > _QUICK_EDIT:
            retry_in_thread()
        encoding, exact = editing.decode_exactly(data, name, call.encoding, guess)
        *texts, note = editing.adapt(encoding.legible(exact), _text(old), _text(new), call.everywhere, name, call.cell)
        old, new = (one.encode("utf-8", "surrogateescape") for one in texts)
        return old, new, note
    return old, new, ""


def _text(part: bytes | None) -> str:
    return (part or b"").decode("utf-8", "surrogateescape")


def _detail(how: str, call: wire.Write | wire.Edit) -> str:
    return ", ".join(filter(None, (how, call.encoding and f"as {call.encoding}")))


@handles(wire.MakeDirectory)
def make_directory(turn: Turn, call: wire.MakeDirectory, blob: bytes) -> None:
    with turn.gate.operation(turn.gate.file_operation("mkdir", call.path)) as (op, _):
        if os.path.lexists(op.paths[0]) and not os.path.isdir(op.paths[0]):
            raise failure(errno.EEXIST)
        with writing.creating(op.paths[0], call.mode, turn.umask) as mode:
            writing.make_directory(op.paths[0], mode, parents=call.parents)


@handles(wire.MakePipe)
def make_pipe(turn: Turn, call: wire.MakePipe, blob: bytes) -> None:
    asked = turn.gate.file_operation("write", call.path, follow=False, detail="as a named pipe")
    with turn.gate.operation(asked) as (op, _), writing.creating(op.paths[0], call.mode, turn.umask) as mode:
        writing.make_pipe(op.paths[0], mode)


@handles(wire.SetUmask)
def set_umask(turn: Turn, call: wire.SetUmask, blob: bytes) -> None:
    turn.umask = call.mask & 0o777


@handles(wire.Remove)
def remove(turn: Turn, call: wire.Remove, blob: bytes) -> None:
    if call.recursive:
        retry_in_thread()
    with turn.gate.operation(turn.gate.file_operation("delete", call.path, recursive=call.recursive)) as (op, _):
        writing.remove(op.paths[0], files=call.files, directories=call.directories, recursive=op.recursive)


@handles(wire.Move)
def move(turn: Turn, call: wire.Move, blob: bytes) -> None:
    if os.path.isdir(call.source):  # its checkpoint may be large
        retry_in_thread()
    asked = turn.gate.file_operation("move", call.source, call.target)
    if asked.paths[0] in turn.open_files.authored:
        # Writing a temporary file and renaming it is one more way to write the target.
        with contextlib.suppress(OSError):
            content = reading.read(asked.paths[0], MAX_TEXT)
            asked = replace(asked, content=content, previous=content)
    with turn.gate.operation(asked) as (op, _):
        writing.move(op.paths[0], op.paths[1], parents=call.parents)
        turn.open_files.moved[op.paths[0]] = op.paths[1]
        if op.content is not None:
            turn.open_files.authored.add(op.paths[1])
            if op.content != asked.content:
                writing.write(op.paths[1], op.content)


@handles(wire.Copy, slow=True)
def copy(turn: Turn, call: wire.Copy, blob: bytes) -> None:
    with turn.gate.operation(turn.gate.file_operation("copy", call.source, call.target)) as (op, _):
        writing.copy(op.paths[0], op.paths[1])


@handles(wire.Link)
def link(turn: Turn, call: wire.Link, blob: bytes) -> None:
    if call.symbolic:
        op = turn.gate.file_operation(
            "write", call.target, follow=False, detail=f"as a link to {os.fsdecode(call.source)}"
        )
        with turn.gate.operation(op) as (op, _):
            writing.symbolic_link(call.source, op.paths[0])
    else:
        with turn.gate.operation(turn.gate.file_operation("link", call.source, call.target)) as (op, _):
            writing.hard_link(op.paths[0], op.paths[1])


@handles(wire.SetMode)
def set_mode(turn: Turn, call: wire.SetMode, blob: bytes) -> None:
    asked = turn.gate.file_operation("chmod", call.path, detail=f"to mode {call.mode & 0o7777:o}")
    with turn.gate.operation(asked) as (op, _):
        writing.set_mode(op.paths[0], call.mode)


@handles(wire.SetOwner)
def set_owner(turn: Turn, call: wire.SetOwner, blob: bytes) -> None:
    asked = turn.gate.file_operation(
        "chmod", call.path, follow=call.follow, detail=f"to owner {call.user}:{call.group}"
    )
    with turn.gate.operation(asked) as (op, _):
        writing.set_owner(op.paths[0], call.user, call.group)


@handles(wire.SetTimes)
def set_times(turn: Turn, call: wire.SetTimes, blob: bytes) -> None:
    asked = turn.gate.file_operation("chmod", call.path, follow=call.follow, detail="times only")
    with turn.gate.operation(asked) as (op, _):
        writing.set_times(op.paths[0], call.nanoseconds)
