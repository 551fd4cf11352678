"""`tool_schema("openai-responses")`, and the arguments that a model sends under it."""

import runpy

import jsonschema
import pytest

from cortex import CortexError, tool_schema
from cortex.report.schema import Arguments, parse_arguments
from scripted_model import Call, ScriptedModel, Status, strict_mode
from support import CHECKOUT

NULLS = {"timeout": None, "atomic": None, "inputs": None}
PAIRS = [{"name": "to", "value": 'a "new"\n'}, {"name": "name", "value": ""}]


def strictly(**arguments):
    """A step that refuses a tool as OpenAI does, and sends only what the tool's schema allows."""

    def step(request):
        (tool,) = request.body["tools"]
        if problems := list(strict_mode.problems(tool["parameters"])):
            return Status(400, error={"message": str(problems)})
        assert (tool["type"], tool["strict"]) == ("function", True)
        jsonschema.validate(NULLS | arguments, tool["parameters"])
        return Call(tool["name"], NULLS | arguments)

    return step


def test_the_example_loop_passes_on_what_a_strict_model_sends(session, root, monkeypatch):
    steps = [
        strictly(code="write('a.txt', inputs['to']); sorted(inputs)", inputs=PAIRS),
        strictly(code="write('a.txt', 'lost'); 1 / 0", atomic=True, timeout=60),
        strictly(code="1", timeout=0),
        strictly(code="6 * 7"),
    ]
    solve = runpy.run_path(str(CHECKOUT / "examples/loops/with_openai_responses.py"))["solve"]
    with ScriptedModel(steps) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        assert solve(session, "scripted", "Change it.") == "Done."
    assert (root / "a.txt").read_text() == 'a "new"\n'
    for told, expected in zip(model.results, ["name", "ZeroDivisionError", "positive number", "42"], strict=True):
        assert expected in told


def test_the_other_tools_would_be_refused_in_strict_mode():
    assert len(list(strict_mode.problems(tool_schema("anthropic")["input_schema"]))) == 3


def test_the_servers_take_the_same_arguments():
    assert parse_arguments({"code": "1", **NULLS}) == Arguments("1")
    assert parse_arguments({"code": "1", "inputs": PAIRS}).inputs == {"to": 'a "new"\n', "name": ""}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([*PAIRS, {"name": "to", "value": "other"}], 'two different values for the name "to"'),
        ([{"name": "n", "value": 1}], "strings"),
        ([{"name": "n"}], "strings"),
        (["n"], "strings"),
    ],
)
def test_a_bad_list_of_inputs_is_named(session, inputs, words):
    for run in (lambda: session.run("1", inputs=inputs), lambda: parse_arguments({"code": "1", "inputs": inputs})):
        with pytest.raises(CortexError, match=words):
            run()
