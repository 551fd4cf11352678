"""Parsing and saving definitions, and their templates, routes and diagrams."""

import json
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agents.stepping import load, problems, shell
from cortex.agents import diagram, repository, routing, templates
from cortex.agents.routing import after
from cortex.agents.validation import DefinitionError, parse
from cortex_prompts import render

DECIDE = {
    "id": "v",
    "type": "decide",
    "state": "{{input}}",
    "questions": {"bad": {"type": "noul", "instructions": "Bad?"}},
}


def test_an_agent_with_only_a_prompt_is_one_llm_step():
    keys = {"prompt": "Report to {{now}}.md: {{input}}", "computer": False, "tools": ["read", "ls"], "cwd": "/not/here"}
    agent = load(**keys, chain=[{"agentId": "not-yet", "input": "{{output}}"}])
    assert (agent.name, [(step.type, step.prompt) for step in agent.steps]) == ("job", [("llm", keys["prompt"])])


def test_the_guides_sample_loads():
    sample = re.search(r"```json\n(.*?)```", render("agents-guide.guide"), re.DOTALL)[1]
    assert len(parse(sample.encode(), "lint").steps) == 5


def test_the_manuals_sample_loads():
    manual = (Path(__file__).parents[2] / "docs/AGENTS.md").read_text()
    assert parse(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1].encode(), "disk").name == "Disk check"


def routed(when):
    return {**DECIDE, "route": [{"when": when, "next": "end"}]}


