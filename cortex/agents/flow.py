"""Which step comes next. No I/O."""

from cortex.agents import routing
from cortex.agents.schema import Agent, EndStep, Step, Variables

MAX_STEPS = 200


def first(agent: Agent) -> Step:
    return agent.steps[0]


def fails_run(step: Step, ok: bool) -> bool:
    return not ok and (isinstance(step, EndStep) or not step.allow_failure)


def after(agent: Agent, step: Step, variables: Variables) -> Step | None:
    """None ends the run. `variables` holds the step's own result by now. Raises RouteError."""
    if isinstance(step, EndStep):
        return None
    taken = next((route.next for route in step.route if routing.parse(route.when).holds(variables)), step.next)
    return _target(agent, step, taken)


def exits(agent: Agent, step: Step) -> list[tuple[str, Step | None]]:
    """Every way on from a step: the route's `when`, or nothing, and where it leads."""
    if isinstance(step, EndStep):
        return []
    found = []
    for route in step.route:
        found.append((route.when.strip(), _target(agent, step, route.next)))
        if route.when.strip() == "default":
            return found
    return [*found, ("", _target(agent, step, step.next))]


def _target(agent: Agent, step: Step, id: str | None) -> Step | None:
    ids = [one.id for one in agent.steps]
    if id is None:
        following = ids.index(step.id) + 1
        return agent.steps[following] if following < len(ids) else None
    return agent.steps[ids.index(id)] if id in ids else None
