"""What a session keeps from one turn to the next: its store, its guard and its processes."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from cortex.config.settings import MIB, Settings
from cortex.effects.commands import Commands
from cortex.effects.jobs import Jobs
from cortex.effects.open_files import OpenFiles
from cortex.effects.search import Searcher
from cortex.effects.shell import Shell
from cortex.effects.tools import ToolRegistry
from cortex.fabric.fabric import LazyFabric
from cortex.fabric.saved_programs import SavedPrograms
from cortex.feedback.service import FeedbackService
from cortex.gate.approvals import Approvals, Approve
from cortex.gate.gate import Gate
from cortex.history.history import History
from cortex.history.store import HistoryStore
from cortex.policy.engine import PolicyEngine
from cortex.report.transcript import Transcript
from cortex.sandbox import backends
from cortex.sandbox.pool import Pool
from cortex.sandbox.supervisor import Supervisor
from cortex.session.handlers.context import Turn
from cortex.session.overrides import HeldGate, HeldTurn, SessionOverrides
from cortex.session.read_only import ConfinedReadOnlyGate, ReadOnlyGate, ReadOnlyShell
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.store.permits import Permits
from cortex.store.state import SavedState
from cortex.types import CortexError
from cortex.util.deadline import Deadline
from cortex.util.locks import FileLock
from cortex_prompts import render

_THREADS = 256


class SessionServices:
    def __init__(
        self,
        root: str,
        session: str,
        approve: Approve | None,
        tools: object,
        is_named: bool,
        overrides: SessionOverrides | None = None,
    ) -> None:
        self.session = session
        self.supervisor = Supervisor()
        self.registry = ToolRegistry(tools, self.supervisor, root)
        self.jobs = Jobs()
        self.engine = PolicyEngine(root, self.supervisor, overrides)
        self.database = Database(root)
        self._apply_settings(self.engine.settings)
        self.journal = Journal(self.database)
        self.state = SavedState(self.database, session)
        self.approvals = Approvals(Permits(self.database), approve, session)
        self.lock = FileLock(self.database.directory, f"session {session}")
        self.searcher = Searcher(root, lambda argv, cwd, max_bytes: self.shell.run_helper(argv, cwd, max_bytes))
        self.threads = ThreadPoolExecutor(_THREADS, "cortex")
        self.turn: Turn | None = None
        self.read_only = False  # for the turns that start from now on
        self.tools: Collection[str] | None = None  # all that those turns may use
        self.refusals: Collection[str] = ()  # of the newest turn
        self._edit_lock = FileLock(self.database.directory, "edit")
        self._is_named = is_named
        self._told: set[str] = set()
        self._is_new = True

    def refresh(self) -> None:
        self.engine.refresh()
        if (settings := self.engine.settings) != self.settings:
            pool, fabric = self.pool, self.fabric
            self._apply_settings(settings)
            pool.close()
            fabric.close()
            self.supervisor.retire()

    def switch_session(self, session: str, agent: str) -> None:
        """Keep the processes, and take up the state, monitor and permits of a saved agent's run."""
        self.approvals.session, self.approvals.agent = session, agent
        if session != self.session:
            self.feedback.export()
            self.session, self.state = session, SavedState(self.database, session)
            self.feedback: FeedbackService = self._new_coach()
            self._told, self._is_new = set(), True

    def new_turn(self, number: int, timeout: float) -> Turn:
        engine, deadline = self.engine, Deadline(timeout)
        tracker = self.history.track(number)
        shell, gate = self.shell, Gate
        if self.read_only:
            shell = ReadOnlyShell(self.supervisor, self.settings, engine.zones, self.backend)
            shell.helpers = self.shell.helpers
            gate = ConfinedReadOnlyGate if self.confined else ReadOnlyGate
        elif self.tools is not None:
            gate = HeldGate
        passage = gate(engine, self.approvals, self.journal, tracker, number, deadline, self._variables)
        if isinstance(passage, HeldGate):
            passage.tools = self.tools or ()
        self.refusals = passage.refusals
        return (Turn if self.tools is None else HeldTurn)(
            number=number,
            settings=engine.settings,
            zones=engine.zones,
            confined=self.confined and not self.read_only,  # for hints at settings, which would not help
            deadline=deadline,
            gate=passage,
            journal=self.journal,
            saved_state=self.state,
            edit_lock=self._edit_lock,
            shell=shell,
            searcher=self.searcher,
            commands=Commands(shell),
            jobs=self.jobs,
            registry=self.registry,
            tracker=tracker,
            transcript=Transcript(self.journal.output_path(number), int(self.limits["output_mb"] * MIB), engine.mask),
            mask=engine.mask,
            fabric=self.fabric,
            open_files=OpenFiles(int(self.limits["file_mb"] * MIB)),
        )

    def new_notices(self) -> list[str]:
        """Notices that this session has not given yet."""
        notices = self.engine.notices()
        if not self.confined:
            notices.append(render("gate.portable", why=backends.why_unconfined(self.settings)))
        if self.supervisor.exposed:
            notices.append(render("gate.exposed", directories=", ".join(sorted(self.supervisor.exposed))))
        if self._is_new:
            self._is_new = False
            notices += [*self.history.notices(), *self._saved_programs()]
        notices += self.fabric.notices()
        if names := self.registry.names():
            notices.append(render("tools.offered", names=", ".join(names[:20]) + ", …" * (len(names) > 20)))
        fresh = [notice for notice in notices if notice not in self._told]
        self._told.update(fresh)
        return fresh

    def close(self) -> None:
        self.pool.close()
        self.jobs.stop()
        self.registry.close()
        self.engine.close()
        self.supervisor.close()
        self.threads.shutdown(wait=False)
        self.feedback.export()
        self.fabric.close()
        self.history.tidy()
        self.database.close()
        if not self._is_named:
            with contextlib.suppress(OSError):
                os.unlink(self.lock.path)

    def _saved_programs(self) -> list[str]:
        if self.settings.mode == "off" or not self.fabric.exists():
            return []
        try:
            return SavedPrograms(self.fabric.open(), self.engine.root).offer()
        except CortexError as error:
            return [render("fabric.unusable", why=error)]

    def _new_coach(self) -> FeedbackService:
        return FeedbackService(self.database, self.engine.root, self.session, self.settings, self.engine.mask)

    def _apply_settings(self, settings: Settings) -> None:
        self.backend = backends.select(settings)
        confined = self.backend.guarantees.writes
        if settings.require_confinement and not confined:
            raise CortexError(f"require_confinement is set, and {backends.why_unconfined(settings)}")
        self.settings, self.confined = settings, confined
        self.limits = msgspec.structs.asdict(settings.limits)
        self.shell = Shell(self.supervisor, settings, self.engine.zones, self.backend)
        self.history = History(HistoryStore(self.database, self.engine.zones, settings, self.shell.run_helper))
        self.feedback = self._new_coach()
        self.fabric = LazyFabric(self.engine.root, settings)
        self.registry.configure(settings.mcpServers)
        variables = self.shell.environment.variables
        self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        self.pool = Pool(self.engine.root, variables, self.backend)


@contextlib.contextmanager
def open_history(root: str) -> Iterator[tuple[History, Callable[[str], str]]]:
    """A project's history, and the mask for secrets, outside any session."""
    with contextlib.closing(SessionServices(root, "", None, {}, is_named=True)) as services:
        yield services.history, services.engine.mask
