"""What the handlers of one turn share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones
from cortex.effects.commands import Commands
from cortex.effects.jobs import Jobs
from cortex.effects.open_files import OpenFiles
from cortex.effects.search import Searcher
from cortex.effects.shell import Shell
from cortex.effects.tools import ToolRegistry
from cortex.fabric.fabric import LazyFabric
from cortex.fabric.saved_programs import Program
from cortex.gate.gate import Decision, Gate
from cortex.history.tracker import Tracker
from cortex.report.transcript import Transcript
from cortex.sandbox.framing import Frame
from cortex.sandbox.worker_loop import RetryInThread, retry_in_thread
from cortex.store.journal import Journal
from cortex.store.state import SavedState
from cortex.util.deadline import Deadline
from cortex.util.locks import FileLock
from cortex_sdk import wire

Handler = TypeVar("Handler", bound=Callable[..., Any])

_HANDLERS: dict[type[wire.Call], tuple[Callable[..., Any], bool]] = {}


def handles(call: type[wire.Call], *, slow: bool = False) -> Callable[[Handler], Handler]:
    """A handler takes the turn, the call, its blob and any descriptors. A slow one runs in a thread."""

    def register(handler: Handler) -> Handler:
        _HANDLERS[call] = handler, slow
        return handler

    return register


@dataclass
class Turn:
    number: int
    settings: Settings
    zones: Zones
    confined: bool
    deadline: Deadline
    gate: Gate
    journal: Journal
    saved_state: SavedState
    edit_lock: FileLock
    shell: Shell
    searcher: Searcher
    commands: Commands
    jobs: Jobs
    registry: ToolRegistry
    tracker: Tracker
    transcript: Transcript
    mask: Callable[[str], str]
    fabric: LazyFabric
    open_files: OpenFiles
    running_programs: dict[int, Program] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)  # the files whose guessed encoding has a note
    output_pipe: int = -1
    umask: int | None = None  # once the program has set one
    state_changes: dict[str, bytes] = field(default_factory=dict)
    state_sizes: dict[str, int] | None = None
    state_size: int = 0
    handled: int = 0  # bytes of files and output that the program was given
    _restarted: dict[int, list[Decision]] = field(default_factory=dict)  # by frame, on its way to a thread

    @property
    def over(self) -> bool:
        return self.deadline.is_over

    @property
    def max_file(self) -> int:
        return int(self.settings.limits.file_mb * MIB)

    def note(self, text: str) -> None:
        self.gate.notes[text] = None

    def serve(self, frame: Frame) -> Any:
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

    def watch(self) -> None:
        self.commands.watch_memory()
        self.tracker.watch(self.commands.has_processes)
