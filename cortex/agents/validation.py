"""Parse an `agent.json`, and report each error with its place in the file.

There are three stages. Each reports all that it finds, but the third runs only once the types are right.

1. JSON: the syntax, the size, repeated keys, and text that cannot be stored.
2. Types: the keys and values, against `schema`.
3. Meaning: step names, routes, schedules, commands, and whether each variable exists where it is used.

The result depends on the definition alone. Checks that look at the machine or at other agents are warnings, in `lint`.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cortex.agents import cron, json_errors, patterns, routing, shell_template, templates
from cortex.agents.schema import (
    ANSWERS,
    END,
    FORMAT,
    GIVEN,
    ID_RULE,
    RESULTS,
    SECRET_PATTERN,
    Agent,
    DecideStep,
    EndStep,
    LlmStep,
    Part,
    ProgramStep,
    Question,
    ShellStep,
    Step,
)
from cortex.types import CortexError
from cortex.util.files import NewerFormatError, check_format

MAX_BYTES = 1 << 20

Problems = Iterator[tuple[str, str]]  # the fields of `Problem`
Shape = dict[str, "Shape"] | None  # the keys that a value has; None if they are not known

_UNSTORABLE = "holds a NUL or half of a surrogate pair"
# Plain words for pydantic's type errors, and for each pattern in `schema`, found by how it starts.
_EXPECTED = {
    "model_type": "an object",
    "model_attributes_type": "an object",
    "dict_type": "an object",
    "list_type": "a list",
    "string_type": "a string",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
}
_PATTERNS = {
    r"\S": "must not be empty",
    "^[a-z": f"must be {ID_RULE}",
    "^[A-Za-z_][A-Za-z0-9_-": "must be letters, digits, _ and -, and start with a letter",
    "^[A-Za-z_]": "must be the name of an environment variable, not its value",
    "^http": "must be an http:// or https:// address",
}


class Problem(NamedTuple):
    """An error or a warning about one place in a definition."""

    place: str  # such as `steps[1].route[0].next`, or `line 3, column 7`
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class DefinitionError(CortexError):
    """A definition is not valid. `problems` lists the reasons."""

    def __init__(self, id: str, problems: Sequence[Problem]) -> None:
        self.id, self.problems = id, list(problems)
        super().__init__(f"the agent {id} is not valid:" + "".join(f"\n  {problem}" for problem in problems))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, self.problems)


def parse(data: bytes, id: str) -> Agent:
    """The agent that `data` defines. `id` is the name of its directory. Raises DefinitionError."""
    found = document(data, id)
    try:
        if isinstance(version := found.get("format"), int):
            check_format("the definition", version, FORMAT)
    except NewerFormatError as error:
        raise DefinitionError(id, [Problem("format", str(error))]) from None
    problems = [Problem(*problem) for problem in _json_problems(found, "")]
    if found.get("id", id) != id:
        problems.append(Problem("id", f"must be {id}, as its directory is named, or be left out"))
    try:
        agent = Agent.model_validate({**found, "id": id})
    except ValidationError as error:
        raise DefinitionError(id, [*problems, *map(_type_problem, error.errors())]) from None
    if all(problem.message != _UNSTORABLE for problem in problems):  # the checks below cannot handle such text
        problems += map(Problem._make, _meaning_problems(agent))
    if problems:
        raise DefinitionError(id, problems)
    return agent.model_copy(update={"name": agent.name.strip() or id, "steps": agent.steps or [prompt_step(agent)]})


def prompt_step(agent: Agent) -> LlmStep:
    """The one step of an agent that has a `prompt` and no `steps`."""
    return LlmStep(id="prompt", type="llm", prompt=agent.prompt)


def document(data: bytes, id: str) -> dict[str, Any]:
    """The definition as a JSON object, with its keys unchecked. Raises DefinitionError."""
    place = "agent.json"
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"is larger than {MAX_BYTES >> 20} MiB")
        found = json.loads(data, object_pairs_hook=_JsonObject)
        if not isinstance(found, dict):
            raise ValueError("must hold one JSON object")
        if _depth(found) <= 50:
            return found
        raise RecursionError
    except json.JSONDecodeError as error:
        place, cause = json_errors.explain(error)
        message = f"not JSON: {cause}"
    except UnicodeDecodeError as error:
        place, message = f"byte {error.start}", "not UTF-8 text"
    except RecursionError:
        message = "is nested too deeply"
    except ValueError as error:
        message = str(error)
    raise DefinitionError(id, [Problem(place, message)])


class _JsonObject(dict[str, Any]):
    """A JSON object that remembers its repeated keys, which `json` would silently drop."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.repeated = []
        for key, value in pairs:
            if key in self:
                self.repeated.append(key)
            self[key] = value


