"""What the types of a definition cannot say: that its names, routes, templates and commands make sense."""

import difflib
import re
from collections.abc import Collection, Iterator

from cortex.agents import flow, patterns, routing, schedules, shell_template, templates
from cortex.agents.schema import (
    END,
    Agent,
    DecideStep,
    EndStep,
    LlmStep,
    ProgramStep,
    Question,
    ShellStep,
    Step,
    UnreadStep,
)

Problems = Iterator[tuple[str, str]]
Shape = dict[str, "Shape"] | None  # the keys that a value has; None if they are not known

GIVEN = ("input", "now", "agent", "run")
_FIELDS = {
    "shell": "stdout stderr exitCode ok",
    "program": "status value output error changed ok",
    "llm": "status output toolCalls reflexBlocks replayed ok",
    "call": "status output error runId ok",
}
_ANSWERS = {
    "noul": "type noul",
    "choice": "type choice confidence probabilities",
    "score": "type score confidence probabilities legend",
}


def problems(agent: Agent) -> Problems:
    if agent.computer:
        yield "computer", "Cortex cannot operate a screen, a mouse or a keyboard; set it to false"
    if not (agent.steps or agent.prompt.strip()):
        yield "steps", "an agent needs steps or a prompt"
    if agent.cwd and not agent.cwd.startswith(("/", "~")):
        yield "cwd", "must be an absolute path, or start with ~"
    yield from _triggers(agent)
    yield from (misnamed := list(_names(agent)))
    given = _Known(agent, ())
    yield from given.template("instructions", agent.instructions)
    if not agent.steps:
        yield from given.template("prompt", agent.prompt)
    if agent.verify:
        yield from given.command("verify", agent.verify)
    if misnamed or any(isinstance(step, UnreadStep) for step in agent.steps):
        earlier = dict.fromkeys(ids := {step.id for step in agent.steps}, ids)  # the order is not known
    else:
        earlier = _earlier(agent)
    for index, step in enumerate(agent.steps):
        yield from _step(agent, step, f"steps[{index}]", earlier[step.id])
    at_the_end = _Known(agent, [step.id for step in agent.steps])
    at_the_end.shapes["output"] = None
    for index, link in enumerate(agent.chain):
        yield from at_the_end.template(f"chain[{index}].input", link.input)


def question_problem(question: Question) -> str:
    criteria = question.criteria
    if question.type == "noul":
        is_sound = criteria is None or (isinstance(criteria, dict) and criteria.keys() <= {"true", "false"})
        return "" if is_sound else 'must be left out, or describe "true" and "false"'
    if question.type == "score":
        is_sound = isinstance(criteria, list) and len(criteria) > 1 and all(isinstance(one, str) for one in criteria)
        return "" if is_sound else "must list two levels or more, from the lowest to the highest"
    is_sound = isinstance(criteria, (dict, list)) and all(isinstance(one, str) and one for one in criteria)
    is_sound = is_sound and len(set(question.labels)) == len(question.labels) > 1
    return "" if is_sound else "must list two different choices or more, or map them to their descriptions"


def _triggers(agent: Agent) -> Problems:
    for index, trigger in enumerate(agent.triggers):
        try:
            if trigger.type == "cron":
                schedules.expression(trigger.schedule)
        except schedules.ScheduleError as error:
            yield f"triggers[{index}].schedule", str(error)
        for at, pattern in enumerate(trigger.paths if trigger.type == "file" else ()):
            try:
                patterns.matcher([pattern], "/")
            except patterns.PatternError as error:
                yield f"triggers[{index}].paths[{at}]", str(error)
        if trigger.type == "cron" or trigger.type == "file":
            known = _Known(agent, ())
            if trigger.type == "cron":
                del known.shapes["input"]
            yield from known.template(f"triggers[{index}].input", trigger.input or "")
        if (
            trigger.type == "webhook"
            and trigger.has_secret
            and not re.fullmatch(r"[\w.~+=-]+", trigger.secret, re.ASCII)
        ):
            yield f"triggers[{index}].secret", "is part of an address: use letters, digits, - and _, or leave it out"


def _names(agent: Agent) -> Problems:
    ids = [step.id for step in agent.steps]
    if len(ids) > 1000:
        yield "steps", "more than 1,000 steps; a run takes at most 200"
    for index, step in enumerate(agent.steps):
        place = f"steps[{index}]"
        if ids.index(step.id) < index:
            yield f"{place}.id", f"steps[{ids.index(step.id)}] is named {step.id} too"
        if isinstance(step, EndStep):
            continue
        if step.variable == "default":
            yield f"{place}.{'as' if step.alias else 'id'}", "`default` is a word of the routes; choose another name"
        targets = [(f"{place}.route[{at}].next", route.next) for at, route in enumerate(step.route)]
        for where, target in [*targets, (f"{place}.next", step.next)]:
            if target is not None and target != END and target not in ids:
                yield where, f"unknown step {target!r}{_hint(target, [*ids, END])}"


