"""This process as a DBOS executor: it runs workflows, stops cancelled ones, and resumes those of dead executors.

DBOS is a singleton, so a process has at most one `Executor` running.
"""

import contextlib
import contextvars
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from dbos import DBOS

from cortex.agents import cron, steps
from cortex.agents.engine import database, run_requests
from cortex.agents.engine.liveness import Liveness
from cortex.agents.engine.workflow import Interrupted, RunControl, WorkflowRunner
from cortex.types import CortexError
from cortex.util import log

# The kinds of executor, as the prefixes of their ids.
SERVER = "worker-"  # takes any run from the shared queue
SOLO = "solo-"  # takes one run and its chain, from a queue that is named after the executor

TICKS = "ticks"  # the queue of cron ticks
JOBS = 8  # runs at a time, by default

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 2  # for steps to end by themselves at a shutdown, so that they need not run again
_STOP_SECONDS = 10
_MAX_RESUMES = 20

Report = Callable[[str], None]  # shows the user one line
Tick = Callable[[Any, Any], None]  # a scheduled workflow: DBOS gives it the time and the schedule's context


class Executor:
    """One launch of DBOS. `kind` is SERVER or SOLO.

    Each has a new id. DBOS resumes the pending workflows of its id at launch, so two with the same id would run a step
    twice.
    """

    def __init__(
        self, store: database.EngineDatabase, liveness: Liveness, kind: str, report: Report, jobs: int
    ) -> None:
        self.id = kind + secrets.token_hex(6)
        self.queue = run_requests.QUEUE if kind == SERVER else self.id
        self._store, self._liveness, self._report, self._jobs = store, liveness, report, jobs
        self._active: list[tuple[str, RunControl]] = []
        self._active_changed = threading.Condition()
        self._shutting_down, self._shut_down = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def running(self, tick: Tick) -> Iterator[Tick]:
        """Execute workflows for the block. Yields `tick`, registered as the workflow `cortex.tick`."""
        queues = {self.queue: self._jobs} | ({TICKS: None} if self.queue == run_requests.QUEUE else {})
        with contextlib.ExitStack() as stack:
            with self._store.translating_errors():
                stack.enter_context(self._liveness.announced(self.id))
                for name, jobs in queues.items():
                    self._store.client.register_queue(name, worker_concurrency=jobs, polling_interval_sec=_POLL_SECONDS)
                stack.callback(self._shutdown)
                tick = self._launch(tick, list(queues))
            stack.enter_context(repeating(self._halt_lost_workflows, _POLL_SECONDS, self._report))
            yield tick

    def enqueue(self, request: run_requests.RunRequest) -> str:
        """Queue a run on this executor's queue, without waiting for the next poll."""
        run_id = run_requests.enqueue(self._store.client, request, self.queue)
        if not self._shutting_down.is_set():
            DBOS.wake_queue(self.queue)
        return run_id

    def adopt_orphans(self) -> None:
        """Resume the runs that dead executors had started, and take over those in their private queues."""
        client = self._store.client
        # Executors are listed after their work, or one that has just started would be taken for dead.
        owners = {found.executor_id or "" for found in self._store.workflows(status="PENDING")}
        solos = {queue.name for queue in client.list_queues() if queue.name.startswith(SOLO)}
        alive = self._liveness.alive() | {self.id}
        if not self._liveness.is_reliable():
            return
        if dead := owners - alive:
            for handle in DBOS.recover_workflows(sorted(dead)):
                self._report(f"resuming {handle.get_workflow_id()}, whose worker is gone")
        for queue in solos - alive:
            with database.lock("adopting").held(lambda: True) as held:
                if held:
                    self.take(
                        [found.workflow_id for found in self._store.workflows(queue_name=queue, queues_only=True)]
                    )
                    client.delete_queue(queue)

    def take(self, workflow_ids: list[str]) -> None:
        """Move workflows to this executor's queue."""
        if workflow_ids:
            self._store.client.resume_workflows(workflow_ids, queue_name=self.queue)

    def _launch(self, tick: Tick, queues: list[str]) -> Tick:
        def run(request: Any) -> None:
            self._execute(msgspec.convert(request, run_requests.RunRequest))

        DBOS(
            config={
                "name": database.APPLICATION,
                "system_database_url": self._store.address,
                "application_version": database.VERSION,
                "executor_id": self.id,
                "serializer": database.Json(),
                "log_level": "ERROR",
                "sys_db_pool_size": min(self._jobs, 16) + 6,
                "scheduler_polling_interval_sec": 1,
            }
        )
        DBOS.workflow(name=run_requests.WORKFLOW, max_recovery_attempts=_MAX_RESUMES)(run)
        tick = DBOS.workflow(name="cortex.tick")(tick)
        DBOS.listen_queues(queues)
        cron.find_unnamed_zones(database.zones_directory())
        DBOS.launch()
        log.debug("executor %s started on the queues %s", self.id, queues)
        return tick

    def _execute(self, request: run_requests.RunRequest) -> None:
        control = RunControl(self.enqueue, self._shutting_down)
        try:
            with self._tracking(request.run.id, control):
                WorkflowRunner(request, control).execute()
        except Interrupted:
            if self._shutting_down.is_set():
                self._shut_down.wait()  # returning would free a slot, and DBOS would start the next run in it
            raise

    @contextlib.contextmanager
    def _tracking(self, workflow_id: str, control: RunControl) -> Iterator[None]:
        """List a workflow as active for the block. If it crashes or is cancelled, close its runs' records."""
        with self._active_changed:
            self._active.append((workflow_id, control))
        try:
            yield
        except Exception as error:
            for run_id in reversed(control.open_runs or [workflow_id]):
                run_requests.close_abandoned_run(run_id, "failed", str(error))
            raise
        except BaseException:
            # Outside the workflow's context, in which DBOS would checkpoint the query.
            contextvars.Context().run(self._close_if_cancelled, workflow_id, control)
            raise
        finally:
            with self._active_changed:
                self._active = [entry for entry in self._active if entry[1] is not control]
                self._active_changed.notify_all()

    def _close_if_cancelled(self, workflow_id: str, control: RunControl) -> None:
        with log.log_errors("cannot tell whether the run was cancelled", CortexError), self._store.translating_errors():
            if self._store.workflows(workflow_ids=[workflow_id], status="CANCELLED"):
                for run_id in reversed(control.open_runs):
                    run_requests.close_abandoned_run(run_id, "cancelled", "cancelled")

    def _halt_lost_workflows(self) -> None:
        """Stop the commands of workflows that were cancelled, or that another executor has taken.

        DBOS itself would stop them only between steps.
        """
        if active := list(self._active):
            found = self._store.workflows(
                workflow_ids=[name for name, _ in active], status="PENDING", executor_id=self.id
            )
            ours = {workflow.workflow_id for workflow in found}
            for name, control in active:
                if name not in ours:
                    control.halted.set()

    def _shutdown(self) -> None:
        """Stop executing. Unfinished workflows stay pending, for the next executor to resume."""
        log.debug("executor %s is shutting down", self.id)
        self._shutting_down.set()
        try:
            self._wait_until_idle(_GRACE_SECONDS)
        finally:
            for _, control in list(self._active):
                control.halted.set()
            self._wait_until_idle(_STOP_SECONDS)
            DBOS.destroy(destroy_registry=True)
            self._shut_down.set()
            steps.close()
            with log.log_errors("cannot delete this executor's queue", CortexError), self._store.translating_errors():
                if self.queue != run_requests.QUEUE and not self._store.workflows(
                    queue_name=self.queue, queues_only=True
                ):
                    self._store.client.delete_queue(self.queue)

    def _wait_until_idle(self, seconds: float) -> None:
        with self._active_changed:
            self._active_changed.wait_for(lambda: not self._active, seconds)


@contextlib.contextmanager
def repeating(job: Callable[[], None], seconds: float, report: Report) -> Iterator[None]:
    """Call `job` every `seconds` in a thread, for the block. An error is reported once, however often it recurs."""
    stopped = threading.Event()

    def loop() -> None:
        last = ""
        while not stopped.is_set():
            try:
                job()
                last = ""
            except Exception as error:
                if (message := str(getattr(error, "orig", error)).partition("\n")[0]) != last:
                    log.exception("%s failed", job.__name__)
                    report(last := message)
            stopped.wait(seconds)

    thread = threading.Thread(target=loop, name=f"cortex-{job.__name__}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(_STOP_SECONDS)