@pytest.mark.parametrize(
    ("given", "keys", "place", "words"),
    [
        ([], {}, "steps", "steps or a prompt"),
        ([shell("ls")], {"computer": True}, "computer", "cannot operate a screen"),
        ([shell("ls")], {"timeoutMinute": 3}, "timeoutMinute", "did you mean timeoutMinutes"),
        ([shell("ls")], {"timeoutMinutes": "3"}, "timeoutMinutes", "must be a number"),
        ([shell("ls")], {"tools": ["read", "web"]}, "tools[1]", "not 'web'"),
        ([shell("ls")], {"secrets": ["A=b"]}, "secrets[0]", "name of an environment variable"),
        ([shell("ls")], {"cwd": "here"}, "cwd", "absolute"),
        ([shell("ls")], {"id": "other"}, "id", "must be job"),
        (
            [shell("ls")],
            {"triggers": [{"type": "cron", "schedule": "61 * * * *"}]},
            "triggers[0].schedule",
            "not valid",
        ),
        ([shell("ls")], {"triggers": [{"type": "cron"}]}, "triggers[0].schedule", "is missing"),
        ([shell("ls")], {"chain": [{"agentId": "../x"}]}, "chain[0].agentId", "slug"),
        ([shell("ls")], {"chain": [{"agentId": "x", "input": "{{outpt}}"}]}, "chain[0].input", "did you mean output"),
        ([shell("ls", allow_failure=True)], {}, "steps[0].allow_failure", "did you mean allowFailure"),
        ([{"id": "a", "type": "bash"}], {}, "steps[0].type", "not 'bash'"),
        ([shell("ls\0")], {}, "steps[0].run", "NUL"),
        ([shell("ls"), shell("ls")], {}, "steps[1].id", "named one too"),
        ([shell("ls", next="ones")], {}, "steps[0].next", "unknown step 'ones'; did you mean one"),
        ([shell("echo {{two.stdout}}"), shell("ls", "two")], {}, "steps[0].run", "cannot have run by then"),
        ([shell("ls"), shell("echo {{one.stdot}}", "two")], {}, "steps[1].run", "did you mean stdout"),
        ([shell("ls", **{"as": "x"}), shell("echo {{one.ok}}", "two")], {}, "steps[1].run", "unknown variable one"),
        ([shell("echo {{input | upper}}")], {}, "steps[0].run", "is not a {{path"),
        ([{**DECIDE, "state": {"a": ["{{nope}}"]}}], {}, "steps[0].state.a[0]", "unknown variable nope"),
        ([routed("v.good.noul > 1")], {}, "steps[0].route[0].when", "unknown variable v.good"),
        ([routed("v.bad.score > 1")], {}, "steps[0].route[0].when", "unknown variable v.bad.score"),
        ([routed("v.bad.noul > high")], {}, "steps[0].route[0].when", "needs a number"),
        ([routed("input == 1 && now == 2")], {}, "steps[0].route[0].when", "not one literal"),
        ([routed("__import__('os')")], {}, "steps[0].route[0].when", "must be `default`"),
        ([routed("input matches (")], {}, "steps[0].route[0].when", "not a regular expression"),
        ([routed("input matches (a{9999}){9999}")], {}, "steps[0].route[0].when", "too large"),
        ([{"id": "p", "type": "program", "code": "'{{input}}'"}], {}, "steps[0].code", 'read inputs["name"]'),
        ([{"id": "p", "type": "program"}], {}, "steps[0]", "either `code`"),
        (
            [{**DECIDE, "questions": {"q": {"type": "score", "instructions": "?"}}}],
            {},
            "steps[0].questions.q.criteria",
            "two",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_place(given, keys, place, words):
    assert words in problems(*given, **keys)[place]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{\n"prompt": "a",\n}', "line "),
        (b"[]", "one JSON object"),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
        (b'{"prompt": "a", "prompt": "b"}', "prompt: this key is given twice"),
        (b'{"prompt": "a", "timeoutMinutes": NaN}', "timeoutMinutes"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_definition(data, words):
    with pytest.raises(DefinitionError, match=words):
        parse(data, "job")


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ('{\n"steps": [\n{}|,\n\n]}', "remove this comma"),
        ('{\r\n"a": "],"|,\r\n}', "remove this comma"),
        ('{"a": 1}|,\n', "remove this comma"),
        ('{"a": 1,\n|, "b": 2}', "remove this comma"),
        ('{"a": "日報"|\n"b": 2}', "a comma is missing"),
        ('{"a": "x"| "b": 2}', "a comma is missing"),
        ('{"a": [{}|\n\n{}]}', "a comma is missing"),
        ('{"a": [\n{"b": 1|\n]}', "a } is missing, to close the { in line 2"),
        ('{"a": [\n{"b": 1|,\n{}]}', "a } is missing, to close the { in line 2"),
        ('{"a": [1,\n"b"|: 2}', "a ] is missing"),
        ('{"a": 1|\n\n', "a } is missing"),
        ('{"a": 1}\n|}', "a bracket too many"),
        ('{"a"|\n1}', "a colon is missing"),
        ('{"a"|:\n}', "a value is missing"),
        ('{"a": "x,|\n"b": 2}', "closing quote is missing"),
        ('{"a": "echo |"hi""}', "a quote within text"),
        ('{"a": "echo |"#1""}', "a quote within text"),
        ('{"a": "grep |\\d"}', "backslash"),
        ('{"a": "|\t"}', "as \\t"),
        ("{|'a': 1}", "double quotes"),
        ("{|a: 1}", "a key in double quotes"),
        ('{"a": |True}', "true, false"),
        ('{"a": 1 |// one\n}', "no comments"),
        ("|", "starts with {"),
    ],
)
def test_a_syntax_error_is_reported_where_it_is_fixed(marked, words):
    lines = marked.partition("|")[0].split("\n")
    with pytest.raises(DefinitionError) as caught:
        parse(marked.replace("|", "").encode(), "job")
    ((place, message),) = caught.value.problems
    assert place == f"line {len(lines)}, column {len(lines[-1]) + 1}" and words in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding):
    assert parse('{\r\n"prompt": "café"}'.encode(encoding), "job").prompt == "café"


@pytest.mark.parametrize(
    ("when", "yes", "no"),
    [
        ("x", "a", "\n"),
        ("x", True, 0),
        ("x", "10\n", "0\n"),
        ("x", "0.1", "0.0"),
        ("x", "true\n", "false\n"),
        ("x", "0 failed", "null\n"),
        ("x", "[0]", "[]\n"),
        ("x == 3", "3\n", "33"),
        ("x==1", 1.0, True),
        ("x != 0", None, 0),
        ("x == true", True, 1),
        ("x == null", None, ""),
        ("x == ok", "ok\n", "okay"),
        ('x == "a \\"b\\" >= c"', 'a "b" >= c', "a"),
        ("x == '007'", "007", "7"),
        ("x >= 0.6", 0.6, 0.59),
        ("x <= -1", "-1", "text"),
        ("x > 9", "10\n", "9"),
        ("x < 0.5", 0, None),
        ("x contains FAIL ED", "a FAIL ED", "fail ed"),
        ("x contains a.py", ["a.py"], ["data.py"]),
        (r'x matches "^\d+ passed\b"', "12 passed", "a 1 passed"),
        ("x matches /^error/im", "a\nERROR", "no error"),
        ("x.items[1].n == 2", '{"items": [0, {"n": 2}]}', '{"items": []}'),
    ],
)
def test_conditions(when, yes, no):
    assert [routing.parse(when).holds({"x": value}) for value in (yes, no)] == [True, False]


def test_a_pattern_cannot_hang(monkeypatch):
    monkeypatch.setattr(routing, "MATCH_SECONDS", 0.05)
    with pytest.raises(routing.RouteError, match="took too long"):
        routing.parse("x matches ^(a|aa)+$").holds({"x": "a" * 200 + "!"})


def test_the_first_match_wins_then_next_then_the_following_step():
    route = [{"when": "input contains a", "next": "b"}, {"when": "input contains b", "next": "end"}]
    agent = load(shell("ls", "a", route=route, next="c"), shell("ls", "b"), shell("ls", "c"))
    a, b, c = agent.steps
    assert [after(agent, a, {"input": text}) for text in ("ab", "b", "")] == [b, None, c]
    assert [after(agent, step, {}) for step in (b, c)] == [c, None]


def test_a_value_is_never_a_template():
    variables = {"input": "{{now}}", "now": "x", "s": {"code": 1, "ok": True}}
    assert (
        templates.render_text('{{ input }} {{"{{"}}now}} {{.Id}} {{s.ok}}{{gone.a}}', variables)
        == "{{now}} {{now}} {{.Id}} true"
    )
    assert templates.render_data(["{{s.code}}", "={{s.code}}"], variables) == [1, "=1"]


def test_the_diagram_shows_routes_and_keeps_text_as_text():
    agent = load(routed("v.bad.noul < 0.5"), shell('echo "<b>" | x'), chain=[{"agentId": "next"}])
    drawn = diagram.graph(agent)
    assert [node.kind for node in drawn.nodes] == ["trigger", "decide", "shell", "end", "chain"]
    assert [edge.label for edge in drawn.edges if edge.decided] == ["v.bad.noul < 0.5", "otherwise"]
    assert 'step1["one<br/>echo #34;#60;b#62;#34; #124; x"]' in diagram.mermaid(drawn)


def test_a_definition_is_saved_disabled_and_deleted():
    data = json.dumps({"prompt": "Hi", "triggers": [{"type": "webhook", "secret": "<generated>"}]}).encode()
    secret = repository.save("job", data).triggers[0].secret
    with pytest.raises(DefinitionError):
        repository.save("job", b"{}")
    repository.set_enabled("job", False)
    assert len(secret) >= 32
    assert (repository.ids(), repository.load("job").triggers[0].secret, repository.load("job").enabled) == (
        ["job"],
        secret,
        False,
    )
    assert stat.S_IMODE((repository.directory("job") / "agent.json").stat().st_mode) == 0o600
    repository.delete("job")
    for id in ("job", "..", "a/../b", ""):
        with pytest.raises(repository.UnknownAgentError):
            repository.delete(id)


@pytest.mark.parametrize("module", ["validation", "repository", "lint"])
def test_checking_a_definition_imports_neither_dbos_nor_a_model_client(module):
    program = f"import sys, cortex.agents.{module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"dbos", "sqlalchemy", "pydantic_ai", "openai", "anthropic", "typesafe_sdk"} & set(imported.split())