def _earlier(agent: Agent) -> dict[str, set[str]]:
    """For each step, those that can have run before it."""
    onward = {step.id: [to.id for _, to in flow.exits(agent, step) if to] for step in agent.steps}
    earlier: dict[str, set[str]] = {id: set() for id in onward}
    for id, first in onward.items():
        pending = list(first)
        while pending:
            if id not in earlier[reached := pending.pop()]:
                earlier[reached].add(id)
                pending += onward[reached]
    # A step that nothing leads to never runs, and may be waiting to be wired in.
    return {id: found if found or id == flow.first(agent).id else set(onward) for id, found in earlier.items()}


def _step(agent: Agent, step: Step, place: str, earlier: set[str]) -> Problems:
    known = _Known(agent, earlier)
    texts = step.model_dump(
        include={"stdin", "inputs", "state", "questions", "prompt", "instructions", "input", "output"}
    )
    for where, text in templates.strings(texts, place):
        yield from known.template(where, text)
    if isinstance(step, EndStep):
        return
    if isinstance(step, ShellStep):
        yield from known.command(f"{place}.run", step.run)
    elif isinstance(step, LlmStep) and step.verify:
        yield from known.command(f"{place}.verify", step.verify)
    elif isinstance(step, ProgramStep):
        if (step.code is None) == (step.program is None):
            yield place, "needs either `code`, or the name of a saved `program`"
        for key, written in (("code", step.code), ("program", step.program)):
            for path in templates.paths(written or ""):
                if templates.parts(path)[0] in known.shapes:
                    way = f'give it as "inputs": {{"name": "{{{{{path}}}}}"}}, and read inputs["name"]'
                    yield f"{place}.{key}", f"no value is written into a program; {way}"
    elif isinstance(step, DecideStep):
        for name, question in step.questions.items():
            if problem := question_problem(question):
                yield f"{place}.questions.{name}.criteria", problem
    known = _Known(agent, {*earlier, step.id})
    for at, route in enumerate(step.route):
        try:
            if path := routing.parse(route.when).path:
                yield from known.path(f"{place}.route[{at}].when", path)
            elif at + 1 < len(step.route):
                yield f"{place}.route[{at + 1}]", "is never reached, since `default` comes before it"
        except routing.RouteError as error:
            yield f"{place}.route[{at}].when", str(error)


class _Known:
    """The variables that exist once some steps have run."""

    def __init__(self, agent: Agent, steps: Collection[str]) -> None:
        self.shapes: dict[str, Shape] = {**{name: {} for name in GIVEN}, "input": None}
        self._later = {step.variable for step in agent.steps if not isinstance(step, EndStep)}
        for step in agent.steps:
            if step.id in steps and not isinstance(step, EndStep):
                shape, other = _shape(step), self.shapes.get(step.variable, {})
                self.shapes[step.variable] = (
                    None if other is None or isinstance(step, UnreadStep) else {**other, **shape}
                )

    def path(self, place: str, path: str) -> Problems:
        shape: Shape = self.shapes
        parts = templates.parts(path)
        for depth, part in enumerate(parts):
            if shape is None:
                return
            if part not in shape:
                hint = _hint(part, shape) or (f"; there is {', '.join(list(shape)[:12])}" if shape else "")
                if depth == 0 and part in self._later:
                    hint = "; that step cannot have run by then"
                yield place, f"unknown variable {'.'.join(parts[: depth + 1])}{hint}"
                return
            shape = shape[part]

    def template(self, place: str, text: str) -> Problems:
        for path in dict.fromkeys(templates.paths(text)):
            yield from self.path(place, path)
        for found in templates.BROKEN.finditer(templates.PLACEHOLDER.sub("", text)):
            if found[1] in self.shapes:
                yield place, f"{found[0][:50]} is not a {{{{path.to.value}}}}"

    def command(self, place: str, text: str) -> Problems:
        yield from self.template(place, text)
        try:
            shell_template.check(text)
        except shell_template.UnsafeCommand as error:
            yield place, str(error)


def _shape(step: Step) -> dict[str, Shape]:
    if not isinstance(step, DecideStep):
        return dict.fromkeys(_FIELDS[step.type].split())
    shape: dict[str, Shape] = {}
    for name, question in step.questions.items():
        shape[name] = answer = dict.fromkeys(_ANSWERS[question.type].split())
        if question.type != "noul":
            answer["probabilities"] = dict.fromkeys(question.labels)
    return shape


def _hint(name: str, names: Collection[str]) -> str:
    close = difflib.get_close_matches(name, list(names), 1, 0.7)
    return f"; did you mean {close[0]}?" if close else ""
