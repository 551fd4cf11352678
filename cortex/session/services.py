"""What a session keeps from one turn to the next, and how it assembles a turn from that."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from cortex.config.projects import identity
from cortex.config.settings import MIB, Settings
from cortex.effects.commands import Commands
from cortex.effects.jobs import Jobs
from cortex.effects.language_servers.pool import ServerPool
from cortex.effects.open_files import OpenFiles
from cortex.effects.parsers import ParserPool
from cortex.effects.search.searcher import Searcher
from cortex.effects.shell import Shell
from cortex.effects.tools import ToolRegistry
from cortex.fabric.fabric import LazyFabric
from cortex.feedback.details import NEW_SESSION_AFTER, Rules
from cortex.feedback.service import FeedbackService
from cortex.gate import harness_sandbox, restrictions
from cortex.gate.approvals import Approve, Approver, Requester
from cortex.gate.decision import Restriction
from cortex.gate.gate import Gate
from cortex.gate.recorder import TurnRecorder
from cortex.history.collection import collect_if_due
from cortex.history.history import History
from cortex.history.jobs.job_writes import JobWrites
from cortex.history.store import HistoryStore
from cortex.permissions.model import Harness
from cortex.permissions.overrides import HarnessOverrides
from cortex.permissions.service import HarnessRules
from cortex.policy.engine import PolicyEngine, SessionOverrides
from cortex.report.transcript import Transcript
from cortex.sandbox import backends
from cortex.sandbox.pool import Pool
from cortex.sandbox.supervisor import Supervisor
from cortex.session.handlers.context import Turn
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.store.open_sessions import OpenSession, turn_lock
from cortex.store.state import SavedState
from cortex.types import CortexError
from cortex.util import log
from cortex.util.deadline import Deadline
from cortex.util.locks import FileLock
from cortex_prompts import abbreviate_list, render
from cortex_sdk.kernel import open_without_links

if TYPE_CHECKING:
    from cortex.session.network import SessionNetwork

_THREADS = 256  # for SDK calls that wait, such as commands that run in parallel


class TurnRequest(NamedTuple):
    """All that a caller says about one turn. `Session.run` explains the first four fields."""

    code: str
    timeout: float | None
    atomic: bool
    inputs: dict[str, str]
    read_only: bool = False  # the client allows no change
    tools: Collection[str] | None = None  # all that a saved agent's step may use; None for no limit
    requester: Requester | None = None  # a saved agent's run, whose state, monitor and permits the turn uses
    harness: Harness | None = None  # the one that sends it, whose own permission rules then apply
    read_only_reason: str = ""  # the words of the refusal, if the client is not the cause
    on_print: Callable[[bytes], None] | None = None  # gets what the program prints, unmasked; it must not block


class SessionServices:
    """A session's stores, policy and processes. Only one turn uses them at a time."""

    def __init__(
        self,
        root: str,
        session: str,
        approve: Approve | None,
        tools: object,
        is_named: bool,
        overrides: SessionOverrides | None = None,
        open_engine: Callable[[str, Supervisor, SessionOverrides | None], PolicyEngine] = PolicyEngine,
    ) -> None:
        self.session = session
        self.supervisor = Supervisor()
        self.tools = ToolRegistry(tools, self.supervisor, root)
        self.jobs = Jobs()
        self.job_writes = JobWrites()
        self._overrides = HarnessOverrides(overrides)
        self.engine = open_engine(root, self.supervisor, self._overrides)
        self.harness_rules = HarnessRules(root)
        self.database = Database(root)
        self.network: SessionNetwork | None = None
        self._apply_settings(self.engine.settings)
        self.journal = Journal(self.database)
        self.state = SavedState(self.database, session)
        self.lock = turn_lock(self.database, session)
        self.mark = OpenSession(self.database, session, is_named)
        self.searcher = Searcher(root, lambda argv, cwd, max_bytes: self.shell.run_helper(argv, cwd, max_bytes))
        self.parsers = ParserPool(lambda module, connection: self.shell.start_module(module, connection))
        self.language_servers = ServerPool()
        self.threads = ThreadPoolExecutor(_THREADS, "cortex")
        self.running_turn: Turn | None = None
        self._approver = Approver(approve)
        self._edit_lock = FileLock(self.database.directory, "edit")
        self._given_notices: set[str] = set()
        self._is_first_turn = True

    def refresh(self, harness: Harness | None = None) -> None:
        """Take in changes to the settings, and to the project's and the harness's rules. Call it only between turns."""
        self.database.workspace.require_in_place()
        if (sandbox := self.harness_rules.current(harness).sandbox) != self._overrides.sandbox:
            self._overrides.sandbox = sandbox
            self.engine.forget_settings()
        self.engine.refresh()
        self.tools.unavailable = self.engine.unavailable_servers
        if (settings := self.engine.settings) != self.settings:
            pool, fabric, shell = self.pool, self.fabric, self.shell
            self._apply_settings(settings)
            self.shell.limits.take_over(shell.limits)
            shell.close()
            pool.close()
            self.parsers.close()
            self.language_servers.close()
            fabric.close()
            self.supervisor.retire()

    def begin_turn(self, request: TurnRequest, title: str) -> Turn:
        """Start a turn in the journal, and give it a gate. `title` is its program, or a line that describes it."""
        started, engine = time.perf_counter(), self.engine
        requester = request.requester or Requester(self.session)
        if requester.session != self.session:
            self._switch_session(requester.session)
        recorder = TurnRecorder.begin(self.journal, engine, self.session, title)
        deadline = Deadline(request.timeout or self.limits["timeout"])
        tracker = self.history.track(recorder.turn)
        permissions = self.harness_rules.permissions
        shell = self.shell.within(str(permissions.offline or ""), permissions.files)
        if request.read_only or permissions.read_only:
            shell, tracker.takes_snapshots = shell.read_only(str(permissions.read_only or "")), False
        gate = Gate(
            engine,
            self._restrictions(request, shell),
            recorder=recorder,
            tracker=tracker,
            deadline=deadline,
            database=self.database,
            approver=self._approver,
            requester=requester,
            base_env=self._base_env,
            propose=self._proposal,
            harness_rules=restrictions.harness_rules(permissions, engine.builtin_rules),
        )
        if self.network and not self.running_turn:  # else this turn was cancelled in the queue
            self.network.begin_turn(gate, deadline)
        output_path = self.journal.output_path(recorder.turn)
        return Turn(
            number=recorder.turn,
            started=started,
            settings=engine.settings,
            zones=engine.zones,
            allowed_tools=request.tools,
            deadline=deadline,
            gate=gate,
            journal=self.journal,
            saved_state=self.state,
            edit_lock=self._edit_lock,
            shell=shell,
            searcher=self.searcher,
            parsers=self.parsers,
            language_servers=self.language_servers,
            commands=Commands(shell),
            jobs=self.jobs,
            tools=self.tools,
            tracker=tracker,
            transcript=Transcript(output_path, int(self.limits["output_mb"] * MIB), engine.mask),
            mask=engine.mask,
            fabric=self.fabric,
            open_files=OpenFiles(int(self.limits["file_mb"] * MIB)),
            network=self.network,
            on_print=request.on_print,
        )

    def new_notices(self, code: str, rules: Rules) -> list[str]:
        """What the model should know about the session, and has not been told yet. `code` is the turn's."""
        notices = [*self.engine.notices(), *self.shell.notices(), *self._overrides.notices]
        notices += self.harness_rules.notices(self.engine.zones)
        if self._is_first_turn:
            self._is_first_turn = False
            notices += [*self.history.notices(), *self._learned(code, rules)]
        notices += self.fabric.notices()
        if names := self.tools.names():
            notices.append(render("tools.offered", names=abbreviate_list(names, 20)))
        fresh = [notice for notice in notices if notice not in self._given_notices]
        self._given_notices.update(fresh)
        return [*self.network_notes(), *fresh]

    def network_notes(self) -> list[str]:
        """Call it once a turn's commands have ended. It returns what the strict sandbox has refused since last time."""
        return self.network.after_turn() if self.network else []

    def after_move(self, turn: int) -> list[str]:
        """The project left its path during this turn. Lets others end the turn's checkpoint, and returns notes."""
        with log.log_errors("the project's move was not recorded", CortexError, OSError):
            self.database.execute("UPDATE checkpoints SET host = '0:0' WHERE turn = ? AND ended IS NULL", (turn,))
            if identity.note_deletion_by_turn(self.database.directory):
                return [render("project.deleted_in_turn", turn=turn)]
        return []

    def stop_jobs(self) -> None:
        """Stop every job, and record what they wrote until then."""
        self.jobs.stop()
        self.job_writes.record()

    def release(self, *, keep_helpers: bool) -> bool:
        """Give back all that the next turn can make again. Call it only between turns.

        With `keep_helpers`, language servers and project rules go on. Returns False if any process does.
        """
        self.pool.rest()
        self.parsers.close()
        if not keep_helpers:
            self.language_servers.close()
        if not (keep_helpers and self.engine.has_reflexes()):
            self.engine.release()
        self.shell.release()
        self.searcher.release()
        self.history.release(is_idle=True)
        self.threads.shutdown(wait=False)
        self.threads = ThreadPoolExecutor(_THREADS, "cortex")
        has_jobs = not self.jobs.release()
        if self.network and not has_jobs:
            self.network.release()
        has_processes = not self.supervisor.release()
        self.feedback.export()
        self.fabric.release()
        self.mark.release()
        if not has_jobs:  # their threads store what they do
            self.database.release()  # last, since the others may use it
        return not (has_jobs or has_processes)

    def close(self) -> None:
        self.pool.close()
        self.stop_jobs()
        if self.network:
            self.network.close()
        self.tools.close()
        self.parsers.close()
        self.language_servers.close()
        self.shell.close()
        self.searcher.release()
        self.engine.close()
        self.supervisor.close()
        self.threads.shutdown(wait=False)
        self.feedback.export()
        self.fabric.close()
        self.history.tidy()
        self.history.release()
        self.mark.close()
        collect_if_due(self.database, self.settings.history.keep_days)
        self.database.close()

    def _restrictions(self, request: TurnRequest, shell: Shell) -> list[Restriction]:
        found = [] if request.tools is None else [restrictions.tool_list(request.tools)]
        found.append(restrictions.boundary(self.engine.zones))
        found.append(restrictions.hidden(self.shell.hidden_files))
        if shell.is_read_only:
            found.append(restrictions.read_only(self.engine.builtin_rules, shell, request.read_only_reason))
        if shell.why_offline or shell.file_limits:
            found.append(harness_sandbox.restriction(shell, self.engine.builtin_rules))
        found.append(self.shell.git_guard.restriction)
        return found

    def _switch_session(self, session: str) -> None:
        """Keep the warm processes, and go on with another session's `state` and monitor."""
        self.feedback.export()
        self.session, self.state = session, SavedState(self.database, session)
        self.feedback: FeedbackService = self._new_feedback()
        self._given_notices, self._is_first_turn = set(), True

    def _learned(self, code: str, rules: Rules) -> list[str]:
        """What a session's first result tells of earlier sessions: the checks, the set-up and the saved programs."""
        if self.settings.mode == "off" or not self.fabric.exists():
            return []
        is_claimed = self.feedback.follow(code)  # its hooks may have told this conversation already
        with log.log_errors("the session's earlier turns could not be read", CortexError):
            # `cortex run` starts a process for each turn, so the first turn here need not be the session's first.
            if not is_claimed and self.journal.has_result(self.session, time.time() - NEW_SESSION_AFTER):
                return []
        try:
            self.fabric.open().reflexes("C", {})  # so that a damaged or locked file is reported now
        except CortexError as error:
            return [render("fabric.unusable", why=error)]
        if not (learning := self.feedback.learning()):
            return []
        return [*(learning.introduction(rules) if self.feedback.is_untold() else ()), *learning.programs(rules)]

    def _proposal(self, command: str, rules: Rules) -> str:
        learning = self.feedback.learning() if self.fabric.exists() else None
        return learning.proposal(command, rules) if learning else ""

    def _new_feedback(self) -> FeedbackService:
        engine = self.engine
        return FeedbackService(self.database, engine.root, self.session, self.settings, engine.mask, self.fabric)

    def _apply_settings(self, settings: Settings) -> None:
        """Make every service that depends on the settings."""
        root, backend = self.engine.root, backends.select(settings)
        backends.require(settings, backend)
        log.debug("the sandbox is %s", backend.description)
        self.settings, self.backend = settings, backend
        self.limits = msgspec.structs.asdict(settings.limits)
        self.shell = Shell(self.supervisor, settings, self.engine.zones, backend)
        if settings.sandbox == "strict" and not self.network:
            from cortex.session import network

            self.network = network.SessionNetwork(self.supervisor, self.engine, self.jobs)
        if self.network:  # it stays when the level changes, for the jobs that still use it
            self.network.configure(settings)
            self.shell.proxy_variables = self.network.variables
        store = HistoryStore(
            self.database, self.engine.zones, settings, self.shell.run_helper, open_without_links, self.shell.run_git
        )
        self.job_writes.store, store.job_writes = store, self.job_writes
        self.history = History(store)
        self.fabric = LazyFabric(root, settings)
        self.feedback = self._new_feedback()
        self.tools.configure(settings.mcpServers)
        variables = self.shell.environment.variables
        self._base_env = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        self.pool = Pool(root, variables, backend)


class _HistoryOnly:
    """Overrides for a session that runs no program, and so need not refuse where the strict level cannot hold."""

    def applied(self, settings: Settings) -> Settings:
        if settings.sandbox == "strict" and backends.why_not_strict(settings, backends.select(settings)):
            return msgspec.structs.replace(settings, sandbox="standard")
        return settings

    def hide(self, text: str) -> str:
        return text


@contextlib.contextmanager
def open_history(root: str) -> Iterator[tuple[History, Callable[[str], str]]]:
    """A project's history, and the function that masks its secrets, for use outside any session."""
    with contextlib.closing(SessionServices(root, "", None, {}, is_named=True, overrides=_HistoryOnly())) as services:
        yield services.history, services.engine.mask
