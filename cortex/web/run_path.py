"""The path that a run took through its workflow: the edges that it followed, and how each node ended.

A run records its graph and its routes, so later edits change nothing. Earlier releases recorded only the steps. Such a
run is drawn on the saved definition if that is older than the run and allows just one path, and otherwise as a row of
its steps.
"""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, cast

from cortex.agents import diagram, repository, steps
from cortex.agents.diagram import FINISH, Edge, Graph, Kind, Node
from cortex.agents.engine.details import Start
from cortex.agents.engine.records import Run
from cortex.agents.schema import Agent
from cortex.web.drawing import Drawing, draw
from cortex.web.run_steps import Attempt


@dataclass
class RunPath:
    graph: Graph
    source: Literal["recorded", "definition", "steps"]
    taken: Counter[int] = field(default_factory=Counter)  # how often each edge was followed, by its index
    statuses: dict[str, str] = field(default_factory=dict)  # of the nodes that were reached; empty for a trigger
    is_complete: bool = True  # no edge was in doubt

    @property
    def drawing(self) -> Drawing | None:
        return draw(self.graph)

    def describe(self, index: int) -> str:
        """An edge in words."""
        edge, times = self.graph.edges[index], self.taken[index]
        source, target = (self._labels[id] for id in (edge.source, edge.target))
        how = "Not taken" if not times else "Taken" if times == 1 else f"Taken {times} times"
        return f"{how}: {source} to {target}" + (f" ({edge.label})" if edge.label else "")

    def __post_init__(self) -> None:
        self._labels = {node.id: node.label for node in self.graph.nodes}


def path_of(
    run: Run, start: Start | None, agent: Agent | None, attempts: list[Attempt], chained: dict[str, str]
) -> RunPath:
    """`agent` is the definition that is saved now, and `chained` has the status of chained runs by their ids."""
    if start:
        return _follow(RunPath(start.graph, "recorded"), start.trigger, run, attempts, chained)
    if agent and predates(agent, run):
        graph, trigger = diagram.started_by(diagram.graph(agent, steps.mask_for(agent)), run.trigger, None)
        if (path := _follow(RunPath(graph, "definition"), trigger, run, attempts, chained)).is_complete:
            return path
    return _follow(RunPath(_graph_of_steps(run, attempts), "steps"), "trigger", run, attempts, chained)


def predates(agent: Agent, run: Run) -> bool:
    """Whether the saved definition has not been touched since the run was started."""
    with contextlib.suppress(OSError):
        status = os.stat(repository.directory(agent.id) / repository.FILE)
        return max(status.st_mtime, status.st_ctime) < run.created_at
    return False


def _follow(path: RunPath, trigger: str, run: Run, attempts: list[Attempt], chained: dict[str, str]) -> RunPath:
    nodes = {node.step: node.id for node in path.graph.nodes if node.step}
    leaving: dict[str, list[int]] = {}
    for index, edge in enumerate(path.graph.edges):
        leaving.setdefault(edge.source, []).append(index)

    def go(source: str, target: str, exit: int | None = None) -> str:
        exits = leaving.get(source, [])
        fitting = [
            at for at in (exits if exit is None else exits[exit : exit + 1]) if path.graph.edges[at].target == target
        ]
        if len(fitting) == 1:
            path.taken[fitting[0]] += 1
        else:
            path.is_complete = False
        return target

    at, exit = trigger, None
    path.statuses[trigger] = ""
    for attempt, is_repeat in _with_repeats(attempts):
        if not is_repeat:
            at = go(at, nodes.get(attempt.started["step"], ""), exit)
        path.statuses[at] = attempt.status
        exit = attempt.route.exit if attempt.route and path.source == "recorded" else None
    if run.status == "succeeded":
        if not (attempts and attempts[-1].started["kind"] == "end"):
            at = go(at, FINISH, exit)
            path.statuses[at] = "ok"
        for index, link in enumerate(run.chain):
            if link.run_id:
                path.statuses[go(at, f"chain{index}")] = chained.get(link.run_id, "")
    return path


def _with_repeats(attempts: list[Attempt]) -> list[tuple[Attempt, bool]]:
    """Each attempt, and whether it only repeats the one before, which was interrupted."""
    found = []
    for before, attempt in zip([None, *attempts], attempts, strict=False):
        is_same = before is not None and before.started["step"] == attempt.started["step"]
        has_left = before and before.finished and not (before.route and before.route.target != before.started["step"])
        found.append((attempt, is_same and not has_left))
    return found


def _graph_of_steps(run: Run, attempts: list[Attempt]) -> Graph:
    """A graph with nothing but what the run is known to have done."""
    nodes, at = {"trigger": Node("trigger", "trigger", run.trigger)}, "trigger"
    edges = []
    for attempt, is_repeat in _with_repeats(attempts):
        step = attempt.started["step"]
        id = f"step-{step}"
        nodes[id] = Node(id, cast(Kind, attempt.started["kind"]), step, "", step)
        if not is_repeat:
            edges.append(Edge(at, id))
        at = id
    if run.status == "succeeded" and nodes[at].kind != "end":
        nodes[FINISH] = Node(FINISH, "end", "end")
        edges.append(Edge(at, FINISH))
        at = FINISH
    for index, link in enumerate(run.chain):
        nodes[f"chain{index}"] = Node(f"chain{index}", "chain", link.agent_id)
        edges.append(Edge(at, f"chain{index}", "chain"))
    return Graph(list(nodes.values()), list(dict.fromkeys(edges)))
