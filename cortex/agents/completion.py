"""What may be written at a place in a definition, and what it means. The editor asks this as the user types.

Keys, types and descriptions come from `schema`. The definition is half written, so it is taken as plain JSON data in
which anything may be missing or of the wrong type.
"""

import functools
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from cortex.agents import cron, routing
from cortex.agents.schema import ANSWERS, END, GIVEN, NAME_PATTERN, RESULTS, Agent, DecideStep, EndStep, Question, Step
from cortex.agents.steps import models
from cortex.agents.validation import predecessors

Json = dict[str, Any]
Path = Sequence[str | int]  # the keys and indexes that lead to a place

# A new step, trigger or question of each type. The editor selects the last text in it, for the user to replace.
TEMPLATES: dict[str, dict[str, Json]] = {
    "steps": {
        "shell": {"id": "command", "type": "shell", "run": "echo hello"},
        "program": {"id": "compute", "type": "program", "inputs": {"text": "{{input}}"}, "code": "len(inputs['text'])"},
        "decide": {
            "id": "verdict",
            "type": "decide",
            "state": "{{input}}",
            "questions": {"urgent": {"type": "noul", "instructions": "Is this urgent?"}},
        },
        "llm": {"id": "task", "type": "llm", "model": "anthropic/claude-sonnet-4-6", "prompt": "Summarize {{input}}"},
        "call": {"id": "helper", "type": "call", "input": "{{input}}", "agentId": "other-agent"},
        "end": {"id": "finish", "type": "end", "status": "succeeded", "output": "Done"},
    },
    "triggers": {
        "manual": {"type": "manual"},
        "cron": {"type": "cron", "schedule": "0 9 * * 1-5"},
        "webhook": {"type": "webhook"},
        "file": {"type": "file", "paths": ["docs/**/*.md"]},
    },
    "questions": {
        "noul": {"type": "noul", "instructions": "Is this urgent?"},
        "choice": {"type": "choice", "criteria": ["code", "network"], "instructions": "What is the cause?"},
        "score": {"type": "score", "criteria": ["low", "medium", "high"], "instructions": "How severe is it?"},
    },
    "chain": {"chain": {"input": "{{output}}", "agentId": "other-agent"}},
}
_FAILURE_OUTPUT = {"shell": ["stdout", "stderr"], "program": ["error"], "llm": ["output"], "call": ["error"]}
_EMPTY = {"string": "", "array": [], "object": {}, "integer": 1, "number": 1, "boolean": True}
_TYPE_NAMES = {"string": "text", "array": "list", "integer": "whole number", "boolean": "true or false"}
_TEMPLATED = {"run", "verify", "stdin", "inputs", "state", "questions", "prompt", "instructions", "input", "output"}


class Option(NamedTuple):
    """Something to offer or to explain. In `info`, backticks mark code."""

    label: str
    value: Any = None  # the JSON to write; for a key, a first value
    detail: str = ""
    info: str = ""


