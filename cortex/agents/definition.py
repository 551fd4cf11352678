"""Read an `agent.json`, and report all that is wrong with it."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cortex.agents import salvage, validation
from cortex.agents.schema import FORMAT, ID_RULE, Agent, LlmStep, Part
from cortex.types import CortexError

__all__ = ["Agent", "DefinitionError", "Problem", "parse"]

MAX_BYTES = 1 << 20
_UNSTORABLE = "holds a NUL or half of a surrogate pair"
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
    place: str  # such as `steps[1].route[0].next`, or `line 3, column 7`
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class DefinitionError(CortexError):
    def __init__(self, id: str, problems: Sequence[Problem]) -> None:
        self.id, self.problems = id, list(problems)
        super().__init__(f"the agent {id} is not valid:" + "".join(f"\n  {problem}" for problem in problems))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, self.problems)


def parse(data: bytes, id: str) -> Agent:
    found = document(data, id)
    if isinstance(version := found.get("format"), int) and version > FORMAT:
        raise DefinitionError(id, [Problem("format", f"format {version} needs a newer Cortex; upgrade to use it")])
    problems = [Problem(*problem) for problem in _flaws(found, "")]
    if found.get("id", id) != id:
        problems.append(Problem("id", f"must be {id}, as its folder is named, or be left out"))
    agent: Agent | None
    try:
        agent = Agent.model_validate(found := {**found, "id": id})
    except ValidationError as error:
        problems += map(_problem, error.errors())
        agent = salvage.sound_part(found, error.errors())
    if agent and all(problem.message != _UNSTORABLE for problem in problems):
        named = {problem.place for problem in problems}
        problems += (Problem(place, why) for place, why in validation.problems(agent) if place not in named)
    if problems or not agent:
        raise DefinitionError(id, problems)
    return agent.model_copy(update={"name": agent.name.strip() or id, "steps": agent.steps or [prompt_step(agent)]})


def prompt_step(agent: Agent) -> LlmStep:
    return LlmStep(id="prompt", type="llm", prompt=agent.prompt)


def document(data: bytes, id: str) -> dict[str, Any]:
    """The file as JSON, whatever its keys."""
    place = "agent.json"
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"is larger than {MAX_BYTES >> 20} MiB")
        found = json.loads(data, object_pairs_hook=_Object)
        if not isinstance(found, dict):
            raise ValueError("must hold one JSON object")
        if _depth(found) <= 50:
            return found
        raise RecursionError
    except json.JSONDecodeError as error:
        place, message = f"line {error.lineno}, column {error.colno}", f"not JSON: {error.msg}"
    except UnicodeDecodeError as error:
        place, message = f"byte {error.start}", "not UTF-8 text"
    except RecursionError:
        message = "is nested too deeply"
    except ValueError as error:
        message = str(error)
    raise DefinitionError(id, [Problem(place, message)])


class _Object(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.repeated = []
        for key, value in pairs:
            if key in self:
                self.repeated.append(key)
            self[key] = value


def _depth(value: object) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, items), default=0)


def _flaws(value: object, place: str) -> Iterator[tuple[str, str]]:
    """What JSON allows, and no store, command or reader would get right."""
    if isinstance(value, _Object):
        for key, item in value.items():
            inner = f"{place}.{key.encode('utf-8', 'replace').decode()}".lstrip(".")
            if key in value.repeated:
                yield inner, "this key is given twice"
            yield from _flaws(key, inner)
            yield from _flaws(item, inner)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flaws(item, f"{place}[{index}]")
    elif isinstance(value, str) and ("\0" in value or value.encode("utf-8", "replace").decode() != value):
        yield place, _UNSTORABLE


def _problem(error: ErrorDetails) -> Problem:
    path, kind, context = salvage.path_of(error), error["type"], error.get("ctx", {})
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path if part != "[key]")[1:]
    message = (
        error["msg"].replace("Input should", "must").replace("List should", "must").replace("String should", "must")
    )
    if kind == "extra_forbidden":
        known = {field.alias or name for part in _parts(Part) for name, field in part.model_fields.items()}
        close = difflib.get_close_matches(str(path[-1]), sorted(known - {path[-1]}), 1, 0.7)
        message = "unknown key" + (f"; did you mean {close[0]}?" if close else "")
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


def _parts(base: type[Part]) -> list[type[Part]]:
    return [base, *(part for child in base.__subclasses__() for part in _parts(child))]
