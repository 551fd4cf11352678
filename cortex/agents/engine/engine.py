"""`Engine`: start, cancel and inspect runs, and make this process execute them."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from dbos import DBOS

from cortex.agents import cron, repository
from cortex.agents.engine import details, events, records, run_requests
from cortex.agents.engine.database import EngineDatabase
from cortex.agents.engine.executor import JOBS, SERVER, SOLO, Executor, Report, repeating
from cortex.agents.engine.liveness import liveness_in
from cortex.agents.engine.records import Run
from cortex.agents.engine.run_requests import DisabledError
from cortex.agents.engine.triggers import Triggers, fire_tick
from cortex.agents.event_types import Event
from cortex.agents.schema import Agent, Trigger

__all__ = ["DisabledError", "Engine"]

CHECKPOINT_SECONDS = 3600  # how long the database keeps a finished workflow

_RECONCILED_RUNS = 200  # the newest records of each agent that tidying compares with the database
_STOP_SECONDS = 5  # how long a worker gets to stop a cancelled run's commands and close its record
# For each final status of a workflow, the error to record if it ended without closing its run's record.
_END_REASONS = {
    "SUCCESS": "its record was deleted, or its worker uses another data directory",
    "CANCELLED": "cancelled",
    "ERROR": "the engine failed",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "it was interrupted too many times",
}


class Engine:
    """A connection to the agents' database. Every method is safe to call from any thread.

    On its own it only queues runs, for some server to execute. Inside `serve` or `serve_alone`, this process executes
    them too.

        with Engine() as engine, engine.serve():
            run_id = engine.start("nightly-tests")
            print(engine.run(run_id).status)
    """

    def __init__(self) -> None:
        self._store = EngineDatabase()
        self._client = self._store.client
        with self._store.translating_errors():
            self._liveness = liveness_in(self._store)
        self._executor: Executor | None = None
        self._triggers: Triggers | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._liveness.close()
        self._store.close()

    @property
    def database(self) -> str:
        """The database's path or address, without a password."""
        return self._store.name

    @contextlib.contextmanager
    def serve(self, report: Report = print, jobs: int = JOBS) -> Iterator[None]:
        """For the block, execute any agent's runs, `jobs` at a time, and fire cron and file triggers."""
        with self._executing(SERVER, report, jobs) as (executor, tick):
            self._triggers = triggers = Triggers(tick, self._enqueue, report)
            with contextlib.closing(triggers):
                with self._store.translating_errors():
                    triggers.refresh()
                with (
                    repeating(triggers.refresh, 0.5, report),
                    repeating(executor.adopt_orphans, 1, report),
                    repeating(self._tidy, 60, report),
                ):
                    yield

    @contextlib.contextmanager
    def serve_alone(self, report: Report, adopt: list[str]) -> Iterator[None]:
        """For the block, execute only the runs that this engine starts and those in `adopt`.

        This is for when no server is running. No trigger fires.
        """
        with self._executing(SOLO, report, JOBS) as (executor, _):
            with self._store.translating_errors():
                found = self._store.workflows(workflow_ids=adopt, queues_only=True) if adopt else []
                executor.take([one.workflow_id for one in found])
            yield
            self._tidy()

    def is_served(self) -> bool:
        """Whether a `cortex worker` or `cortex web` is running on this database."""
        with self._store.translating_errors():
            return any(name.startswith(SERVER) for name in self._liveness.alive())

    def start(
        self,
        agent_id: str,
        input: str = "",
        trigger: str = "manual",
        idempotency_key: str | None = None,
        *,
        anyway: bool = False,
        by: Trigger | None = None,
    ) -> str:
        """Queue a run and return its id. Raises UnknownAgentError, DefinitionError or DisabledError.

        An `idempotency_key` that was given before returns the earlier run's id, and starts nothing. `anyway` starts an
        agent that is disabled. `by` is the trigger that fired.
        """
        key = f"given {idempotency_key}" if idempotency_key else None
        return self._enqueue(run_requests.new_request(agent_id, input, trigger, by=by, key=key, anyway=anyway))

    def enqueue(self, request: run_requests.RunRequest) -> str:
        """Like `start`, for a caller that has to look at the request first."""
        return self._enqueue(request)

    def input_of(self, run: Run) -> str | None:
        """A run's exact input, or None if that is lost. One with a secret is kept only as long as the checkpoints."""
        if (text := details.exact_input(run)) is not None:
            return text
        with self._store.translating_errors():
            if not (found := self._client.list_workflows(workflow_ids=[run.workflow], load_output=False)):
                return None
            if run.workflow == run.id:
                requests = list(found[0].input["args"]) if found[0].input else []
            else:
                checkpoints = self._client.list_workflow_steps(run.workflow)
                requests = [
                    (one["output"] or {}).get("ticket") for one in checkpoints if one["function_name"] == "call"
                ]
        return next((str(one["input"]) for one in requests if one and one["run"]["id"] == run.id), None)

    def has_input_of(self, run: Run) -> bool:
        """Whether `input_of` has an answer. This does not load checkpoints, which may be large."""
        with self._store.translating_errors():
            return details.exact_input(run) is not None or bool(self._store.workflows(workflow_ids=[run.workflow]))

    def cancel(self, run_id: str) -> bool:
        """Cancel a run, and wait until its commands are stopped. Returns False if it had already ended.

        A called run shares its caller's workflow, so cancelling either cancels both.
        """
        if (run := self.run(run_id)).finished:
            return False
        with self._store.translating_errors():
            found = self._store.workflows(workflow_ids=[run.workflow], status="PENDING")
            self._client.cancel_workflow(run.workflow)
            is_executing = any(one.executor_id in self._liveness.alive() for one in found)
        deadline = time.monotonic() + (_STOP_SECONDS if is_executing else 0)
        while not records.read(run.workflow).finished and time.monotonic() < deadline:
            time.sleep(0.02)
        for one in (run.id, run.workflow):
            run_requests.close_abandoned_run(one, "cancelled", "cancelled")
        return records.read(run_id).status == "cancelled"

    def run(self, run_id: str) -> Run:
        """A run's record. Raises UnknownRunError."""
        return self._reconciled([records.read(run_id)])[0]

    def runs(self, agent_id: str, limit: int = 50) -> list[Run]:
        """The records of an agent's latest runs, newest first."""
        return self._reconciled(records.latest(agent_id, limit))

    def each(self, run_ids: list[str]) -> list[Run]:
        """The records of those of these runs that have one."""
        return self._reconciled(list(records.each(run_ids)))

    def events(self, run_id: str, after: int = 0) -> list[Event]:
        """A run's events whose `seq` is greater than `after`. Raises UnknownRunError."""
        records.read(run_id)
        return events.read(run_id, after)

    def problems(self) -> dict[str, str]:
        """For each agent whose triggers are off, the reason. Empty unless this engine is serving."""
        return dict(self._triggers.problems) if self._triggers else {}

    @staticmethod
    def next_times(agent: Agent, count: int = 3) -> list[datetime]:
        return cron.next_times(agent, count)

    @contextlib.contextmanager
    def _executing(self, kind: str, report: Report, jobs: int) -> Iterator[tuple[Executor, Any]]:
        """Launch an executor. Yields it, and the workflow that cron schedules must name."""

        def tick(when: Any, context: Any) -> None:
            DBOS.run_step({"name": "fire"}, fire_tick, when, context, self._enqueue)

        executor = Executor(self._store, self._liveness, kind, report, jobs)
        with executor.running(tick) as workflow:
            self._executor = executor
            try:
                yield executor, workflow
            finally:
                self._executor = None

    def _enqueue(self, request: run_requests.RunRequest) -> str:
        with self._store.translating_errors():
            if executor := self._executor:
                return executor.enqueue(request)
            return run_requests.enqueue(self._client, request, run_requests.QUEUE)

    def _reconciled(self, runs: list[Run]) -> list[Run]:
        """Close the records whose workflows have ended without doing so, and return the runs as they are now."""
        if not (open_runs := [run for run in runs if not run.finished]):
            return runs
        with self._store.translating_errors():
            found = self._store.workflows(workflow_ids=[run.workflow for run in open_runs], status=list(_END_REASONS))
        ended = {
            one.workflow_id: one.status for one in found if time.time() - (one.updated_at or 0) / 1000 > _STOP_SECONDS
        }
        for run in open_runs:
            if status := ended.get(run.workflow):
                run_requests.close_abandoned_run(
                    run.id, "cancelled" if status == "CANCELLED" else "failed", _END_REASONS[status]
                )
        return [records.read(run.id) if run.workflow in ended else run for run in runs]

    def _tidy(self) -> None:
        """Delete the records beyond `records.KEPT`, and the checkpoints of workflows that ended long ago."""
        with self._store.translating_errors():
            for agent_id in repository.ids():
                run_ids = records.ids(agent_id)
                self._reconciled(list(records.each(run_ids[:_RECONCILED_RUNS])))
                for run in self._reconciled(list(records.each(run_ids[records.KEPT :]))):
                    if run.finished:
                        self._client.delete_workflow(run.id)
                        records.remove(run.id)
                records.remove_stray_details(agent_id)
            # Checkpoints hold every step's whole value, and are of no use once the run is over.
            cutoff = (datetime.now(UTC) - timedelta(seconds=CHECKPOINT_SECONDS)).isoformat()
            while old := self._store.workflows(status=list(_END_REASONS), completed_before=cutoff, limit=500):
                self._client.delete_workflows([one.workflow_id for one in old])
