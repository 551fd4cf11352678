"""`Turn`, the context that every handler gets, and the table that leads from an SDK call to its handler."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones
from cortex.effects.commands import Commands
from cortex.effects.jobs import Jobs
from cortex.effects.language_servers.pool import ServerPool
from cortex.effects.open_files import OpenFiles
from cortex.effects.parsers import ParserPool
from cortex.effects.search.searcher import Searcher
from cortex.effects.shell import Shell
from cortex.effects.tools import ToolRegistry
from cortex.fabric.fabric import LazyFabric
from cortex.fabric.saved_programs import Program
from cortex.gate.gate import CallDecisions, Gate
from cortex.history.tracker import Tracker
from cortex.report.transcript import Transcript
from cortex.result import Image
from cortex.sandbox.framing import Frame
from cortex.sandbox.worker_loop import RetryInThread, retry_in_thread
from cortex.session import handlers
from cortex.store.journal import Journal
from cortex.store.state import SavedState
from cortex.util.deadline import Deadline
from cortex.util.locks import FileLock
from cortex_sdk import wire

if TYPE_CHECKING:
    from cortex.session.network import SessionNetwork

Handler = TypeVar("Handler", bound=Callable[..., Any])

_HANDLERS: dict[type[wire.Call], tuple[Callable[..., Any], bool]] = {}


def handles(call: type[wire.Call], *, slow: bool = False) -> Callable[[Handler], Handler]:
    """Register the handler of an SDK call. It takes the turn, the call, its blob of bytes and any file descriptors.

    What it returns or raises goes to the program. Handlers run in the worker loop, which also enforces the turn's
    limits, so they must be quick. One that may wait is `slow` and runs in a thread, or calls `retry_in_thread`.
    """

    def register(handler: Handler) -> Handler:
        _HANDLERS[call] = handler, slow
        return handler

    return register


@dataclass
class Turn:
    """One running turn: the services that its handlers use, and what they keep between calls."""

    number: int
    started: float  # by time.perf_counter
    settings: Settings
    zones: Zones
    allowed_tools: Collection[str] | None  # of a saved agent's step; None for no limit
    deadline: Deadline
    gate: Gate
    journal: Journal
    saved_state: SavedState
    edit_lock: FileLock
    shell: Shell
    searcher: Searcher
    parsers: ParserPool
    language_servers: ServerPool
    commands: Commands
    jobs: Jobs
    tools: ToolRegistry
    tracker: Tracker
    transcript: Transcript
    mask: Callable[[str], str]
    fabric: LazyFabric
    open_files: OpenFiles
    network: "SessionNetwork | None"  # None unless the sandbox is, or has been, strict
    running_programs: dict[int, Program] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)  # the files whose guessed encoding has a note
    images: list[Image] = field(default_factory=list)  # for the result
    tool_notes: set[str] = field(default_factory=set)  # the notes about the results of outside tools
    output_pipe: int = -1  # where the worker prints
    on_print: Callable[[bytes], None] | None = None
    umask: int | None = None  # once the program has set one
    state_changes: dict[str, bytes] = field(default_factory=dict)  # pickles; an empty one deletes its key
    state_sizes: dict[str, int] | None = None  # None until the program uses `state`
    state_size: int = 0
    handled: int = 0  # bytes of files and output that the program was given
    _restarted: dict[int, CallDecisions] = field(default_factory=dict)  # by the id() of a call's frame

    @property
    def over(self) -> bool:
        return self.deadline.is_over

    @cached_property
    def max_file(self) -> int:
        return int(self.settings.limits.file_mb * MIB)

    def raise_if_over(self) -> None:
        """Long work calls this now and then, so that it ends with the turn."""
        if self.over:
            raise InterruptedError("the turn has ended")

    def note(self, text: str) -> None:
        """Add a line to the turn's result, once."""
        self.gate.notes[text] = None

    def serve(self, frame: Frame) -> Any:
        """Answer one SDK call."""
        if type(frame.call) not in _HANDLERS:
            retry_in_thread()
            handlers.load()
        handler, slow = _HANDLERS[type(frame.call)]
        if slow:
            retry_in_thread()
        decisions = self.gate.begin_call(self._restarted.pop(id(frame), None))
        try:
            return handler(self, frame.call, frame.blob, *frame.descriptors)
        except RetryInThread:
            self._restarted[id(frame)] = decisions
            raise

    def print(self, data: bytes) -> None:
        self.transcript.add(data)
        if self.on_print:
            self.on_print(data)

    def stop(self) -> None:
        """Refuse all further operations, and kill the commands that still run."""
        self.deadline.is_over = True
        self.commands.stop_all()

    def watch(self) -> None:
        """Called many times a second while the turn runs."""
        self.commands.watch_memory()
        self.tracker.watch(self.commands.has_processes)
