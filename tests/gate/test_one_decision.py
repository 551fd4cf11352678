"""A program, a hook, a saved agent and `cortex check` treat the same operation alike."""

import json

import pytest

from agents.stepping import isolated, load, shell, walk  # noqa: F401
from cortex.gate.decision import decide
from cortex.types import PASS, Operation, Verdict
from hook_payloads import Harness, journal_of
from support import cortex, make_files

PROJECT_RULE = """
def on_tool_call(ctx):
    if ctx.command == "echo old":
        return {"action": "modify", "reason": "It is newer.", "args": {"command": "echo new"}}
"""
# The commands do nothing, since some modes run them.
SETTINGS = '[reflexes]\nask = ["echo ask"]\ndeny = ["echo deny"]\n'
EXPECTED = {
    ("enforce", "echo plain"): ("echo plain", "pass", ""),
    ("enforce", "echo old"): ("echo new", "modify", "modified"),
    ("enforce", "echo ask"): ("echo ask", "ask", "refused"),
    ("enforce", "echo deny"): ("echo deny", "deny", "refused"),
    ("observe", "echo old"): ("echo old", "modify", "observed"),
    ("observe", "echo deny"): ("echo deny", "deny", "observed"),
}


def described(entry):
    return {name: getattr(entry, name) for name in ("kind", "target", "action", "rules", "reason", "outcome")}


@pytest.mark.parametrize(("mode", "command"), EXPECTED)
def test_a_command_gets_the_same_verdict_and_entry_from_all_four(repo, monkeypatch, mode, command):
    from cortex import Session

    monkeypatch.setenv("CORTEX_MODE", mode)
    make_files(repo, {"cortex.toml": SETTINGS, ".reflex/newer.py": PROJECT_RULE})
    with Session(repo) as session:
        session.run(f"sh({command!r})")
    codex = Harness("codex", repo)  # like the other two, it has nobody to ask
    codex.send(codex.shell(command))
    walk(load(shell(command), cwd=repo))
    checked = json.loads(cortex(repo, "check", "--json", command).stdout)

    program, hook, saved_agent = (described(entry) for _, (entry,) in journal_of(repo))
    assert program == hook == saved_agent
    assert (program["target"], program["action"], program["outcome"]) == EXPECTED[mode, command]
    recorded = program["action"], program["rules"], program["reason"]
    assert (checked["action"], ",".join(checked["rules"]), checked["reason"]) == recorded


def test_a_file_operation_gets_the_same_verdict_and_entry_from_all_four(repo, session):
    make_files(repo, {".env": "A=1\n"})
    session.run("read('.env')")
    gemini = Harness("gemini", repo)
    gemini.send(gemini.read(repo / ".env"))
    walk(load({"id": "one", "type": "program", "code": "read('.env')"}, cwd=repo))
    checked = json.loads(cortex(repo, "check", "--json", "--tool", "Read", "--paths", ".env").stdout)

    program, hook, saved_agent = (described(entry) for _, (entry,) in journal_of(repo))
    assert program == hook == saved_agent
    assert (program["target"], program["outcome"]) == (".env", "refused")
    recorded = program["action"], program["rules"], program["reason"]
    assert (checked["action"], ",".join(checked["rules"]), checked["reason"]) == recorded


OLD, NEW = Operation("shell", command="old"), Operation("shell", command="new")
DENIAL = Verdict("deny", ("restriction",))


@pytest.mark.parametrize("mode", ["off", "observe", "enforce"])
def test_a_restriction_holds_in_every_mode_and_nobody_is_asked(mode):
    decision = decide(OLD, lambda op: Verdict("ask", ("rule",)), mode, [lambda op: PASS, lambda op: DENIAL])
    assert (decision.enforced, decision.observed, decision.outcome) == (DENIAL, DENIAL, "refused")


@pytest.mark.parametrize(("mode", "action"), [("enforce", "deny"), ("observe", "pass")])
def test_a_restriction_sees_what_would_really_run(mode, action):
    modify = Verdict("modify", ("rule",), operation=NEW)
    decision = decide(OLD, lambda op: modify, mode, [lambda op: DENIAL if op == NEW else PASS])
    assert decision.enforced.action == action


def test_in_the_mode_off_no_rule_is_run_but_leaving_the_sandbox_still_asks():
    decision = decide(Operation("shell", command="id", unconfined=True), pytest.fail, "off")
    assert (decision.enforced.action, decision.enforced.rules) == ("ask", ("unconfined",))
