"""Keep DBOS's cron schedules and the file watches in step with the saved definitions, and start a run for each tick."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from dbos import DBOS

from cortex.agents import cron, lint, repository, steps
from cortex.agents.engine import database, run_requests
from cortex.agents.engine.executor import TICKS, Report, Tick
from cortex.agents.engine.file_triggers import Watch
from cortex.agents.schema import Agent, CronTrigger, FileTrigger
from cortex.types import CortexError
from cortex.util import log

# DBOS fires every tick that a sleeping laptop missed. Cron does not, so a tick that is later than this is dropped.
LATE_SECONDS = 300

Enqueue = Callable[[run_requests.RunRequest], str]


def fire_tick(when: str, context: dict[str, str], enqueue: Enqueue) -> None:
    """Start the run for one cron tick, unless it is late or the trigger is gone. `context` is the schedule's."""
    tick = datetime.fromisoformat(when)
    if time.time() - tick.timestamp() > LATE_SECONDS:
        return
    try:
        agent = repository.load(context["agent"])
    except CortexError:
        log.exception("a tick found %s deleted or invalid", context["agent"])
        return  # `Triggers` reports it to the user
    for trigger in agent.triggers:
        if agent.enabled and isinstance(trigger, CronTrigger) and _schedule_name(agent, trigger) == context["name"]:
            key = f"cron {context['name']} {cron.occasion(trigger.schedule, tick)}"
            enqueue(run_requests.new_request(agent.id, "", "cron", by=trigger, template=trigger.input, key=key))


class Triggers:
    """The live triggers of all agents. `problems` says why an agent's are off.

    Of the servers on one data directory, only the leader, which holds a lock, sets schedules and watches files. So a
    changed file starts one run. If the leader dies, another takes over at its next `refresh`.
    """

    def __init__(self, tick: Tick, enqueue: Enqueue, report: Report) -> None:
        self.problems: dict[str, str] = {}
        self._tick, self._enqueue, self._report = tick, enqueue, report
        self._leader_lock = contextlib.ExitStack()
        self._is_leader = False
        self._warnings: list[str] = []
        self._schedules: dict[str, Any] | None = None
        self._watches: dict[tuple[str, str, str], Watch] = {}

    def refresh(self) -> None:
        """Read every definition again, apply what has changed, and report new problems and warnings."""
        self._try_to_lead()
        problems = dict.fromkeys(repository.misnamed(), repository.MISNAMED.message)
        warnings: list[str] = []
        schedules: dict[str, Any] = {}
        watched = set()
        for agent_id in repository.ids():
            try:
                warnings += lint.log_lines(agent := repository.load(agent_id))
                if agent.enabled:
                    schedules |= self._schedules_of(agent)
                    for trigger in agent.triggers:
                        if isinstance(trigger, FileTrigger) and self._is_leader:
                            watched.add(self._watch(agent, trigger))
            except Exception as error:  # one agent must not switch off the triggers of the others
                if self.problems.get(agent_id) != str(error):
                    log.exception("the triggers of %s are off", agent_id)
                problems[agent_id] = str(error)
        for key in self._watches.keys() - watched:
            self._watches.pop(key).stop()
        for agent_id, problem in problems.items():
            if self.problems.get(agent_id) != problem:
                self._report(f"{agent_id}: {problem}")
        for warning in warnings:
            if warning not in self._warnings:
                self._report(warning)
        self.problems, self._warnings = problems, warnings
        if self._is_leader and schedules != self._schedules:
            DBOS.apply_schedules(list(schedules.values()))
            for name in {found["schedule_name"] for found in DBOS.list_schedules()} - schedules.keys():
                DBOS.delete_schedule(name)
            self._schedules = schedules
            log.debug("the cron schedules are now %s", sorted(schedules))

    def close(self) -> None:
        while self._watches:
            self._watches.popitem()[1].stop()
        self._leader_lock.close()

    def _try_to_lead(self) -> None:
        if not self._is_leader:
            self._leader_lock.close()
            self._is_leader = self._leader_lock.enter_context(database.lock("triggers").held(lambda: True))

    def _schedules_of(self, agent: Agent) -> dict[str, Any]:
        """An agent's cron triggers in the form that DBOS takes, by name."""
        return {
            _schedule_name(agent, trigger): {
                "schedule_name": _schedule_name(agent, trigger),
                "workflow_fn": self._tick,
                "schedule": cron.expression(trigger.schedule),
                "cron_timezone": cron.zone_key(database.zones_directory()),
                "context": {"agent": agent.id, "name": _schedule_name(agent, trigger)},
                "queue_name": TICKS,
            }
            for trigger in agent.triggers
            if isinstance(trigger, CronTrigger)
        }

    def _watch(self, agent: Agent, trigger: FileTrigger) -> tuple[str, str, str]:
        """Make sure that a trigger is being watched, and return the key of its watch."""
        key = (agent.id, directory := steps.workspace(agent), trigger.model_dump_json())
        if key in self._watches and not self._watches[key].is_alive:
            self._watches.pop(key).stop()
        if key not in self._watches:
            self._watches[key] = Watch(agent.id, directory, trigger, self._enqueue, self._report)
        return key


def _schedule_name(agent: Agent, trigger: CronTrigger) -> str:
    """A name that changes with the trigger, so that a tick of an edited trigger can be told and dropped."""
    return f"{agent.id}-{hashlib.sha256(trigger.model_dump_json().encode()).hexdigest()[:12]}"
