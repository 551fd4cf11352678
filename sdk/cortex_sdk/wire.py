"""The protocol between a worker and the host process: its messages, and the rules for sending them.

A worker runs one program. It is confined, so for every file, command or stored value it sends the host a call over a
Unix stream socket, and waits for the reply. `channel` is the worker's end, and `cortex.sandbox.framing` the host's.
What the program prints does not travel here, but through a pipe. Both ends come from one installation and no message
is stored, so the protocol has no version and may change freely.

Framing
    A frame is `PREFIX` (a call number, the size of the head, the size of the blob), then the head, then the blob.
    From the worker, the head is a `Call` as MessagePack. The blob is its bulk data, if any, such as a file's content.
    From the host, the head is `marshal` data and there is no blob. `marshal` is quicker, and keeps any file name.
    Paths in calls are bytes, since a file name need not be valid text.

Order
    The host speaks first, with `Start` as number 0. Once it has recorded the turn it sends the go-ahead, an empty reply
    with the same number. After that it only replies. The worker numbers its calls from 1, and each gets one reply with
    the same number. A program's threads may have several calls under way, and slow calls run in the host's threads, so
    replies can come in any order. `Finish` is the last call, and gets no reply.

Descriptors
    Open files travel as SCM_RIGHTS data on the first byte of a frame. `Spawn` brings three: the command's stdin,
    stdout and stderr. The reply to `Open` brings one, which the worker takes as the reply's value.

Errors
    A reply is `(True, value)` or `(False, error)`. The error is plain data from `errors.flatten`, which the worker
    raises in the program as `Denied` or a built-in exception. It ends only that call. A frame that is too large or
    does not decode ends the turn, since the stream cannot be followed past it. A worker that crashes or is stopped
    writes a stack dump to the socket as plain text, in which the host finds the program's line.

Trust
    The worker trusts the host. The host trusts nothing: the program shares the worker's process, so it can send any
    bytes and skip any check that the SDK makes. The host therefore bounds each frame's size, decodes a head only into
    the types below, and never unpickles or unmarshals what a worker sends. Handlers resolve and judge each path and
    command themselves, and look up each pid, handle and name. A worker may also stop reading or never finish, so the
    host never blocks on it, and enforces the limits on time and memory from outside.

States of a turn
    State      The worker                     Event                                Next state, or the turn's status
    ---------  -----------------------------  -----------------------------------  --------------------------------
    waiting    is forked and confined         the host sends `Start`               compiling
    compiling  compiles the program           the go-ahead comes; a syntax error   running; finishing
    running    runs the program, and calls    the program ends or raises           finishing
    finishing  saves `state`, closes files    the worker sends `Finish`            the status that `Finish` names
    any of the last three                     a limit is passed, or a cancel       stopping
    any                                       the socket ends, or a frame is bad   crashed
    stopping   dumps its stack, on SIGUSR1    it names a line or dies, or 1 s ends timeout, memory or cancelled

    However the turn ends, the host then kills the worker. No worker runs a second program.
"""

import struct
from typing import Any, Literal, NamedTuple

from msgspec import Struct

PREFIX = struct.Struct("<III")
PID = struct.Struct("<i")  # the only message between the host and the zygote
MAX_HEAD = 16 << 20
MAX_VALUE = 8 << 20  # of a program's value, as text and as JSON
MAX_DESCRIPTORS = 3
PROGRAM = "<program>"  # the program's file name in tracebacks

Status = Literal["ok", "error", "denied", "memory"]


class Start(NamedTuple):
    """The host's first message to a worker: the program to run."""

    code: str
    inputs: dict[str, str]
    limits: dict[str, float]  # by their names in the settings


class Call(Struct, tag=True, array_like=True, gc=False):
    """A request from the worker. The host accepts the direct subclasses in this module, and no other type.

    A subclass's docstring describes its blob and its reply, where it has them.
    """


# Files. Paths are absolute, and not normalised.


class Read(Call):
    """Replies with the file's bytes, or with `text` with the decoded lines that were asked for."""

    path: bytes
    start_line: int | None = None
    end_line: int | None = None
    max_bytes: int | None = None
    text: bool = False
    encoding: str | None = None


class ReadMany(Call):
    """Replies with each file's bytes or an errno. The list may cover only the first paths, to bound its size."""

    directory: bytes
    paths: bytes  # joined by NUL; relative to the directory, or absolute


class GuessEncoding(Call):
    """The blob is content that is not UTF-8. Replies with the fields of a `text.Encoding`, or None for a binary."""

    name: bytes  # the file to name in a note about the guess; empty for no note


class Write(Call):
    """The blob is the content. With `text` it is UTF-8, which the host converts to the file's encoding."""

    path: bytes
    text: bool
    append: bool
    encoding: str | None = None