def _depth(value: object) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, items), default=0)


def _json_problems(value: object, place: str) -> Iterator[tuple[str, str]]:
    """Find what JSON allows but Cortex does not: repeated keys, NULs and lone surrogates."""
    if isinstance(value, _JsonObject):
        for key, item in value.items():
            inner = f"{place}.{templates.without_surrogates(key)}".lstrip(".")
            if key in value.repeated:
                yield inner, "this key is given twice"
            yield from _json_problems(key, inner)
            yield from _json_problems(item, inner)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _json_problems(item, f"{place}[{index}]")
    elif isinstance(value, str) and ("\0" in value or templates.without_surrogates(value) != value):
        yield place, _UNSTORABLE


def _type_problem(error: ErrorDetails) -> Problem:
    """Reword one of pydantic's errors for the definition's author."""
    path, kind, context = list(error["loc"]), error["type"], error.get("ctx", {})
    if len(path) > 2 and path[0] in ("steps", "triggers"):
        del path[2]  # pydantic puts the union's tag there
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path if part != "[key]")[1:]
    message = (
        error["msg"].replace("Input should", "must").replace("List should", "must").replace("String should", "must")
    )
    if kind == "extra_forbidden":
        known = {field.alias or name for part in _models(Part) for name, field in part.model_fields.items()}
        message = "unknown key" + _hint(str(path[-1]), sorted(known - {path[-1]}))
    elif kind == "missing":
        message = "is missing"
    elif kind == "union_tag_not_found":
        place, message = f"{place}.type", "is missing"
    elif kind == "union_tag_invalid":
        place, message = f"{place}.type", f"must be one of {context['expected_tags']}, not {context['tag'][:50]!r}"
    elif kind == "literal_error":
        message += f", not {repr(error['input'])[:50]}"
    elif kind == "string_pattern_mismatch":
        message = next(text for start, text in _PATTERNS.items() if context["pattern"].startswith(start))
    elif kind == "too_short":
        message = "must not be empty"
    elif kind in _EXPECTED:
        message = f"must be {_EXPECTED[kind]}"
    return Problem(place or "agent.json", message)


def _models(base: type[Part]) -> list[type[Part]]:
    """A model and all its subclasses."""
    return [base, *(part for child in base.__subclasses__() for part in _models(child))]


def _meaning_problems(agent: Agent) -> Problems:
    """Find the errors in a definition whose types are right."""
    if agent.computer:
        yield "computer", "Cortex cannot operate a screen, a mouse or a keyboard; set it to false"
    if not (agent.steps or agent.prompt.strip()):
        yield "steps", "an agent needs steps or a prompt"
    if agent.cwd and not agent.cwd.startswith(("/", "~")):
        yield "cwd", "must be an absolute path, or start with ~"
    yield from _trigger_problems(agent)
    yield from (misnamed := list(_name_problems(agent)))
    given = _Scope(agent, ())
    yield from given.template("instructions", agent.instructions)
    if not agent.steps:
        yield from given.template("prompt", agent.prompt)
    if agent.verify:
        yield from given.command("verify", agent.verify)
    ids = {step.id for step in agent.steps}
    # With a wrong name the routes cannot be followed, so any step may have run before any other.
    earlier = dict.fromkeys(ids, ids) if misnamed else predecessors(agent)
    for index, step in enumerate(agent.steps):
        yield from _step_problems(agent, step, f"steps[{index}]", earlier[step.id])
    at_the_end = _Scope(agent, [step.id for step in agent.steps])
    at_the_end.shapes["output"] = None
    for index, link in enumerate(agent.chain):
        yield from at_the_end.template(f"chain[{index}].input", link.input)


def _trigger_problems(agent: Agent) -> Problems:
    for index, trigger in enumerate(agent.triggers):
        try:
            if trigger.type == "cron":
                cron.expression(trigger.schedule)
        except cron.ScheduleError as error:
            yield f"triggers[{index}].schedule", str(error)
        for at, pattern in enumerate(trigger.paths if trigger.type == "file" else ()):
            try:
                patterns.matcher([pattern], "/")
            except patterns.PatternError as error:
                yield f"triggers[{index}].paths[{at}]", str(error)
        if trigger.type == "cron" or trigger.type == "file":
            scope = _Scope(agent, ())
            if trigger.type == "cron":
                del scope.shapes["input"]
            yield from scope.template(f"triggers[{index}].input", trigger.input or "")
        if trigger.type == "webhook" and trigger.has_secret and not re.fullmatch(SECRET_PATTERN, trigger.secret):
            yield f"triggers[{index}].secret", "is part of an address: use letters, digits, - and _, or leave it out"


