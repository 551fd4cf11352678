"""Warnings about the ways through a workflow: routes that change nothing, branches that run into each other, steps
that never run, and agents that start themselves without end. `dead_routes` finds the routes that cannot be taken.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable

from cortex.agents import dead_routes, repository, routing, templates
from cortex.agents.schema import GIVEN, RESULTS, Agent, CallStep, DecideStep, EndStep
from cortex.agents.validation import Problems
from cortex.types import CortexError

_FINISH = ""  # in place of a step's id: the run ends
_MOST_AGENTS = 20  # that are read to follow one chain, since a server checks every agent twice a second


def find(agent: Agent) -> Problems:
    """Every warning about the routes and the order of the steps. A place gets only the first, which is the cause."""
    flow, found = _Flow(agent), dict[str, str]()
    checks = (
        _literal_paths(agent),
        dead_routes.find(agent),
        flow.idle_routes(),
        flow.unreached_steps(),
        flow.shared_ends(),
        flow.merging_branches(),
        flow.endless_calls(),
        _endless_chains(agent),
    )
    for place, message in itertools.chain(*checks):
        found.setdefault(place, message)
    yield from found.items()


class _Flow:
    """The steps of an agent as a graph of their ids."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._first = agent, routing.first(agent).id
        self._places = {step.id: f"steps[{index}]" for index, step in enumerate(agent.steps)}
        self._targets: dict[str, list[str]] = {_FINISH: []}  # in the order of `routing.exits`
        self._below: dict[str, str] = {}  # for a step that falls through, the step below it
        for step in agent.steps:
            exits = routing.exits(agent, step)
            self._targets[step.id] = [to.id if to else _FINISH for _, to in exits] or [_FINISH]
            if not isinstance(step, EndStep) and step.next is None and not exits[-1][0]:
                self._below[step.id] = self._targets[step.id][-1]
        self._routes = {step.id: routes for step in agent.steps if (routes := dead_routes.routes_of(agent, step))}

    def idle_routes(self) -> Problems:
        """Find routes without which the run would go to the same step."""
        for id, routes in self._routes.items():
            targets, possible = self._targets[id], routes.possible_exits()
            has_no_branch = len({targets[at] for at in possible}) == 1
            # Routes that spell out every case are deliberate, even if the last one leads to the step below.
            if len(targets) - 1 not in possible and not has_no_branch:
                continue
            for at in possible[:-1]:
                if all(targets[later] == targets[at] for later in possible if later > at):
                    does = f"goes on to {targets[at]}" if targets[at] else "ends"
                    advice = f'lead the route elsewhere, or give {id} a "next" for the other case'
                    yield f"{self._places[id]}.route[{at}].next", f"the run {does} whether this holds or not; {advice}"

    def unreached_steps(self) -> Problems:
        """Find steps that no run gets to. Of several that lead to each other, only the first is reported."""
        seen = _reached([self._first], self._targets.__getitem__)
        led_to = {target for targets in self._targets.values() for target in targets}
        for id in sorted(self._places, key=lambda id: id in led_to):
            if id not in seen:
                following = _reached([id], self._targets.__getitem__) - seen - {id, _FINISH}
                seen |= {id, *following}
                more = ", nor do the steps that only it leads to" if following else ""
                yield self._places[id], f'{id} never runs{more}; lead a route or a "next" to it, or remove it'

    def shared_ends(self) -> Problems:
        """Find steps that run on into an `end` that a route leads to.

        Such an `end` is the outcome of that route's branch. If the step above it belongs to another branch, a failure
        could be reported as a success.
        """
        ends = {step.id for step in self._agent.steps if isinstance(step, EndStep)}
        routed = {route.next for step in self._agent.steps if not isinstance(step, EndStep) for route in step.route}
        for id, below in self._below.items():
            is_idle = len(self._targets[id]) > 1 and set(self._targets[id]) == {below}  # `idle_routes` has that
            if below in ends and below in routed and not is_idle:
                yield self._falls_through(id, "the end of a route")

    def merging_branches(self) -> Problems:
        """Find a branch for a failure that falls through into the branch for success, and the reverse."""
        for id, routes in self._routes.items():
            for name in routes.fallible():
                passed = {self._targets[id][at] for at in routes.possible_exits(name, ok=True)}
                failed = {self._targets[id][at] for at in routes.possible_exits(name, ok=False)} - passed
                for step in self._falling_into(passed, failed, id):
                    yield self._falls_through(step, f"so that runs after a failure of {name} as after its success")
                for step in self._falling_into(failed, passed, id):
                    yield self._falls_through(step, f"so that runs after a success of {name} as after its failure")

    def endless_calls(self) -> Problems:
        """Find a call of the agent itself that no run gets around."""
        calls = [one.id for one in self._agent.steps if isinstance(one, CallStep) and one.agent_id == self._agent.id]
        reached = _reached([self._first], lambda id: [] if id in calls else self._targets[id])
        for id in calls:
            if id in reached and _FINISH not in reached:
                why = "every run calls this agent again, until the depth limit fails it; add a route around the call"
                yield f"{self._places[id]}.agentId", why

    def _falling_into(self, others: set[str], starts: set[str], fork: str) -> list[str]:
        """The steps of the branches from `starts` that fall through into one of `others`."""

        def onward(id: str) -> list[str]:
            # A step that routes on its own failure, such as a second try, decides anew.
            decides = id in self._routes and self._agent.step(id).variable in self._routes[id].fallible()
            return [] if decides or id == fork or id in others else self._targets[id]

        branch = _reached(starts, onward)
        return [id for id, below in self._below.items() if below and below in others and id in branch and onward(id)]

    def _falls_through(self, id: str, why: str) -> tuple[str, str]:
        advice = f'give it a "next", which may be "{self._below[id]}" if that is meant'
        return self._places[id], f"{id} falls through into {self._below[id]}, {why}; {advice}"


