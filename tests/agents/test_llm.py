"""The `llm` step, against a scripted model."""

import json
import os
from pathlib import Path

import pytest

from agents.services import code, noul, score, typesafe
from agents.stepping import isolated, load, walk  # noqa: F401
from cortex.agents.validation import parse
from scripted_model import Call, ScriptedModel
from support import cortex, tree_of


def ask(root, script, input="", *, then="Done.", run="run-1", **keys):
    with ScriptedModel(script, then=then) as model:
        agent = load(prompt="Do {{input}}.", cwd=root, model="local", baseUrl=f"{model.url}/v1", **keys)
        return walk(agent, input, run=run), model


def test_a_prompt_with_its_instructions(root):
    result, model = ask(
        root, [Call("code_mode", {"script": "1"}), code("write('a', 'b')")], "it", instructions="Be {{agent}}."
    )
    assert (result.output, result.tool_calls, (root / "a").read_text()) == ("Done.", 2, "b")
    system, user = model.requests[0].body["messages"]
    assert (system["content"][-7:], user["content"], list(model.requests[0].tools)) == (
        "Be job.",
        "Do it.",
        ["code_mode"],
    )


def test_an_openrouter_gateway_need_not_name_the_upstream_provider(root, monkeypatch):
    with ScriptedModel([], then="Done.") as model:
        monkeypatch.setenv("OPENROUTER_BASE_URL", f"{model.url}/v1")
        result = walk(load(prompt="Hi", cwd=root, model="openrouter/openai/b"))
    assert (result.error, result.output) == ("", "Done.")


WAYS = {
    "read": ["read('a')", "open('a').read()", "fs.read_many(['a'])"],
    "find": ["glob('*')"],
    "edit": ["edit('a', 'old', 'old!')"],
    "write": [
        "write('b', '')",
        "open('a', 'a').close()",
        "fs.mkdir('c')",
        "programs.save('p', '1')",
        "fabric.observe('R', {}, 1)",
        "import os; os.remove('b')",
    ],
    "bash": ["sh('true')", "import subprocess; subprocess.run(['true'])", "sh.start('true', name='j')"],
}


@pytest.mark.parametrize(
    ("tools", "allowed"),
    [
        ([], ""),
        (["ls"], "find"),
        (["read", "grep", "find", "ls"], "read find"),
        (["edit"], "read edit"),
        (["write"], "write"),
        (["read", "write"], "read find edit write"),
        (["bash"], "bash"),
    ],
)
def test_the_gate_limits_the_model_to_its_tools(root, monkeypatch, tools, allowed):
    monkeypatch.setenv("CORTEX_MODE", "off")
    (root / "a").write_text("old")
    ways = [(kind, way) for kind in WAYS for way in WAYS[kind]]
    _, model = ask(root, [code(way) for _, way in ways], tools=tools)
    refused = [way for (_, way), told in zip(ways, model.results, strict=True) if "agent-tools" in told]
    assert refused == [way for kind, way in ways if kind not in allowed]
    assert "edit" in allowed or "write" in allowed or (os.listdir(root), (root / "a").read_text()) == (["a"], "old")


def test_names_only_means_no_grep(root):
    (root / "a").write_text("needle in here")
    _, model = ask(root, [code("[m.text for m in grep('needle')]"), code("grep('needle', 'a')")], tools=["find"])
    assert not any("in here" in told for told in model.results)


@pytest.mark.parametrize(
    ("keys", "words", "requests"), [({"maxTurns": 3}, "3 turns", 3), ({"maxTokens": 20}, "20 tokens", 2)]
)
def test_limits(root, keys, words, requests):
    result, model = ask(root, [code(f"{n}") for n in range(9)], **keys)
    assert (result.ok, words in result.error, len(model.requests)) == (False, True, requests)


def test_the_monitors_stop_fails_the_step_with_the_blocker(root):
    result, model = ask(root, [], then=code("sh('echo no such database >&2; exit 1', check=True)"))
    assert result.error.startswith("the monitor stopped the run")
    assert "no such database" in result.error
    assert (result.value["status"], len(model.requests) < 30) == ("failed", True)


def test_no_model_or_no_key_is_a_clear_error(root):
    assert 'set "model"' in walk(load(prompt="Hi", cwd=root)).error
    assert "needs OPENROUTER_API_KEY" in walk(load(prompt="Hi", cwd=root, model="openrouter/a/b")).error
    assert "must start with" in walk(load(prompt="Hi", cwd=root, model="llama")).error


def test_a_failed_verify_fails_the_step(root):
    result, _ = ask(root, ["All done!"], verify="test -f made")
    assert (result.ok, result.error) == (False, "verify failed: exit code 1")


def test_a_proven_program_is_replayed_and_a_failed_replay_is_rolled_back(root):
    script = [code("state.tried = 1; write('out', read('source'))"), code("sh('echo x >> log')")]
    keys = {"verify": "grep -q good out"}
    (root / "source").write_text("good")
    asked = []
    for run in range(6):
        (root / "out").unlink(missing_ok=True)
        result, model = ask(root, script, "copy", then=f"Done, {run}.", run=str(run), **keys)
        asked.append((result.ok, result.value["replayed"], len(model.requests)))
    assert asked == [(True, False, 3)] * 5 + [(True, True, 0)]
    assert "copy.` -> Without asking the model, run `state" in cortex(root, "fabric", "list").stdout
    assert ask(root, script, "another input", run="other", **keys)[1].requests

    (root / "source").write_text("bad")
    before, seen = tree_of(root), []
    result, model = ask(root, [lambda _: seen.append(tree_of(root)) or code("list(state)")], "copy", **keys)
    assert (seen, result.ok, result.value["replayed"]) == ([before], True, False)
    assert "verify failed" in model.requests[0].body["messages"][-1]["content"]
    assert model.results[0].startswith("[]")


@pytest.mark.parametrize(
    ("npm", "flaky", "script", "ending"),
    [
        ("true", 0, [], "green"),
        ("echo all passed; false", 0, ["All green!"], "red"),
        ("false", 0.9, ["All green!"], "red"),
        ("test -f tried || ! touch tried", 0.9, [], "flaky"),
        ("test -f fix", 0, [code("sh('touch fix')")], "fixed"),
    ],
)
def test_the_example_is_green_only_if_the_tests_pass(root, tmp_path, monkeypatch, npm, flaky, script, ending):
    (tmp_path / "npm").write_text(f"#!/bin/sh\n{npm}\n")
    (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    example = json.loads((Path(__file__).parents[2] / "examples/agents/nightly-tests/agent.json").read_text())
    with ScriptedModel(script) as model, typesafe(monkeypatch, {"flaky": noul(flaky), "severity": score(1)}):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        result = walk(parse(json.dumps({**example, "cwd": str(root)}).encode(), "nightly"))
    assert (result.path[-1], result.ok, "all green" in result.output) == (ending, ending != "red", ending == "green")