class Place:
    """One place in a definition. `agents` has the name of every other saved agent, by its id."""

    def __init__(self, document: object, path: Path, agents: Mapping[str, str]) -> None:
        self._document, self._path, self._agents = _object(document), list(path), agents
        self._steps = [_object(step) for step in _list(self._document.get("steps"))]
        self._value: Any = document
        self._node = _schema()  # the JSON schema of the value here
        self._help = _explained("agent.json", self._node)
        for part in path:
            self._enter(part)

    def help(self) -> Option:
        """What the nearest key or object is for."""
        if self._path[-1:] == ["type"] and (chosen := [one for one in self.values() if one.value == self._value]):
            return self._help._replace(info=f"{chosen[0].info} {self._help.info}".strip())
        return self._help

    def keys(self) -> list[Option]:
        """The keys that the object here may still be given, the required ones first."""
        node, present = _variant(self._node, self._value), _object(self._value)
        found = [_key(name, node) for name in node.get("properties", ()) if name not in present]
        return sorted(found, key=lambda option: not option.detail.endswith("required"))

    def values(self) -> list[Option]:
        """The values that fit here. For a step, a trigger, a route and the like, they are templates."""
        match self._path:
            case ["steps" | "triggers" as kind, int(), "type"]:
                return [Option(name, name, info=about) for name, about in types(kind).items()]
            case ["steps" | "triggers" | "chain" as kind, int()] | ["steps", int(), "questions" as kind, str()]:
                about = types(kind)
                return [
                    Option(name, self._fitted(one), "template", about[name]) for name, one in TEMPLATES[kind].items()
                ]
            case ["steps", int(), "route", int()]:
                return [Option("route", self._route(), "template", self._help.info)]
            case ["steps", int(), "route", int(), "when"]:
                return [option._replace(value=option.label) for option in self._conditions()]
            case ["steps", int(), "next"] | ["steps", int(), "route", int(), "next"]:
                ids = {END: "finishes the run"} | {_text(step, "id"): _text(step, "type") for step in self._steps}
                return [Option(id, id, detail) for id, detail in ids.items() if id]
            case ["steps" | "chain", int(), "agentId"]:
                return [Option(id, id, name) for id, name in self._agents.items()]
            case ["triggers", int(), "schedule"]:
                return [Option(alias, alias, fields) for alias, fields in cron.ALIASES.items()]
            case ["model"] | ["steps", int(), "model"]:
                return [Option(f"{name}/", f"{name}/", "add the model's name") for name in models.URLS]
        if self._node.get("type") == "boolean":
            return [Option("true", True), Option("false", False)]
        return [Option(value, value) for value in self._node.get("enum", ())]

    def variables(self) -> list[Option]:
        """The paths that a `{{placeholder}}` here may name. Empty where placeholders are not filled."""
        given = [Option(name, info=info) for name, info in GIVEN.items()]
        match self._path:
            case ["instructions" | "prompt" | "verify"]:
                return given
            case ["triggers", int(at), "input"]:
                is_cron = _text(_item(self._document.get("triggers"), at), "type") == "cron"
                return [option for option in given if not (is_cron and option.label == "input")]
            case ["chain", int(), "input"]:
                return [Option("output", info="This run's output."), *_results(self._outline.steps), *given]
            case ["steps", int(), key, *_] if key in _TEMPLATED:
                return [*_results(self._earlier()), *given]
        return []

    def failure_branch(self) -> Json | None:
        """At the first route of a step that can fail: a `route` for its failure, and the `steps` to append for it.

        The step also needs `allowFailure`. After a success the run goes on as before.
        """
        match self._path:
            case ["steps", int(at), "route", int()] if not _item(_item(self._steps, at), "route"):
                step = self._step
            case _:
                return None
        if not step or step.type not in _FAILURE_OUTPUT:
            return None
        output = f"{step.id} failed:\n" + "".join(
            f"{{{{{step.variable}.{key}}}}}" for key in _FAILURE_OUTPUT[step.type]
        )
        failed = self._fitted({"id": f"{step.id[:50]}_failed", "type": "end", "status": "failed", "output": output})
        last = self._outline.steps[-1]
        falls_through = not isinstance(last, EndStep) and not (last.next or routing.exits(self._outline, last)[-1][0])
        added = [self._fitted({"id": "passed", "type": "end"}), failed] if falls_through else [failed]
        return {"route": {"when": f"{step.variable}.ok == false", "next": failed["id"]}, "steps": added}

    def _enter(self, part: str | int) -> None:
        parent = _variant(self._node, self._value)
        self._value = _item(self._value, part)
        if isinstance(part, str) and part in parent.get("properties", ()):
            self._node, self._help = _resolved(parent["properties"][part]), _key(part, parent)
            return
        self._node = _resolved(_object(parent.get("items" if isinstance(part, int) else "additionalProperties")))
        if "patternProperties" in parent:
            self._node = _resolved(next(iter(parent["patternProperties"].values())))
        if "description" in (node := _variant(self._node, self._value)):
            self._help = _explained(_text(self._value, "type") or self._help.label, node)

    def _fitted(self, template: Json) -> Json:
        """A template with an id that is free, and without a model if the agent has one."""
        found = {key: value for key, value in template.items() if not (key == "model" and self._document.get(key))}
        if "id" in found:
            found["id"] = _unused(found["id"], {_text(step, key) for step in self._steps for key in ("id", "as")})
        return found

    def _route(self) -> Json:
        """A route that this step can take, and that differs from those it has."""
        taken = {_text(route, "when") for route in _list(_object(_item(self._steps, self._path[1])).get("route"))}
        if isinstance(step := self._step, DecideStep):
            offered = (option.label for option in _answer_conditions(step))
            return {"next": END, "when": next((when for when in offered if when not in taken), "input == text")}
        path = f"{step.variable}.{'stdout' if step.type == 'shell' else 'output'}" if step else "input"
        return {"next": END, "when": _unused(f"{path} == text", taken)}

    def _conditions(self) -> Iterator[Option]:
        steps = [*filter(None, [self._step]), *reversed(self._earlier())]
        for step in {step.id: step for step in steps}.values():
            if isinstance(step, DecideStep):
                yield from _answer_conditions(step)
            elif not isinstance(step, EndStep):
                yield Option(f"{step.variable}.ok", detail="it succeeded", info=RESULTS[step.type]["ok"])
                yield Option(f"{step.variable}.ok == false", detail="it failed", info="The step needs `allowFailure`.")
                yield Option(f"{step.variable}.{'stdout' if step.type == 'shell' else 'output'} contains text")
            yield from (option for option in _results([step]) if not option.label.endswith(".ok"))
        yield Option("default", detail="always", info="Holds whenever no route above it does. Put it last.")
        yield from (Option(name, info=info) for name, info in GIVEN.items())

    def _earlier(self) -> list[Step]:
        """The steps that can have run before the one that this place is in."""
        ids = predecessors(self._outline)[self._step.id] if self._step else None
        return [step for step in self._outline.steps if ids is None or step.id in ids]

    @property
    def _step(self) -> Step | None:
        id = _text(_item(self._steps, self._path[1]), "id")
        return next((step for step in self._outline.steps if step.id == id), None)

    @functools.cached_property
    def _outline(self) -> Agent:
        """An agent with the names, questions and connections of the steps that have an id and a type."""
        steps: dict[str, Json] = {}
        for step in self._steps[:1000]:
            if _is_name(id := _text(step, "id")) and (template := TEMPLATES["steps"].get(_text(step, "type"))):
                steps.setdefault(id, template | {"id": id} | _outlined(step))
        return Agent.model_validate({"id": "outline", "steps": list(steps.values())})