class Edit(Call):
    """The blob is the old text and then the new, as UTF-8. Replies with the number of replacements."""

    path: bytes
    split: int  # the size of the old text
    everywhere: bool
    encoding: str | None = None
    cell: int | None = None  # of a notebook


class Open(Call):
    """Replies with a descriptor. `content` says what is known of the data that will be written:

    - "later": the worker can send the first data before the file is opened. If the verdict may depend on it, the reply
      is False, and the worker repeats the call as "given" or "unknown".
    - "given": the blob is the first data, and the host writes it.
    - "unknown": the host must decide without it.
    """

    path: bytes
    flags: int
    mode: int
    handle: int = 0  # the worker's number for a file that it will write to, used in `CheckWrite` and `Close`
    content: Literal["unknown", "later", "given"] = "unknown"
    encoding: str = ""  # of text that is not UTF-8


class CheckWrite(Call):
    """The blob is a piece of data that the worker is about to write to an open file.

    Replies with a pair. The first item is what to write instead, or None. The second is a byte string: later pieces
    need a check only if they contain it. If it is None, every piece needs one.
    """

    handle: int
    encoding: str
    unchecked: int  # how many bytes the worker has written without a check since the last one
    unchecked_end: bytes  # the last few bytes before this piece


class Close(Call):
    """The worker has closed a file that it wrote to, so the write is complete."""

    handle: int


class MakeDirectory(Call):
    path: bytes
    mode: int
    parents: bool


class Remove(Call):
    path: bytes
    files: bool  # whether the path may be a file
    directories: bool  # whether it may be a directory
    recursive: bool = False


class Move(Call):
    source: bytes
    target: bytes
    parents: bool  # make the target's missing directories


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
    """Sets the umask for the files and commands of the rest of the turn."""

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
    """Which files a search covers."""

    path: bytes
    include: list[bytes]
    exclude: list[bytes]
    include_ignored: bool


class Glob(Call):
    """Replies with the setting `limits.listed`, and with up to one more path than that, sorted and joined by NUL."""

    scope: Scope
    limit: int | None


class Grep(Call):
    """Finds the lines that may match. The worker then applies the program's own pattern to them.

    Replies with the setting `limits.listed`, with rows of `number:text` for each file, and with the files that the
    worker must read and search whole. `_search.prefilter` makes the two patterns.
    """

    scope: Scope
    prefilter: str | None  # a ripgrep pattern that matches at least all that the program's does; None lets all through
    wide_prefilter: str | None  # a ripgrep pattern that finds every UTF-16 or UTF-32 file that may have a match
    context: int
    multiline: bool


# Source code.


class ViewTarget(Struct, array_like=True):
    """With only `text`, a string as the program gave it. Otherwise `text` is a path, and the rest a place in it."""

    text: bytes
    line: int | None = None
    end_line: int | None = None  # None asks for the line's surroundings
    name: str = ""  # of a symbol, whose lines may have moved since


class OutputSize(Call):
    """Replies with the number of bytes that the turn has printed so far."""


class View(Call):
    """Replies with the text to print, the part of the result's budget that it takes, and an error for each bad target.

    The errors are as `errors.flatten` gives them. Images go straight to the turn's result.
    """

    directory: bytes
    targets: list[ViewTarget]
    spent: int  # of the budget, by the turn's earlier calls
    others: int  # bytes that the program has printed besides
    later: int  # how many more calls the program is likely to make
    is_last: bool  # the program shows nothing but these calls' text from here on


class Outline(Call):
    """Replies with the packed definitions of each file in the scope, or only with those that have the `name`.

    Files are named as for `Grep`. Each has `marshal` data: a tuple of names, then of kinds, lines, end lines and
    signatures, and further tuples that a worker has no use for.
    """

    scope: Scope
    name: str | None = None


class ReadSymbol(Call):
    """Replies with the definition's source."""

    cwd: bytes  # for the addresses in an error
    path: bytes
    name: str
    encoding: str | None = None


class WriteSymbol(Call):
    """The blob is the definition's new source, as UTF-8."""

    cwd: bytes  # for the addresses in an error
    path: bytes
    name: str
    encoding: str | None = None


class SearchCode(Call):
    """Replies with a row for each file with matches: the index of its scope, its name there, and the matches.

    A file that is searched by itself has the empty name. A match is its line, that line's text and its captures.
    """

    scopes: list[Scope]
    pattern: str


class RewriteCode(Call):
    """Replies with the number of replacements."""

    scopes: list[Scope]
    pattern: str
    replacement: str


# A file's real path, a line's number and text, and whether the reference is certain.
ReferenceRow = tuple[str, int, str, bool]


class FindReferences(Call):
    """Replies with a `ReferenceRow` for each line, in order. A line with references of both kinds has two."""

    cwd: bytes
    address: str


class RenameSymbol(Call):
    """Replies with how many places changed in each file, by real path, and a `ReferenceRow` for each unsure line."""

    cwd: bytes
    address: str
    new: str
    with_unsure: bool


