"""The messages between a worker and its host.

A frame is three 32-bit numbers (a call's id, the size of its head, the size of its blob), the head and the blob.
Calls go to the host as MessagePack, checked against the types below, because the host trusts nothing from a worker.
Replies come back as `marshal`, which is quicker and keeps any file name: the worker does trust its host.
Paths travel as bytes, since a file name need not be valid text.
"""

import os
import select
import struct
from time import perf_counter
from typing import Literal, NamedTuple

from msgspec import Struct

PREFIX = struct.Struct("<III")
PID = struct.Struct("<i")
MAX_HEAD = 16 << 20
MAX_VALUE = 8 << 20
MAX_DESCRIPTORS = 3
PROGRAM = "<program>"  # its name in tracebacks

Status = Literal["ok", "error", "denied", "memory"]

_MOMENT = 200e-6


def spin_poll(poller: "select.poll") -> list[tuple[int, int]]:
    """The poller's events, if any come within the moment."""
    end = perf_counter() + _MOMENT
    while not (events := poller.poll(0)) and perf_counter() < end:
        os.sched_yield()  # the other side may need this very core
    return events


class Start(NamedTuple):
    """The host's first message to a worker: the program to run."""

    code: str
    inputs: dict[str, str]
    limits: dict[str, float]  # by their names in the settings


class Call(Struct, tag=True, array_like=True, gc=False):
    """The host knows every subclass in this module, and no other."""


# Files. Paths are absolute, and not normalised.


class Read(Call):
    path: bytes
    start_line: int | None = None
    end_line: int | None = None
    max_bytes: int | None = None
    text: bool = False
    encoding: str | None = None


class ReadMany(Call):
    """Replies with a list for the first paths (as many as make a fair batch): each file's bytes, or an errno."""

    directory: bytes
    paths: bytes  # joined by NUL; relative to the directory, or absolute


class GuessEncoding(Call):
    """The blob is content that is not UTF-8. Replies with the fields of an `Encoding`, or None for a binary."""

    name: bytes  # for a note about the guess; empty for none


class Write(Call):
    """The blob is the content; as UTF-8 if `text`."""

    path: bytes
    text: bool
    append: bool
    encoding: str | None = None


class Edit(Call):
    """The blob is the old text, then the new, as UTF-8."""

    path: bytes
    split: int
    everywhere: bool
    encoding: str | None = None


class Open(Call):
    """Replies with a descriptor. For `later` it may reply False instead, and wait for `given` or `unknown`."""

    path: bytes
    flags: int
    mode: int
    handle: int = 0  # the worker's number for a file that it will write to
    content: Literal["unknown", "later", "given"] = "unknown"  # if given, it is the blob, and the host writes it
    encoding: str = ""  # of text that is not UTF-8


class CheckWrite(Call):
    """The blob is about to be written to an open file.

    Replies with what to write instead, or None; and with the only bytes that a later piece could be refused for, or
    None if every piece must be shown.
    """

    handle: int
    encoding: str
    unshown: int  # bytes that were written since the last piece that was shown
    unshown_end: bytes  # the last few of them


class Close(Call):
    handle: int


class MakeDirectory(Call):
    path: bytes
    mode: int
    parents: bool


class Remove(Call):
    path: bytes
    files: bool
    directories: bool
    recursive: bool = False


class Move(Call):
    source: bytes
    target: bytes
    parents: bool


class Copy(Call):
    source: bytes
    target: bytes


class Link(Call):
    source: bytes
    target: bytes
    symbolic: bool


class SetMode(Call):
    path: bytes
    mode: int


class SetOwner(Call):
    path: bytes
    user: int
    group: int
    follow: bool


class SetUmask(Call):
    """For the files and commands of the rest of the turn."""

    mask: int


class MakePipe(Call):
    path: bytes
    mode: int


class SetTimes(Call):
    path: bytes
    nanoseconds: tuple[int, int] | None
    follow: bool


# Search. Patterns have their braces expanded, and are relative to the path.


class Scope(Struct, array_like=True):
    path: bytes
    include: list[bytes]
    exclude: list[bytes]
    include_ignored: bool


class Glob(Call):
    """Replies with the most paths that a program may hold, and up to one more than that: sorted, joined by NUL."""

    scope: Scope
    limit: int | None


class Grep(Call):
    """Replies with the most matches that a program may hold, rows of `number:text` by file, and files to read whole.

    The sieve, in ripgrep's syntax, matches at least all that the program's pattern does. None lets everything through.
    """

    scope: Scope
    sieve: str | None
    clue: str | None  # the same, for text in UTF-16 or UTF-32
    context: int
    multiline: bool


# Commands.


class Command(Struct, array_like=True):
    argv: list[bytes]  # with `shell`, one item: bash source
    shell: bool
    cwd: bytes
    env: dict[bytes, bytes]
    umask: int | None = None  # in place of the program's


class Run(Call):
    """The blob is the standard input."""

    command: Command
    timeout: float | None
    unconfined: bool


class RunReply(NamedTuple):
    """The reply to `Run`."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool
    duration: float  # in seconds


class Spawn(Call):
    """Comes with three descriptors. The blob is the input that will be written to the first, if that is known."""

    command: Command
    merged: bool  # stderr goes where stdout does


class Wait(Call):
    pid: int
    block: bool


class PauseDeadline(Call):
    """The program waits for this process under a timeout of its own, so the turn's clock stops for that long."""

    pid: int
    seconds: float


class Signal(Call):
    pid: int
    number: int


# The session.


class StateKeys(Call):
    pass


class StateGet(Call):
    key: str


class StatePut(Call):
    """The blob is the value, opaque to the host. An empty blob deletes the key."""

    key: str


class Output(Call):
    turn: int


class Finish(Call):
    """The last call of a turn. The blob is the value as the model reads it."""

    status: Status
    error: str
    value_json: bytes | None  # None if it is too long
    notes: list[str]
    assigned: str  # the name, if the program ends in an assignment


# Transactions.


class Savepoint(Call):
    """Replies with a number for this moment of the turn."""


class Release(Call):
    """The block has ended, so a turn that is killed no longer rolls it back."""

    mark: int


class DiffSince(Call):
    mark: int


class RollBack(Call):
    mark: int


# Jobs.


class StartJob(Call):
    command: Command
    name: str | None
    unconfined: bool


class JobOutput(Call):
    name: str
    since: int | None  # None is as far as programs have looked
    patience: float
    off_the_clock: bool


class JobStatus(Call):
    name: str


class StopJob(Call):
    name: str


# Outside tools.


class CallTool(Call):
    """The blob is the positional and the named arguments, as MessagePack."""

    name: str


class SearchTools(Call):
    words: str
    limit: int


class DescribeTool(Call):
    name: str


# Learned reflexes, whose features and responses travel as JSON, and saved programs.


class LookUp(Call):
    kind: str
    features: str


class Observe(Call):
    kind: str
    features: str
    response: str
    success: bool


class SaveProgram(Call):
    """The blob is the code."""

    name: str
    description: str


class ListPrograms(Call):
    pass


class BeginProgram(Call):
    """Replies with a number for this run, the code, and the inputs that it names."""

    name: str


class EndProgram(Call):
    run: int
    success: bool | None  # None is not counted
