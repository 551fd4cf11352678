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
from cortex.effects.tools import Toolbox
from cortex.fabric.fabric import LazyFabric
from cortex.fabric.saved_programs import Shelf
from cortex.feedback.service import Coach
from cortex.gate.approvals import Approvals, Approve
from cortex.gate.gate import Gate
from cortex.history.history import History
from cortex.history.store import Vault
from cortex.policy.engine import Guard
from cortex.report.transcript import Transcript
from cortex.sandbox.pool import Pool
from cortex.sandbox.supervisor import Supervisor
from cortex.session.handlers.context import Turn
from cortex.session.overrides import HeldGate, HeldTurn, Terms
from cortex.session.read_only import ConfinedReadOnlyGate, ReadOnlyGate, ReadOnlyShell
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.store.permits import Permits
from cortex.store.state import SavedState
from cortex.types import CortexError
from cortex.util.deadline import Clock
from cortex.util.locks import FileLock
from cortex_prompts import say
from cortex_sdk.kernel import landlock_version

_THREADS = 256


class Workshop:
    def __init__(
        self,
        root: str,
        session: str,
        approve: Approve | None,
        tools: object,
        is_named: bool,
        terms: Terms | None = None,
    ) -> None:
        self.session = session
        self.supervisor = Supervisor()
        self.toolbox = Toolbox(tools, self.supervisor, root)
        self.jobs = Jobs()
        self.guard = Guard(root, self.supervisor, terms)
        self.database = Database(root)
        self._equip(self.guard.settings)
        self.journal = Journal(self.database)
        self.state = SavedState(self.database, session)
        self.approvals = Approvals(Permits(self.database), approve, session)
        self.lock = FileLock(self.database.folder, f"session {session}")
        self.searcher = Searcher(root, lambda argv, cwd, max_bytes: self.shell.run_helper(argv, cwd, max_bytes))
        self.threads = ThreadPoolExecutor(_THREADS, "cortex")
        self.turn: Turn | None = None
        self.read_only = False  # for the turns that start from now on
        self.tools: Collection[str] | None = None  # all that those turns may use
        self.refusals: Collection[str] = ()  # of the newest turn
        self._edit_lock = FileLock(self.database.folder, "edit")
        self._is_named = is_named
        self._told: set[str] = set()
        self._is_new = True

    def refresh(self) -> None:
        self.guard.refresh()
        if (settings := self.guard.settings) != self.settings:
            pool, fabric = self.pool, self.fabric
            self._equip(settings)
            pool.close()
            fabric.close()
            self.supervisor.retire()

    def become(self, session: str, agent: str) -> None:
        """Keep the processes, and take up the state, monitor and permits of a saved agent's run."""
        self.approvals.session, self.approvals.agent = session, agent
        if session != self.session:
            self.coach.export()
            self.session, self.state = session, SavedState(self.database, session)
            self.coach: Coach = self._new_coach()
            self._told, self._is_new = set(), True

    def new_turn(self, number: int, timeout: float) -> Turn:
        guard, clock = self.guard, Clock(timeout)
        tracker = self.history.track(number)
        shell, gate = self.shell, Gate
        if self.read_only:
            shell = ReadOnlyShell(self.supervisor, self.settings, guard.zones, self.confined)
            shell.helpers = self.shell.helpers
            gate = ConfinedReadOnlyGate if self.confined else ReadOnlyGate
        elif self.tools is not None:
            gate = HeldGate
        passage = gate(guard, self.approvals, self.journal, tracker, number, clock, self._variables)
        if isinstance(passage, HeldGate):
            passage.tools = self.tools or ()
        self.refusals = passage.refusals
        return (Turn if self.tools is None else HeldTurn)(
            number=number,
            settings=guard.settings,
            zones=guard.zones,
            confined=self.confined and not self.read_only,  # for hints at settings, which would not help
            clock=clock,
            gate=passage,
            journal=self.journal,
            saved_state=self.state,
            edit_lock=self._edit_lock,
            shell=shell,
            searcher=self.searcher,
            commands=Commands(shell),
            jobs=self.jobs,
            toolbox=self.toolbox,
            tracker=tracker,
            transcript=Transcript(self.journal.output_path(number), int(self.limits["output_mb"] * MIB), guard.mask),
            mask=guard.mask,
            fabric=self.fabric,
            open_files=OpenFiles(int(self.limits["file_mb"] * MIB)),
        )

    def news(self) -> list[str]:
        """Notices that this session has not given yet."""
        notices = self.guard.notices()
        if not self.confined:
            notices.append(say("gate.portable", why=_why_unconfined(self.settings)))
        if self.supervisor.exposed:
            notices.append(say("gate.exposed", folders=", ".join(sorted(self.supervisor.exposed))))
        if self._is_new:
            self._is_new = False
            notices += [*self.history.notices(), *self._saved_programs()]
        notices += self.fabric.notices()
        if names := self.toolbox.names():
            notices.append(say("tools.offered", names=", ".join(names[:20]) + ", …" * (len(names) > 20)))
        fresh = [notice for notice in notices if notice not in self._told]
        self._told.update(fresh)
        return fresh

    def close(self) -> None:
        self.pool.close()
        self.jobs.stop()
        self.toolbox.close()
        self.guard.close()
        self.supervisor.close()
        self.threads.shutdown(wait=False)
        self.coach.export()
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
            return Shelf(self.fabric.open(), self.guard.root).offer()
        except CortexError as error:
            return [say("fabric.unusable", why=error)]

    def _new_coach(self) -> Coach:
        return Coach(self.database, self.guard.root, self.session, self.settings, self.guard.mask)

    def _equip(self, settings: Settings) -> None:
        confined = settings.confinement == "on" and landlock_version() > 0
        if settings.require_confinement and not confined:
            raise CortexError(f"require_confinement is set, and {_why_unconfined(settings)}")
        self.settings, self.confined = settings, confined
        self.limits = msgspec.structs.asdict(settings.limits)
        self.shell = Shell(self.supervisor, settings, self.guard.zones, confined)
        self.history = History(Vault(self.database, self.guard.zones, settings, self.shell.run_helper))
        self.coach = self._new_coach()
        self.fabric = LazyFabric(self.guard.root, settings)
        self.toolbox.configure(settings.mcpServers)
        variables = self.shell.environment.variables
        self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        self.pool = Pool(self.guard.root, variables, confined)


@contextlib.contextmanager
def open_history(root: str) -> Iterator[tuple[History, Callable[[str], str]]]:
    """A project's history, and the mask for secrets, outside any session."""
    with contextlib.closing(Workshop(root, "", None, {}, is_named=True)) as shop:
        yield shop.history, shop.guard.mask


def _why_unconfined(settings: Settings) -> str:
    return "confinement is set to off" if settings.confinement == "off" else "this system has no Landlock"
