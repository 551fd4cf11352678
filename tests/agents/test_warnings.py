"""Warnings about definitions that load, the order in which errors are reported, and file patterns."""

import json
import re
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


def checked(*routes, id="t", **keys):
    return shell("make", id, allowFailure=True, route=[{"when": when, "next": to} for when, to in routes], **keys)


FAILS, PASSES = ("t.ok == false", "bad"), ("t.ok", "good")
BAD, GOOD = shell("alert", "bad"), shell("deploy", "good")
AGAIN = {"id": "again", "type": "call", "agentId": "job"}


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
        ([checked(FAILS), BAD, GREEN], {}, "steps[0].route[0].next", "goes on to bad whether this holds or not"),
        ([checked(FAILS, next="bad"), BAD], {}, "steps[0].route[0].next", "goes on to bad"),
        ([checked(FAILS, ("t.ok", "bad")), BAD], {}, "steps[0].route[0].next", "goes on to bad"),
        ([checked(("t.ok == false", "end"))], {}, "steps[0].route[0].next", "the run ends whether"),
        ([checked(("t.ok", "ok")), GREEN], {}, "steps[0].route[0].next", "goes on to ok"),
        ([checked(FAILS, next="ok"), BAD, GREEN], {}, "steps[1]", "bad falls through into ok, so that runs after a f"),
        ([checked(PASSES), BAD, GOOD], {}, "steps[1]", "bad falls through into good"),
        ([checked(("t.exitCode == 2", "bad"), ("default", "good")), BAD, GOOD], {}, "steps[1]", "into good"),
        ([checked(PASSES), BAD, shell("log", "log"), GOOD], {}, "steps[2]", "log falls through into good"),
        ([checked(), checked(PASSES, id="later"), BAD, GOOD], {}, "steps[2]", "after a failure of t"),
        ([checked(FAILS), GOOD, BAD], {}, "steps[1]", "good falls through into bad, so that runs after a success"),
        ([GREEN, BAD, GOOD], {}, "steps[1]", "bad never runs, nor do"),
        ([shell("ls", next="good"), BAD, GOOD], {}, "steps[1]", "bad never runs; lead"),
        ([GREEN, BAD, GOOD | {"next": "bad"}], {}, "steps[1]", "bad never runs"),
        *(
            ([shell("ls", "a"), checked((when, "end")), GOOD], {}, "steps[1].route[0].when", "right side is the text")
            for when in (
                "t.stdout == a.stdout",
                "t.exitCode != a.exitCode",
                "t.stdout contains input",
                "t.stdout matches input.ref",
            )
        ),
        ([shell("ls")], {"chain": [{"agentId": "job"}]}, "chain[0].agentId", "starts this agent again"),
        ([shell("ls"), AGAIN], {}, "steps[1].agentId", "every run calls this agent again"),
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
        ([shell("ls")], {"chain": [{"agentId": "other"}]}),
        ([shell("ls")], watching("./a/*", "/inbox/*.txt", "!../x", "~$*.doc")),
        ([shell("ls"), GREEN], {}),
        ([TESTS, shell("fix", "fix", next="ok"), GREEN], {}),
        ([TESTS, shell("fix", "fix", route=[{"when": "default", "next": "end"}]), GREEN], {}),
        ([checked(PASSES), BAD | {"next": "good"}, GOOD], {}),
        ([checked(PASSES), BAD | {"next": "t"}, GOOD], {}),
        ([checked(PASSES, FAILS), BAD | {"next": "end"}, GOOD], {}),
        ([checked(PASSES, ("default", "bad")), BAD | {"next": "end"}, GOOD], {}),
        ([checked(PASSES), checked(("retry.ok == false", "end"), id="retry"), GOOD], {}),
        ([checked(("t.stdout contains cached", "good")), shell("build", "build"), GOOD], {}),
        ([checked(("t.ok", "end")), AGAIN], {}),
        *(
            ([shell("ls", "a"), checked((f"t.stdout == {text}", "end")), GOOD], {})
            for text in ("'a.stdout'", "a", "a.log", "run", "other.stdout")
        ),
    ],
)
def test_a_correct_definition_has_no_warning(root, given, keys):
    repository.save("other", json.dumps({"steps": [GREEN]}).encode())
    assert lint.warnings(load(*given, cwd=root, **keys)) == []


def test_a_chain_that_leads_back_through_enabled_agents_is_a_warning():
    agent = load(GREEN, chain=[{"agentId": "second"}])
    for id, following in (("second", "third"), ("third", "job")):
        repository.save(id, json.dumps({"steps": [GREEN], "chain": [{"agentId": following}]}).encode())
    (warning,) = lint.warnings(agent)
    assert "starts this agent again through second" in warning.message
    repository.set_enabled("third", False)
    assert lint.warnings(agent) == []


def test_the_examples_and_the_agents_in_the_docs_have_no_warning():
    top = Path(__file__).parents[2]
    pages = [top / "README.md", *top.glob("docs/*.md"), *top.glob("prompts/cortex_prompts/*.md")]
    blocks = [block for page in pages for block in re.findall(r"```json\n(.*?)```", page.read_text(), re.DOTALL)]
    texts = [block for block in blocks if '"steps"' in block] + [
        one.read_text() for one in top.glob("examples/agents/*/agent.json")
    ]
    assert len(texts) >= 3 and [one for text in texts for one in lint.warnings(parse(text.encode(), "job"))] == []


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
