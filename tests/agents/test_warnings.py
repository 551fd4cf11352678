"""Warnings about definitions that load, the order in which errors are reported, and file patterns."""

import json
from pathlib import Path

import pytest

from agents.stepping import load, problems, shell
from cortex.agents import lint, patterns, repository
from cortex.agents.validation import parse

LLM = {"id": "fix", "type": "llm", "prompt": "Fix it."}
GREEN = {"id": "ok", "type": "end", "output": "all green"}
TESTS = shell("make test", allowFailure=True, route=[{"when": "one.ok", "next": "ok"}])


def program(code):
    return {"id": "p", "type": "program", "code": code}


def watching(*paths):
    return {"triggers": [{"type": "file", "paths": paths}]}


@pytest.mark.parametrize(
    ("given", "keys", "place", "words"),
    [
        ([shell("ls")], {"triggers": [{"type": "webhook"}]}, "triggers[0].secret", "cortex agent enable job"),
        ([shell("ls")], {"triggers": [{"type": "webhook", "secret": "<generated>"}]}, "triggers[0].secret", "is off"),
        ([shell("ls")], watching("*.md", "../*.txt"), "triggers[0].paths[1]", "outside"),
        ([shell("ls")], watching("/usr/*.txt"), "triggers[0].paths[0]", "outside"),
        ([], {"prompt": "Hi"}, "model", "needs a model"),
        ([LLM], {"model": "sonnet"}, "model", "must start with"),
        ([{**LLM, "model": "openai/"}], {"model": "openai/x"}, "steps[0].model", "must start with"),
        ([program("x = 1\nif x\n  x")], {}, "steps[0].code", "syntax error in line 2"),
        ([program("break")], {}, "steps[0].code", "outside loop"),
        ([shell("echo 'a")], {}, "steps[0].run", "quote is never closed"),
        ([shell("if true; then ls")], {}, "steps[0].run", "cannot be read"),
        ([{**LLM, "verify": 'test "a'}], {"model": "openai/x"}, "steps[0].verify", "quote is never closed"),
        ([{"id": "c", "type": "call", "agentId": "gone"}], {}, "steps[0].agentId", "no agent gone"),
        ([shell("ls")], {"chain": [{"agentId": "gone"}]}, "chain[0].agentId", "no agent gone"),
        ([shell("ls")], {"prompt": "Hi"}, "prompt", "is not used"),
        ([TESTS, shell("fix", "fix"), GREEN], {}, "steps[1]", "fix falls through into ok"),
    ],
)
def test_a_likely_mistake_is_a_warning_with_its_place(root, given, keys, place, words):
    (warning,) = lint.warnings(load(*given, cwd=root, **keys))
    assert warning.place == place and words in warning.message


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        ([], {"prompt": "Hi", "model": "openrouter/a/b"}),
        ([LLM], {"model": "llama", "baseUrl": "http://127.0.0.1:1/v1"}),
        ([program("```python\n  x = await sh('ls')\n  return x\n```")], {}),
        ([shell('cat <<E\nit\'s {{"{{"}}\nE'), shell("echo {{input}} # it's", "two")], {}),
        ([shell("ls")], {"chain": [{"agentId": "job"}, {"agentId": "other"}]}),
        ([shell("ls")], watching("./a/*", "/inbox/*.txt", "!../x", "~$*.doc")),
        ([shell("ls"), GREEN], {}),
        ([TESTS, shell("fix", "fix", next="ok"), GREEN], {}),
        ([TESTS, shell("fix", "fix", route=[{"when": "default", "next": "end"}]), GREEN], {}),
    ],
)
def test_a_correct_definition_has_no_warning(root, given, keys):
    repository.save("other", json.dumps({"steps": [GREEN]}).encode())
    assert lint.warnings(load(*given, cwd=root, **keys)) == []


def test_the_example_has_no_warning():
    example = Path(__file__).parents[2] / "examples/agents/nightly-tests/agent.json"
    assert lint.warnings(parse(example.read_bytes(), "nightly")) == []


BAD_CRON = [{"type": "cron", "schedule": "x", "input": "{{input}}"}]
BAD_REFERENCES = shell("echo {{one.stdout}} {{nope}}", "two", next="gone")


@pytest.mark.parametrize(
    ("first", "keys", "places"),
    [
        (shell("ls"), {"colour": 1}, {"colour"}),
        (shell("ls"), {"timeoutMinutes": "3", "id": "other"}, {"timeoutMinutes", "id"}),
        (shell("ls"), {"chain": [3, {"agentId": "a", "input": "{{x}}"}]}, {"chain[0]"}),
        (shell("ls", route=[{"when": "default", "next": "two", "why": ""}]), {}, {"steps[0].route[0].why"}),
        ({"id": "one", "type": "shell", "command": "ls"}, {}, {"steps[0].command", "steps[0].run"}),
        ({"id": "one", "type": "bash"}, {"colour": 1}, {"steps[0].type", "colour"}),
    ],
)
def test_all_wrong_keys_and_types_are_reported_first(first, keys, places):
    assert problems(first, BAD_REFERENCES, triggers=BAD_CRON, **keys).keys() == places


def test_all_other_mistakes_are_reported_once_the_types_hold():
    found = problems(shell("ls"), BAD_REFERENCES, triggers=BAD_CRON, id="other")
    assert found.keys() == {"id", "triggers[0].schedule", "triggers[0].input", "steps[1].run", "steps[1].next"}
    assert found["steps[1].run"].startswith("unknown variable nope")


@pytest.mark.parametrize(
    ("paths", "yes", "no"),
    [
        (["./later/*.txt"], "later/a.txt", "deep/later/a.txt"),
        (["./*.txt"], "a.txt", "deep/a.txt"),
        (["ROOT/later/*.txt"], "later/a.txt", "a.txt"),
        (["LINK/later/"], "later/deep/a", "later"),
        (["/later/*.txt"], "later/a.txt", "deep/later/a.txt"),
        (["*.{txt,md}"], "deep/a.md", "a.py"),
        (["{a,b/{c,d}}/*.{x,y}"], "b/d/e.y", "b/e.y"),
        ([".", "!./skip/*.{a,b}"], "skip/x.c", "skip/x.b"),
        (["{a}", r"\{b,c\}"], "{b,c}", "a"),
    ],
)
def test_file_patterns(root, tmp_path, paths, yes, no):
    (link := tmp_path / "link").symlink_to(root)
    matcher = patterns.matcher([one.replace("ROOT", str(root)).replace("LINK", str(link)) for one in paths], str(root))
    assert (matcher.match_file(yes), matcher.match_file(no)) == (True, False)


def test_braces_are_bounded():
    assert "too many patterns" in problems(shell("ls"), **watching("{a,b}" * 40))["triggers[0].paths[0]"]
