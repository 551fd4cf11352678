"""What the editor offers and explains at each place in a definition."""

import json

import pytest

from agents.stepping import load, shell
from cortex.agents import completion, lint, routing
from cortex.agents.completion import Place
from cortex.agents.schema import Agent

SCHEMA = Agent.model_json_schema()
CHOICE = {"type": "choice", "instructions": "Why?", "criteria": ["bug", "bad luck"]}
DOCUMENT = {
    "triggers": [{"type": "cron"}],
    "steps": [
        shell("make", "build", route=[{"when": "", "next": ""}], **{"as": "made"}),
        {"id": "why", "type": "decide", "questions": {"cause": CHOICE, "half": {}}, "route": [{}]},
        {"id": "last", "type": "end"},
        {},
    ],
}


def at(*path, document=DOCUMENT):
    return Place(document, path, {"notify": "Notify"})


def labels(options):
    return [option.label for option in options]


def test_every_key_and_every_kind_of_object_is_described_and_in_the_reference():
    parts = [SCHEMA, *(part for part in SCHEMA["$defs"].values() if "properties" in part)]
    for part in parts:
        assert part.get("description"), part["title"]
        assert [key for key, one in part["properties"].items() if not one.get("description")] == [], part["title"]
    listed = sorted(labels(keys) for _, keys in completion.reference())
    assert listed == sorted(list(part["properties"]) for part in parts)


@pytest.mark.parametrize("kind", ["steps", "triggers"])
def test_every_type_has_a_template_that_is_valid_however_often_it_is_added(kind):
    types = SCHEMA["properties"][kind]["items"]["discriminator"]["mapping"]
    assert sorted(labels(at(kind, 0).values())) == sorted(types)
    for name in types:
        document = {"steps": [shell("ls", **{"as": "command"})], "triggers": []}
        for _ in range(3):
            (option,) = (one for one in at(kind, 9, document=document).values() if one.label == name)
            document[kind].append(option.value)
        assert getattr(load(*document["steps"], triggers=document["triggers"]), kind)[-1].type == name


def test_the_templates_of_routes_chains_and_questions_are_valid():
    for option in at("steps", 0).values()[:-1]:
        step = option.value | {"route": []}
        for _ in range(2):
            step["route"].append(at("steps", 0, "route", 9, document={"steps": [step]}).values()[0].value)
        assert [one for one in lint.warnings(load(step)) if one.place.endswith(("route", "when"))] == []
    questions = {option.label: option.value for option in at("steps", 1, "questions", "new").values()}
    assert list(questions) == SCHEMA["$defs"]["Question"]["properties"]["type"]["enum"]
    chain = [at("chain", 0).values()[0].value]
    assert load({"id": "a", "type": "decide", "state": "", "questions": questions}, chain=chain).chain


@pytest.mark.parametrize("kind", ["shell", "program", "llm", "call"])
@pytest.mark.parametrize(
    "rest",
    [
        [],
        [shell("ls", "passed")],
        [shell("ls", next="end")],
        [shell("ls", route=[{"when": "default", "next": "end"}])],
        [{"id": "t_failed", "type": "end"}],
    ],
)
def test_a_first_route_is_a_whole_branch_for_failure(kind, rest):
    step = next(one.value for one in at("steps", 0).values() if one.label == kind) | {"id": "t", "as": "result"}
    branch = at("steps", 0, "route", 0, document={"steps": [step, *rest]}).failure_branch()
    steps = [step | {"allowFailure": True, "route": [branch["route"]]}, *rest, *branch["steps"]]
    agent = load(*steps)
    assert [one for one in lint.warnings(agent) if not one.place.endswith("agentId")] == []
    passed, failed = (routing.after(agent, agent.steps[0], {"result": {"ok": ok}}) for ok in (True, False))
    assert passed is agent.steps[1] and failed is agent.steps[-1] and failed.status == "failed"
    assert at("steps", 0, "route", 1, document={"steps": steps}).failure_branch() is None


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (["reflex"], ["cautious", "balanced", "bold"]),
        (["enabled"], ["true", "false"]),
        (["tools", 0], ["read", "grep", "find", "ls", "write", "edit", "bash", "mcp"]),
        (["steps", 2, "status"], ["succeeded", "failed"]),
        (["steps", 3, "type"], ["shell", "program", "decide", "llm", "call", "end"]),
        (["steps", 1, "questions", "half", "type"], ["noul", "choice", "score"]),
        (["steps", 0, "next"], ["end", "build", "why", "last"]),
        (["steps", 0, "route", 0, "next"], ["end", "build", "why", "last"]),
        (["chain", 0, "agentId"], ["notify"]),
        (["steps", 0, "run"], []),
    ],
)
def test_values(path, expected):
    assert labels(at(*path).values()) == expected


def test_keys_are_those_of_the_type_that_are_not_there_yet():
    assert labels(at("triggers", 0).keys()) == ["schedule", "input"]
    assert labels(at("steps", 2).keys()) == ["description", "as", "output", "status"]
    assert labels(at("steps", 3).keys())[:2] == ["id", "type"]
    assert labels(at("steps", 1, "route", 0).keys()) == ["when", "next"]


def test_variables_and_conditions_are_those_that_exist_at_the_place():
    assert labels(at("steps", 0, "run").variables()) == ["input", "now", "agent", "run"]
    assert "input" not in labels(at("triggers", 0, "input").variables()) and at("name").variables() == []
    offered = labels(at("steps", 2, "output").variables())
    assert {"made.stdout", "why.cause.choice"} <= set(offered)
    conditions = labels(at("steps", 1, "route", 0, "when").values())
    assert conditions[:2] == ["why.cause.choice == bug", 'why.cause.choice == "bad luck"']
    decide = {"id": "why", "type": "decide", "state": "", "questions": {"cause": CHOICE}}
    for when in conditions:
        end = {"id": "last", "type": "end", "output": "".join(f"{{{{{path}}}}}" for path in offered)}
        assert load(shell("make", "made"), decide | {"route": [{"when": when, "next": "last"}]}, end)


def test_help_is_the_schemas_description():
    assert at("steps", 0, "run").help().info == SCHEMA["$defs"]["ShellStep"]["properties"]["run"]["description"]
    assert at("steps", 0).help().info == "Runs a command." and at("maxTurns").help().detail.endswith("default 30")


@pytest.mark.parametrize("junk", [None, 3, "x", [], [[]], {}, {"id": 1, "type": []}, {"id": "a", "type": "decide"}])
def test_a_half_written_definition_breaks_nothing(junk):
    step = {"id": "a", "type": "decide", "as": junk, "route": junk, "next": junk, "questions": {"q": junk}}
    paths = [[], ["x", 0], ["steps", 5, "route", 0], ["steps", 0, "route", 0, "when"], ["steps", 0, "state", "a"]]
    for document in (junk, {"steps": junk}, {"steps": [junk]}, {"steps": [step]}):
        for path in (*paths, ["chain", 0, "input"], ["triggers", 0, "type"], ["steps", "a"]):
            place = at(*path, document=document)
            assert place.help().info and json.dumps([place.keys(), place.values(), place.variables()])