def _reached(starts: Iterable[str], onward: Callable[[str], Iterable[str]]) -> set[str]:
    pending, seen = list(starts), set()
    while pending:
        if (id := pending.pop()) not in seen:
            seen.add(id)
            pending += onward(id)
    return seen


def _literal_paths(agent: Agent) -> Problems:
    """Find conditions whose right side is spelled like a value, but is compared as text."""
    for index, step in enumerate(agent.steps):
        for at, route in enumerate(() if isinstance(step, EndStep) else step.route):
            condition = routing.parse(route.when)
            text = condition.literal.pattern if condition.op == "matches" else condition.literal
            if isinstance(text, str) and route.when.rstrip().endswith(text) and _names_value(agent, text):
                advice = "compare two values in a shell or program step, or quote the text if it is meant"
                why = f'the right side is the text "{text}", not that value; {advice}'
                yield f"steps[{index}].route[{at}].when", why


def _names_value(agent: Agent, text: str) -> bool:
    """Whether text is a path to a value. A step's bare id, or `build.log` beside a step `build`, is ordinary text."""
    if not re.fullmatch(templates.PATH, text):
        return False
    name, *keys = templates.parts(text)
    if name in GIVEN or not keys:
        return name == "input"
    writers = (step for step in agent.steps if step.variable == name and not isinstance(step, EndStep))
    return any(keys[0] in (step.questions if isinstance(step, DecideStep) else RESULTS[step.type]) for step in writers)


def _endless_chains(agent: Agent) -> Problems:
    """Find chains that lead back to the agent, directly or through other enabled agents."""
    chains: dict[str, list[str]] = {agent.id: []}

    def chained(id: str) -> list[str]:
        if id not in chains and len(chains) <= _MOST_AGENTS:
            chains[id] = []
            with contextlib.suppress(CortexError):  # a missing or broken agent starts nothing
                other = repository.load(id)
                chains[id] = [link.agent_id for link in other.chain if other.enabled]
        return chains.get(id, [])

    for at, link in enumerate(agent.chain):
        if agent.id in _reached([link.agent_id], chained):
            through = "" if link.agent_id == agent.id else f" through {link.agent_id}"
            why = f"every successful run starts this agent again{through}, until one fails or reaches the depth limit"
            yield f"chain[{at}].agentId", why