class ApplyPatch(Call):
    """The blob is the patch, as UTF-8. Replies with the paths of the files that changed."""

    directory: bytes  # that its paths are relative to


# Data files and HTTP.


class LoadData(Call):
    """Replies with the file's content as plain data."""

    path: bytes


class UpdateData(Call):
    """The blob is JSON: a list of pairs, each a key path (a string, or a list of keys) and a value.

    In a value, a dict is `{"pairs": [[key, value], ...]}`, and a date or a time is `{"date": ISO 8601 text}`.
    """

    path: bytes


class QueryDatabase(Call):
    """Replies with the rows, as dicts."""

    path: bytes
    sql: str
    parameters: list[Any] | dict[str, Any]


class Fetch(Call):
    """The blob is the request's body. Replies with the last URL, the status, the headers as pairs, and the body."""

    method: str
    url: str
    headers: list[tuple[str, str]]
    has_body: bool  # an empty one differs from none
    timeout: float | None
    cwd: bytes
    env: dict[bytes, bytes]


# Commands.


class Command(Struct, array_like=True):
    """A command line, with the directory and the whole environment to run it in."""

    argv: list[bytes]  # with `shell`, one item: bash source
    shell: bool
    cwd: bytes
    env: dict[bytes, bytes]
    umask: int | None = None  # overrides the program's
    reveal: tuple[bytes, ...] = ()  # paths of hidden files, absolute or under `~`


class Run(Call):
    """Runs a command to its end. The blob is its standard input. Replies with a `RunReply`."""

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
    """Starts a command for `subprocess`, on the three descriptors that come with it. Replies with the pid.

    The blob is the input that the program will write to the command, if that is known, so that rules can judge it.
    """

    command: Command
    merged: bool  # stderr goes where stdout does


class Wait(Call):
    """Replies with the exit code of a spawned command, or None if it still runs and `block` is false."""

    pid: int
    block: bool


class PauseDeadline(Call):
    """The program waits for this process with a timeout of its own, which the turn's time limit leaves out."""

    pid: int
    seconds: float


class Signal(Call):
    pid: int
    number: int


# The session.


class StateKeys(Call):
    """Replies with the keys of the saved `state`."""


class StateGet(Call):
    """Replies with a key's pickled value."""

    key: str


class StatePut(Call):
    """The blob is the pickled value, which the host stores without reading it. An empty blob deletes the key."""

    key: str


class Output(Call):
    """Replies with all that an earlier turn printed."""

    turn: int


class KeepOutput(Call):
    """The blob is output that the result shortens, to be kept for `Output`. Replies with the turn's number."""


class Note(Call):
    """Adds a line to the turn's result."""

    text: str


class Finish(Call):
    """The last call of a turn. The blob is the value as the model reads it."""

    status: Status
    error: str
    value_json: bytes | None  # None if it is too long
    notes: list[str]
    assigned: str  # the name, if the program ends in an assignment


# Transactions.


class Savepoint(Call):
    """Starts a transaction. Replies with the number that the calls below take as `savepoint`."""


class Release(Call):
    """The transaction's block has ended, so it is no longer rolled back if the turn is killed."""

    savepoint: int


class DiffSince(Call):
    """Replies with a unified diff of the changes since the savepoint."""

    savepoint: int


class RollBack(Call):
    """Restores the files to the savepoint. Replies with their paths."""

    savepoint: int


# Jobs.


class StartJob(Call):
    """Replies with the job's name."""

    command: Command
    name: str | None
    unconfined: bool


class JobOutput(Call):
    """Replies with the output, the offset of its end, the exit code or None, and the job's duration."""

    name: str
    since: int | None  # a byte offset; None continues where the last call stopped
    max_wait: float  # the most seconds to wait for new output
    pauses_deadline: bool  # the wait does not count against the turn's time limit


class JobStatus(Call):
    """Replies with whether the job is running, and with its exit code or None."""

    name: str


class StopJob(Call):
    name: str


# Outside tools.


class CallTool(Call):
    """The blob is the positional and the named arguments, as MessagePack.

    Replies with `[result, blocks beside it]`, and the keys and indexes that lead to each base64 text in that list.
    """

    name: str


class SearchTools(Call):
    words: str
    limit: int


class DescribeTool(Call):
    name: str


# Learned responses and saved programs. Features and responses travel as JSON.


class LookUp(Call):
    """Replies with the fields of the learned response, or None."""

    kind: str
    features: str


class Observe(Call):
    """Counts one outcome of a response. Replies with the fields of its record."""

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
    """Replies with a number for this run of a saved program, its code, and the names of the inputs that it reads."""

    name: str


class EndProgram(Call):
    """Counts the outcome of the run that `BeginProgram` numbered."""

    run: int
    success: bool | None  # None counts as neither a success nor a failure