def types(kind: str) -> dict[str, str]:
    """What each template of a kind does, by its name. `kind` is a key of `TEMPLATES`."""
    if kind == "questions":
        return {name: answer[name] for name, answer in ANSWERS.items()}
    node = _resolved(_schema()["properties"][kind]["items"])
    return {name: _explained(name, _variant(node, one)).info for name, one in TEMPLATES[kind].items()}


def reference() -> Iterator[tuple[Option, list[Option]]]:
    """Every kind of object in a definition, each with its keys."""
    definitions = _schema()["$defs"]
    parts = [("The agent", _schema())]
    for kind in ("steps", "triggers"):
        node = _schema()["properties"][kind]["items"]
        parts += [(f"{name} {kind[:-1]}", _variant(node, {"type": name})) for name in TEMPLATES[kind]]
    parts += [("route", definitions["Route"]), ("question", definitions["Question"]), ("chain", definitions["Link"])]
    for label, node in parts:
        yield _explained(label, node), [_key(name, node) for name in node["properties"]]


@functools.cache
def _schema() -> Json:
    return Agent.model_json_schema() | {"required": []}  # a file may leave out its `id`


def _resolved(node: Json) -> Json:
    """A schema without its reference, and without the alternative of null."""
    if "anyOf" in node:
        node = {key: value for key, value in node.items() if key != "anyOf"} | node["anyOf"][0]
    return _schema()["$defs"][node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node


def _variant(node: Json, value: object) -> Json:
    """For a step or a trigger, the schema of its type. Until it has a type, only the keys that all types share."""
    if not (mapping := node.get("discriminator", {}).get("mapping")):
        return node
    if target := mapping.get(_text(value, "type")):
        return _resolved({"$ref": target})
    first, *others = (_resolved({"$ref": target}) for target in mapping.values())
    shared = {key: one for key, one in first["properties"].items() if all(key in it["properties"] for it in others)}
    return {"properties": shared, "required": first["required"]}


def _explained(label: str, node: Json) -> Option:
    return Option(label, info=node["description"].partition("\n")[0])


def _key(name: str, parent: Json) -> Option:
    node = _resolved(parent["properties"][name])
    kind, default = node.get("type", ""), node.get("default")
    detail = " | ".join(node["enum"]) if "enum" in node else _TYPE_NAMES.get(kind, kind or "any JSON")
    if name in parent.get("required", ()):
        detail += ", required"
    elif default not in (None, "", [], {}):
        detail += f", default {json.dumps(default)}"
    first = default if kind in ("integer", "number") and default else _EMPTY.get(kind, "")
    return Option(name, False if name == "computer" else first, detail, node["description"])


def _outlined(step: Json) -> Json:
    """Those keys of a half-written step that decide which variables exist, with whatever is wrong left out."""
    if step["type"] == "end":
        return {}
    routes = [
        {"when": "default" if _text(route, "when").strip() == "default" else "input", "next": _text(route, "next")}
        for route in _list(step.get("route"))
    ]
    found = {"route": routes, "next": _text(step, "next") or None}
    if _is_name(_text(step, "as")):
        found["as"] = step["as"]
    questions = {name: one for name, one in _object(step.get("questions")).items() if _is_question(name, one)}
    return found | {"questions": questions} if questions and step["type"] == "decide" else found


def _is_name(text: str) -> bool:
    return len(text) <= 64 and bool(re.fullmatch(NAME_PATTERN, text))


def _is_question(name: str, question: object) -> bool:
    try:
        Question.model_validate(question)
    except ValidationError:
        return False
    return _is_name(name)


def _results(steps: Sequence[Step]) -> Iterator[Option]:
    """The paths into the steps' results, the last step's first."""
    for step in reversed(steps):
        if isinstance(step, DecideStep):
            for name, question in step.questions.items():
                for key, info in ANSWERS[question.type].items():
                    yield Option(f"{step.variable}.{name}.{key}", info=info)
        elif not isinstance(step, EndStep):
            yield from (Option(f"{step.variable}.{key}", info=info) for key, info in RESULTS[step.type].items())


def _answer_conditions(step: DecideStep) -> Iterator[Option]:
    for name, question in step.questions.items():
        path, info = f"{step.variable}.{name}.{question.type}", question.instructions
        if question.type == "choice":
            for label in question.labels:
                literal = label if label.isidentifier() else json.dumps(label, ensure_ascii=False)
                yield Option(f"{path} == {literal}", info=info)
        else:
            middle = 0.5 if question.type == "noul" else (len(question.labels) - 1) / 2
            yield from (Option(f"{path} {op} {middle:g}", info=info) for op in (">=", "<"))


def _unused(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in taken)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _item(value: object, part: str | int) -> Any:
    if isinstance(part, str):
        return _object(value).get(part)
    return _list(value)[part] if 0 <= part < len(_list(value)) else None


def _text(value: object, key: str) -> str:
    return found if isinstance(found := _object(value).get(key), str) else ""
