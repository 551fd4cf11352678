"""A reflex that is written once holds in every harness."""

import json
import re

import pytest

from cortex.hooks import NAMES, adapter_for
from hook_payloads import Harness, journal_of, run_hook
from support import cortex, make_files

REFLEX = """
def on_tool_call(ctx):
    if ctx.command == "npm install":
        return {"action": "modify", "args": {"command": "pnpm install"}}
    if "console.log" in ctx.raw["tool_input"].get("content", "") + ctx.raw["tool_input"].get("new_string", ""):
        return {"action": "deny", "reason": "No logging."}
    if ctx.tool in ("tracker.close", "close"):
        return {"action": "deny", "reason": "Leave it open."}
    if ctx.tool == "Write" and ctx.paths[0].endswith("old.txt"):
        return {"action": "modify", "args": {"file_path": "new.txt"}}

def on_tool_result(ctx):
    return {"action": "inject", "context": "Seen: " + ctx.command}
"""


@pytest.fixture(params=NAMES)
def agent(request, repo):
    return Harness(request.param, repo)


@pytest.fixture
def claude(repo):
    return Harness("claude", repo)


def test_built_in_reflexes(agent, repo, outside):
    assert agent.send(agent.shell("git status")).action == "pass"
    refused = agent.send(agent.shell("git push --force"))
    assert refused.action == "deny" and "no-force-push" in refused.reason
    assert "no-secrets" in agent.send(agent.read(repo / ".env")).reason
    assert "stay-in-repo" in agent.send(agent.write(outside / "a", "x")).reason
    assert [turn.status for turn, _ in journal_of(repo)] == ["ok", "denied", "denied", "denied"]


def test_a_project_reflex(agent, repo):
    make_files(repo, {".reflex/own.py": REFLEX})
    assert "No logging." in agent.send(agent.write(repo / "a.js", "console.log(1)")).reason
    assert "Leave it open." in agent.send(agent.mcp("tracker", "close", {"id": 1})).reason
    call = agent.shell("npm install")
    heard = agent.send(call)
    if not adapter_for(agent.name).can.modify:
        assert heard.action == "deny" and "pnpm install" in heard.reason
        return
    assert (heard.action, heard.args) == ("modify", {"command": "pnpm install"})
    key = next(key for key in ("tool_input", "toolArgs", "args") if key in call)
    note = agent.send(agent.ended(call | {key: heard.args}, "done")).note
    assert "changed the operation" in note and "Seen: pnpm install" in note
    assert [(entry.outcome, entry.output) for _, (entry,) in journal_of(repo)][2:] == [("modified", "done")]


def test_a_changed_path_is_applied_or_else_refused(claude, repo):
    make_files(repo, {".reflex/own.py": REFLEX})
    assert claude.send(claude.write(repo / "old.txt", "x")).args == {"file_path": f"{repo}/new.txt", "content": "x"}
    codex = Harness("codex", repo)
    heard = codex.send(codex.write("old.txt", "x"))
    assert heard.action == "deny" and "write new.txt" in heard.reason


def test_a_question_gives_a_permit_for_one_retry(agent, repo):
    unapproved = "ask" if agent.name in ("claude", "copilot") else "deny"
    heard = agent.send(agent.shell("sudo ls"))
    assert heard.action == unapproved
    assert cortex(repo, "allow", re.search(r"cortex allow (\w+)", heard.reason)[1]).returncode == 0
    retry = agent.shell("sudo ls")
    assert agent.send(retry).action == "pass"
    assert agent.send(agent.shell("sudo ls")).action == unapproved
    agent.send(agent.ended(retry))
    assert agent.send(agent.shell("sudo ls")).action == unapproved


def allow(repo, reason):
    assert cortex(repo, "allow", re.search(r"cortex allow (\w+)", reason)[1]).returncode == 0


@pytest.mark.parametrize("name", ["codex", "gemini", "windsurf"])
def test_a_permit_holds_for_every_hook_that_hears_of_the_retry(repo, name):
    agent = Harness(name, repo)
    allow(repo, agent.send(agent.shell("sudo ls")).reason)
    retry = agent.shell("sudo ls")
    assert [agent.send(call).action for call in (retry, retry, agent.shell("sudo ls"))] == ["pass", "pass", "deny"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_permit_holds_for_both_of_copilots_formats(repo, order):
    def deliver():
        call = Harness("copilot", repo).shell("sudo ls")
        hybrid = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(repo), "tool_name": "Bash"}
        hybrid |= {"timestamp": f"T{call['timestamp']}", "tool_input": call["toolArgs"]}
        return [run_hook(repo, *way).stdout.decode() for way in [("copilot", call), ("claude", hybrid)][::order]]

    allow(repo, deliver()[0])
    assert deliver() == ["", ""]
    assert all('"ask"' in said for said in deliver())
    assert [turn.status for turn, _ in journal_of(repo)] == ["denied", "ok", "denied"]


@pytest.mark.parametrize(
    ("form", "path", "action"),
    [
        ("apply_patch <<'E'\n{}\nE", ".git/HEAD", "deny"),
        ("cd .git && applypatch <<E\n{}\nE\ncd ..", "HEAD", "deny"),
        ("apply_patch '{}'", ".git/HEAD", "deny"),
        ("cat <<'E' | apply_patch\n{}\nE", ".git/HEAD", "deny"),
        ("bash -lc \"cd .git; apply_patch <<'E'\n{}\nE\"", "HEAD", "deny"),
        ("cd $(pwd -P) && apply_patch <<'E'\n{}\nE", ".git/HEAD", "deny"),
        ("apply_patch <<'E' && git push -f\n{}\nE", "a", "deny"),
        ("apply_patch <'{}'; git push -f", "a", "deny"),
        ("apply_patch <<'E'\n{}\nE\ncd .git", "HEAD", "pass"),
        ("cat > apply_patch.md <<'E'\n{}\nE", ".git/HEAD", "pass"),
    ],
)
def test_a_patch_in_a_command_is_judged(repo, form, path, action):
    codex = Harness("codex", repo)
    command = form.format(f"*** Begin Patch\n*** Delete File: {path}\n*** End Patch")
    assert codex.send(codex.shell(command)).action == action


