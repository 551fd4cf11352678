"""Each harness's payloads and replies."""

import json

import pytest

from cortex.hooks import NAMES, adapter_for
from cortex.hooks.adapter import Answer, Event
from hook_payloads import CAPTURED, Harness, journal_of, run_hook
from support import make_files

AGENTS = {"claude-code": "claude", "copilot-claude-format": "claude", "codex": "codex"}
AGENTS |= {"gemini": "gemini", "copilot": "copilot", "opencode": "opencode"}
ECHO = ("shell", "echo hello", "hello")
FILES = {("read", "a.txt", ""), ("write", "a.txt", ""), ("write", "b.txt", "")}


def captured(path, root):
    payload = json.loads(path.read_text().replace('"/project', f'"{root}'))
    if path.parent.name != "opencode" or "input" not in payload:
        return payload
    given, result = payload["input"], payload["output"]
    call = {"session": given["sessionID"], "call": given["callID"], "tool": given["tool"], "cwd": str(root)}
    ending = {"output": result.get("output"), "exit_code": result.get("metadata", {}).get("exit")}
    return call | ending | {"event": path.stem.split(".")[2].split("-")[0], "args": given.get("args") or result["args"]}


@pytest.mark.parametrize(
    ("directory", "agent", "turns", "operations", "exit_codes"),
    [
        ("claude-code", "claude", 5, {ECHO, *FILES, ("shell", "ls missing", "ls: c")}, {0, 2}),
        ("copilot-claude-format", "copilot", 4, {ECHO, *FILES}, {0}),
        ("codex", "codex", 4, {ECHO, *FILES, ("shell", "cat k", "k")} - {("read", "a.txt", "")}, {None}),
        ("gemini", "gemini", 4, {ECHO, *FILES}, {0}),
        ("copilot", "copilot", 5, {ECHO, *FILES}, {0}),
        ("opencode", "opencode", 5, {ECHO, *FILES}, {0}),
    ],
)
def test_captured_calls_pass_and_are_recorded_once(repo, home, directory, agent, turns, operations, exit_codes):
    make_files(repo, {"a.txt": "alpha\nbeta\n", "sub/k": "k"})
    # The events before a tool come first, as they do from a real client.
    paths = sorted(
        (CAPTURED / directory).iterdir(), key=lambda path: not ("pre" in path.name.lower()[:3] or "efore" in path.name)
    )
    for path in paths:
        for _ in range(2):
            done = run_hook(repo, AGENTS[directory], captured(path, repo))
            silence = b'{"action":"pass"}\n' if directory == "opencode" else b""
            assert (done.returncode, done.stdout, done.stderr) == (0, silence, b""), path.name
    assert not (home / "cortex" / "hook.log").exists()
    journal = journal_of(repo)
    entries = [entry for _, listed in journal for entry in listed]
    assert {(entry.kind, entry.target, entry.output.strip()[:5]) for entry in entries} == operations
    assert {entry.exit_code for entry in entries if entry.kind == "shell"} == exit_codes
    assert len(journal) == turns
    assert all(turn.session.startswith(f"{agent}-") and turn.status in ("ok", "error") for turn, _ in journal)


@pytest.mark.parametrize("name", NAMES)
def test_every_registered_event_is_understood(name):
    adapter = adapter_for(name)
    assert {hook.moment for hook in adapter.hooks} == {"before", "after", "prompt", "stop"}
    assert all(adapter.parse({}, hook.event).moment == hook.moment for hook in adapter.hooks)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("claude", {"decision": "block", "reason": "Go on."}),
        ("codex", {"decision": "block", "reason": "Go on."}),
        ("copilot", {"decision": "block", "reason": "Go on."}),
        ("gemini", {"decision": "deny", "reason": "Go on."}),
        ("cursor", {"followup_message": "Go on."}),
    ],
)
def test_a_note_at_a_stop_sends_the_agent_back(name, reply):
    adapter = adapter_for(name)
    stop = Event(adapter.hooks[-1].event, "stop")
    assert adapter.format(stop, Answer(note="Go on.")).stdout == reply
    assert not adapter.format(stop, Answer()).stdout


def test_geminis_process_ids_are_no_part_of_the_output():
    text = "<untrusted_context>\nOutput: 1 failed\nExit Code: 3\nProcess Group PGID: 77\n</untrusted_context>"
    payload = {"tool_name": "run_shell_command", "tool_response": {"llmContent": text}}
    event = adapter_for("gemini").parse(payload, "AfterTool")
    assert (event.output, event.exit_code) == ("1 failed", 3)


def test_copilots_arguments_may_be_json_text(repo):
    copilot = Harness("copilot", repo)
    assert copilot.send(copilot.call("bash", '{"command": "git push --force"}')).action == "deny"


def test_cursor_asks_only_on_its_narrow_events(repo):
    cursor = Harness("cursor", repo)
    call = cursor.shell("sudo ls")
    assert cursor.send(call).action == "deny"
    assert cursor.send(call | {"hook_event_name": "beforeShellExecution", "command": "sudo ls"}).action == "ask"
    assert cursor.send(call | {"hook_event_name": "beforeReadFile", "file_path": f"{repo}/.env"}).action == "deny"


def test_cursor_is_answered_in_its_own_terms_through_claudes_settings(repo):
    done = run_hook(repo, "claude", Harness("cursor", repo).shell("git push --force"))
    assert json.loads(done.stdout)["permission"] == "deny"


def test_claude_refuses_where_its_question_might_not_reach_the_user(repo):
    claude = Harness("claude", repo)
    assert claude.send(claude.shell("sudo ls") | {"permission_mode": "auto"}).action == "deny"