def _name_problems(agent: Agent) -> Problems:
    """Find step ids that are repeated or reserved, and routes to steps that do not exist."""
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


def predecessors(agent: Agent) -> dict[str, set[str]]:
    """For each step's id, the ids of the steps that can have run before it."""
    onward = {step.id: [to.id for _, to in routing.exits(agent, step) if to] for step in agent.steps}
    earlier: dict[str, set[str]] = {id: set() for id in onward}
    for id, first in onward.items():
        pending = list(first)
        while pending:
            if id not in earlier[reached := pending.pop()]:
                earlier[reached].add(id)
                pending += onward[reached]
    # A step that nothing leads to never runs and may be a draft: let it use any variable.
    return {id: found if found or id == routing.first(agent).id else set(onward) for id, found in earlier.items()}


def _step_problems(agent: Agent, step: Step, place: str, earlier: set[str]) -> Problems:
    """Check one step's templates, commands and routes. `earlier` holds the steps that can precede it."""
    scope = _Scope(agent, earlier)
    texts = step.model_dump(
        include={"stdin", "inputs", "state", "questions", "prompt", "instructions", "input", "output"}
    )
    for where, text in templates.strings(texts, place):
        yield from scope.template(where, text)
    if isinstance(step, EndStep):
        return
    if isinstance(step, ShellStep):
        yield from scope.command(f"{place}.run", step.run)
    elif isinstance(step, LlmStep) and step.verify:
        yield from scope.command(f"{place}.verify", step.verify)
    elif isinstance(step, ProgramStep):
        if (step.code is None) == (step.program is None):
            yield place, "needs either `code`, or the name of a saved `program`"
        for key, written in (("code", step.code), ("program", step.program)):
            for path in templates.paths(written or ""):
                if templates.parts(path)[0] in scope.shapes:
                    advice = f'give it as "inputs": {{"name": "{{{{{path}}}}}"}}, and read inputs["name"]'
                    yield f"{place}.{key}", f"no value is written into a program; {advice}"
    elif isinstance(step, DecideStep):
        for name, question in step.questions.items():
            if problem := question_problem(question):
                yield f"{place}.questions.{name}.criteria", problem
    scope = _Scope(agent, {*earlier, step.id})
    for at, route in enumerate(step.route):
        try:
            if path := routing.parse(route.when).path:
                yield from scope.path(f"{place}.route[{at}].when", path)
            elif at + 1 < len(step.route):
                yield f"{place}.route[{at + 1}]", "is never reached, since `default` comes before it"
        except routing.RouteError as error:
            yield f"{place}.route[{at}].when", str(error)


def question_problem(question: Question) -> str:
    """What is wrong with a question's `criteria`, or an empty string."""
    criteria = question.criteria
    if question.type == "noul":
        is_valid = criteria is None or (isinstance(criteria, dict) and criteria.keys() <= {"true", "false"})
        return "" if is_valid else 'must be left out, or describe "true" and "false"'
    if question.type == "score":
        is_valid = isinstance(criteria, list) and len(criteria) > 1 and all(isinstance(one, str) for one in criteria)
        return "" if is_valid else "must list two levels or more, from the lowest to the highest"
    is_valid = isinstance(criteria, (dict, list)) and all(isinstance(one, str) and one for one in criteria)
    is_valid = is_valid and len(set(question.labels)) == len(question.labels) > 1
    return "" if is_valid else "must list two different choices or more, or map them to their descriptions"


class _Scope:
    """The variables that exist once the given steps have run. Its methods check text that refers to variables."""

    def __init__(self, agent: Agent, steps: Collection[str]) -> None:
        self.shapes: dict[str, Shape] = {**{name: {} for name in GIVEN}, "input": None}
        self._later = {step.variable for step in agent.steps if not isinstance(step, EndStep)}
        for step in agent.steps:
            if step.id in steps and not isinstance(step, EndStep):
                shape, other = _shape(step), self.shapes.get(step.variable, {})
                self.shapes[step.variable] = None if other is None else {**other, **shape}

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
    """The keys of a step's result."""
    if not isinstance(step, DecideStep):
        return dict.fromkeys(RESULTS[step.type])
    shape: dict[str, Shape] = {}
    for name, question in step.questions.items():
        shape[name] = answer = dict.fromkeys(ANSWERS[question.type])
        if question.type != "noul":
            answer["probabilities"] = dict.fromkeys(question.labels)
    return shape


def _hint(name: str, names: Collection[str]) -> str:
    """A "did you mean" to append to a message, or an empty string if no name is close."""
    close = difflib.get_close_matches(name, list(names), 1, 0.7)
    return f"; did you mean {close[0]}?" if close else ""