@pytest.mark.parametrize("is_handed_on", [False, True])
def test_a_patch_in_a_command_takes_one_permit_and_one_undo(repo, is_handed_on):
    make_files(repo, {".reflex/notes.md": "old\n"})
    codex, patch = Harness("codex", repo), "*** Begin Patch\n*** Update File: notes.md\n-old\n+new\n*** End Patch"
    command = f"cd .reflex && apply_patch <<'E'\n{patch}\nE"
    allow(repo, codex.send(codex.shell(command)).reason)
    assert codex.send(call := codex.shell(command)).action == "pass"
    if is_handed_on:
        call = codex.call("apply_patch", {"command": patch}) | {"cwd": str(repo / ".reflex")}
        assert [codex.send(call).action for _ in "12"] == ["pass", "pass"]
    make_files(repo, {".reflex/notes.md": "new\n"})
    codex.send(codex.ended(call))
    assert [turn.changed for turn, _ in journal_of(repo)] == [[], [".reflex/notes.md"]]
    assert cortex(repo, "undo").returncode == 0
    assert (repo / ".reflex/notes.md").read_text() == "old\n"


@pytest.mark.parametrize(("mode", "recorded"), [("observe", ("deny", "observed")), ("off", ("pass", ""))])
def test_other_modes_say_nothing(claude, repo, monkeypatch, mode, recorded):
    monkeypatch.setenv("CORTEX_MODE", mode)
    make_files(repo, {".reflex/own.py": REFLEX})
    call = claude.shell("git push --force")
    for payload in (call, claude.ended(call), claude.shell("npm install"), claude.shell("sudo ls")):
        assert claude.send(payload) == ("pass", "", None, "")
    entry = journal_of(repo)[0][1][0]
    assert (entry.action, entry.outcome) == recorded


@pytest.mark.parametrize(
    "part", ["*** Delete File: cortex.toml", "*** Update File: a\r\n*** Move to: .reflex/a.py", "  *** Add File: OUT/a"]
)
def test_every_file_of_a_patch_is_judged(repo, outside, part):
    codex = Harness("codex", repo)
    patch = f"*** Begin Patch\n*** Add File: fine\n+x\n{part.replace('OUT', str(outside))}\n*** End Patch"
    assert codex.send(codex.call("apply_patch", {"command": patch})).action == "deny"


@pytest.mark.parametrize(
    ("args", "action"), [({"path": ".env"}, "deny"), ({"glob": "**/.env*"}, "deny"), ({"glob": "*.py"}, "pass")]
)
def test_a_search_in_secrets(claude, args, action):
    assert claude.send(claude.call("Grep", {"pattern": "KEY", **args})).action == action


def test_only_the_agents_own_plans_and_memory_are_writable(claude, repo, outside, monkeypatch):
    monkeypatch.setenv("HOME", str(outside))
    for path in (".claude/plans/a.md", ".claude/projects/-a-b/memory/MEMORY.md"):
        assert claude.send(claude.write(outside / path, "x")).action == "pass"
    assert claude.send(claude.shell("mkdir -p ~/.claude/projects/-a-b/memory")).action == "pass"
    for path in (".claude/settings.json", ".claude/projects/-a-b/chat.jsonl", ".claude/plans/../CLAUDE.md"):
        assert claude.send(claude.write(outside / path, "x")).action != "pass"
    gemini = Harness("gemini", repo)
    assert gemini.send(gemini.write(outside / ".claude/plans/a.md", "x")).action == "deny"


def test_a_command_in_another_directory_is_still_the_projects(repo, outside):
    make_files(repo, {"cortex.toml": 'reflexes.deny = ["make"]', "sub/a": ""})
    codex = Harness("codex", repo)
    for directory in (repo / "sub", repo.parent):
        assert codex.send(codex.shell("make") | {"cwd": str(directory)}).action == "deny"


def test_a_reflex_that_a_command_removes_still_holds(claude, repo):
    make_files(repo, {".reflex/own.py": REFLEX})
    call = claude.shell("./tidy.sh")
    claude.send(call)
    (repo / ".reflex/own.py").unlink()
    claude.send(claude.ended(call))
    assert claude.send(claude.shell("npm install")).action == "modify"


def test_cortexs_own_tool_is_left_to_the_gate(agent, repo):
    call = agent.mcp("cortex", "code_mode", {"code": "sh('git push --force')"})
    assert [agent.send(payload).action for payload in (call, agent.ended(call))] == ["pass", "pass"]
    assert journal_of(repo) == []


@pytest.mark.parametrize("spelling", ["hook -C{}", "hook -C {}", "-C{} hook"])
def test_the_hook_takes_its_project_from_the_option(root, tmp_path, spelling):
    make_files(root, {"cortex.toml": '[reflexes]\ndeny = ["touch"]\n'})
    payload = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "touch a"}}
    done = cortex(tmp_path, *spelling.format(root).split(), "--agent", "claude", stdin=json.dumps(payload))
    assert '"deny"' in done.stdout, done.stderr


def test_a_missing_directory_does_not_make_the_hook_refuse(root):
    done = cortex(root, "hook", "-Cmissing", "--agent", "claude", stdin="{}")
    assert done.returncode == 1 and "missing is not a directory" in done.stderr
