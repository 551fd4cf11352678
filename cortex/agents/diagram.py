"""An agent's workflow as a graph of triggers, steps and chained agents, and that graph as Mermaid.

`cortex.web.drawing` draws the same graph as SVG.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from cortex.agents import routing
from cortex.agents.routing import exits, first
from cortex.agents.schema import Agent, CallStep, DecideStep, EndStep, ManualTrigger, Step, Trigger
from cortex.agents.templates import parts

Kind = Literal["trigger", "shell", "program", "decide", "llm", "call", "end", "chain"]

_COLOURS: dict[Kind, tuple[str, str]] = {
    "trigger": ("#fef3c7", "#b45309"),
    "shell": ("#dcfce7", "#15803d"),
    "program": ("#dbeafe", "#1d4ed8"),
    "decide": ("#fce7f3", "#ec4899"),
    "llm": ("#f5d0fe", "#c026d3"),
    "call": ("#ccfbf1", "#0f766e"),
    "end": ("#e5e7eb", "#4b5563"),
    "chain": ("#ccfbf1", "#0f766e"),
}
_SHAPES = {"trigger": "([{}])", "decide": "{{{{{}}}}}", "end": "([{}])", "call": "[[{}]]", "chain": "[[{}]]"}
FINISH = "finish"  # the id of the end that steps share


class Node(NamedTuple):
    id: str  # letters and digits only
    kind: Kind
    label: str
    detail: str = ""  # one short line
    step: str = ""  # the id of the step that it stands for


class Edge(NamedTuple):
    source: str
    target: str
    label: str = ""
    decided: bool = False  # it depends on the answers of a `decide` step


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]


def graph(agent: Agent, mask: Callable[[str], str] = str) -> Graph:
    """Build the graph. An agent without triggers gets a `manual` one, and a shared `end` is added if needed.

    The edges that leave a step are in the order of `routing.exits`. `mask` is applied to the definition's texts.
    """
    ids = {step.id: f"step{index}" for index, step in enumerate(agent.steps)}
    answers = {step.variable for step in agent.steps if isinstance(step, DecideStep)}
    triggers = agent.triggers or [ManualTrigger(type="manual")]
    nodes = [
        Node(f"trigger{index}", "trigger", one.type, _trigger_detail(one, mask)) for index, one in enumerate(triggers)
    ]
    edges = [Edge(node.id, ids[first(agent).id]) for node in nodes]
    for step in agent.steps:
        detail = _short(mask(step.description or _step_detail(step)))
        nodes.append(Node(ids[step.id], step.type, mask(step.id), detail, step.id))
        outgoing = exits(agent, step)
        decided = False
        for when, target in outgoing:
            if when not in ("", "default"):
                decided = parts(routing.parse(when).path)[0] in answers
            label = mask(when) or ("otherwise" if len(outgoing) > 1 else "")
            edges.append(Edge(ids[step.id], ids[target.id] if target else FINISH, label, decided))
    successes = [ids[step.id] for step in agent.steps if isinstance(step, EndStep) and step.status == "succeeded"]
    if any(edge.target == FINISH for edge in edges):
        nodes.append(Node(FINISH, "end", "end"))
        successes.append(FINISH)
    for index, link in enumerate(agent.chain):
        nodes.append(Node(f"chain{index}", "chain", link.agent_id))
        edges += [Edge(source, f"chain{index}", "chain") for source in successes]
    return Graph(nodes, edges)


def started_by(drawn: Graph, trigger: str, index: int | None) -> tuple[Graph, str]:
    """The graph of one run, and the id of the node that started it. `index` is the trigger's, if that is known.

    A start that the definition does not list, such as a call or one by hand, gets a node of its own.
    """
    alike = [node.id for node in drawn.nodes if node.kind == "trigger" and node.label == trigger]
    if f"trigger{index}" in alike:
        return drawn, f"trigger{index}"
    if len(alike) == 1:
        return drawn, alike[0]
    added = Node("started", "trigger", trigger)
    return Graph([added, *drawn.nodes], [Edge(added.id, drawn.edges[0].target), *drawn.edges]), added.id


def mermaid(drawn: Graph) -> str:
    """The source of a Mermaid flowchart."""
    lines = ["flowchart TD"]
    for node in drawn.nodes:
        text = "<br/>".join(_escaped(line) for line in (node.label, node.detail) if line)
        shape = _SHAPES.get(node.kind, "[{}]").format(f'"{text}"')
        lines.append(f"{node.id}{shape}:::{node.kind}Node")  # `end` and `call` alone are keywords
    for edge in drawn.edges:
        label = f'|"{_escaped(_short(edge.label))}"|' if edge.label else ""
        lines.append(f"{edge.source} -->{label} {edge.target}")
    for kind in dict.fromkeys(node.kind for node in drawn.nodes):
        lines.append("classDef {}Node fill:{},stroke:{},color:#111827".format(kind, *_COLOURS[kind]))
    if decided := [str(index) for index, edge in enumerate(drawn.edges) if edge.decided]:
        lines.append(f"linkStyle {','.join(decided)} stroke:{_COLOURS['decide'][1]},stroke-width:2px")
    return "\n    ".join(lines) + "\n"


def _step_detail(step: Step) -> str:
    if isinstance(step, EndStep):
        return "fails the run" if step.status == "failed" else step.output or ""
    if isinstance(step, CallStep):
        return step.agent_id
    if isinstance(step, DecideStep):
        return ", ".join(step.questions)
    if step.type == "program":
        return step.program or step.code or ""
    return step.run if step.type == "shell" else step.prompt


def _trigger_detail(trigger: Trigger, mask: Callable[[str], str]) -> str:
    if trigger.type == "file":
        return _short(mask(", ".join(trigger.paths)))
    return trigger.schedule if trigger.type == "cron" else ""


def _short(text: str, limit: int = 60) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _escaped(text: str) -> str:
    """Write characters that Mermaid or HTML could take for syntax as entity codes."""
    return re.sub(r"[^\w .,:/=@*…!?'-]", lambda found: f"#{ord(found[0])};", text)
