"""The runs that a run has called or chained, and how its chain stands."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cortex.agents import repository
from cortex.agents.engine import events, run_requests
from cortex.agents.engine.engine import Engine
from cortex.agents.engine.records import Link, Run
from cortex.types import CortexError
from cortex.util import log


@dataclass
class Descendant:
    """A run that another one called or chained, or a chain's entry that started none."""

    key: str  # for the row's id
    link: Link
    how: str  # call or chain
    depth: int
    run: Run | None = None
    is_expected: bool = False  # a called run writes its record a moment after its caller has named it
    children: list["Descendant"] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.run:
            return self.run.status
        if self.link.run_id:
            return "queued" if self.is_expected else "deleted"
        return "skipped" if self.link.skipped else "failed"

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")


def chain_status(family: list[Descendant]) -> str:
    """`failed` where `cortex agent run` would exit with 1 for a chain, else `running` while one is, else nothing."""
    chained = [one for one in family if one.how == "chain"]
    if any(one.status in ("failed", "timeout", "cancelled") for one in chained):
        return "failed"
    return "running" if any(one.is_active for one in chained) else ""


def chain_statuses(engine: Engine, runs: list[Run]) -> dict[str, str]:
    """The `chain_status` of each run, by its id."""
    return {run.id: chain_status(descendants(engine, run)) for run in runs}


def descendants(engine: Engine, run: Run) -> list[Descendant]:
    """Every run that follows from this one, each after the run that started it."""
    level = top = _children(run, 0)
    while level:
        found = {one.id: one for one in engine.each([one.link.run_id for one in level if one.link.run_id])}
        for one in level:
            one.run = found.get(one.link.run_id)
            if one.run and one.depth < run_requests.MAX_DEPTH:
                one.children = _children(one.run, one.depth + 1)
        level = [child for one in level for child in one.children]
    return list(_flattened(top))


def _children(run: Run, depth: int) -> list[Descendant]:
    children: dict[str, Descendant] = {}
    with log.log_errors("cannot read a run's log", CortexError, OSError):
        for event in events.links(run.id):
            if not (event["trigger"] == "chain" and run.chain):
                link = Link(event["agent"], event["run"])
                is_expected = not run.finished and repository.has(link.agent_id)
                children[link.run_id] = Descendant(link.run_id, link, event["trigger"], depth, is_expected=is_expected)
    for index, link in enumerate(run.chain):
        key = link.run_id or f"{run.id}-{index}"
        children[key] = Descendant(key, link, "chain", depth)
    return list(children.values())


def _flattened(family: list[Descendant]) -> Iterator[Descendant]:
    for one in family:
        yield one
        yield from _flattened(one.children)
