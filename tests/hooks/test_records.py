"""What the hook journals, what `cortex undo` makes of it, and what happens when something is broken."""

import contextlib
import json
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cortex.config.directories import settings_directory
from cortex.config.paths import project_directory
from cortex.hooks import NAMES
from hook_payloads import Harness, journal_of, run_hook
from support import CORTEX, cortex, make_files, tree_of

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def claude(repo):
    return Harness("claude", repo)


def between_turns(claude, event):
    claude.send({"hook_event_name": event, "session_id": "s", "cwd": str(claude.root)})


@pytest.mark.parametrize("name", NAMES)
def test_undo_takes_back_a_native_write(repo, name):
    agent = Harness(name, repo)
    make_files(repo, {"a.txt": "old"})
    call = agent.write(repo / "a.txt", "new")
    agent.send(call)
    make_files(repo, {"a.txt": "new"})
    agent.send(agent.ended(call))
    assert [turn.changed for turn, _ in journal_of(repo)] == [["a.txt"]]
    assert cortex(repo, "undo").returncode == 0
    assert (repo / "a.txt").read_text() == "old"


def test_undo_takes_back_a_whole_patch_whose_result_never_came(repo):
    make_files(repo, {"gone": "1", "moved": "2"})
    before, codex = tree_of(repo), Harness("codex", repo)
    patch = "*** Delete File: gone\n*** Update File: moved\n*** Move to: b/there\n-2\n+3\n*** Add File: c/d/new\n+4"
    assert codex.send(codex.call("apply_patch", {"command": patch})).action == "pass"
    (repo / "gone").unlink()
    (repo / "moved").unlink()
    make_files(repo, {"b/there": "3", "c/d/new": "4"})
    assert cortex(repo, "undo").returncode == 0
    assert tree_of(repo) == before


def test_a_declined_edit_claims_no_later_change(claude, repo):
    make_files(repo, {"a": "old", "b": "old"})
    claude.send(claude.write(repo / "a", "declined"))
    make_files(repo, {"a": "the user's"})
    between_turns(claude, "UserPromptSubmit")
    claude.send(claude.write(repo / "b", "declined"))
    claude.send(second := claude.write(repo / "b", "new"))
    make_files(repo, {"b": "new"})
    claude.send(claude.ended(second))
    between_turns(claude, "Stop")
    assert [turn.changed for turn, _ in journal_of(repo)] == [[], [], ["b"]]


def test_old_turns_are_pruned_at_a_stop(claude, repo):
    claude.send(claude.shell("ls"))
    with contextlib.closing(
        sqlite3.connect(f"{project_directory(str(repo))}/history.db", isolation_level=None)
    ) as store:
        store.execute("UPDATE turns SET started = 0")
        between_turns(claude, "Stop")
        assert store.execute("SELECT turn FROM calls UNION SELECT id FROM turns").fetchall() == []


def test_copilots_two_formats_make_one_record_and_a_repeat_makes_another(repo):
    copilot = Harness("copilot", repo)
    for command in ("make", "make", "git push --force", "git push --force"):
        call = copilot.shell(command)
        hybrid = {"session_id": "s", "cwd": str(repo), "timestamp": f"T{call['timestamp']}", "tool_name": "Bash"}
        hybrid |= {"tool_input": {"command": command}}
        copilot.send(call)
        done = run_hook(repo, "claude", hybrid | {"hook_event_name": "PreToolUse"})
        if command == "make":
            copilot.send(copilot.ended(call))
            run_hook(repo, "claude", hybrid | {"hook_event_name": "PostToolUse"})
        else:
            assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert [(turn.session, turn.status) for turn, _ in journal_of(repo)] == [
        ("copilot-s", status) for status in ("ok", "ok", "denied", "denied")
    ]


def test_hooks_that_run_at_once(claude, repo, home):
    calls = [claude.shell(f"make {number}") for number in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(claude.send, calls * 2))
    assert sorted(entry.target for _, (entry,) in journal_of(repo)) == ["make 0", "make 1", "make 2"]
    assert not (home / "cortex" / "hook.log").exists()


def test_the_journal_holds_no_secret_and_only_the_end_of_an_output(claude, repo):
    call = claude.shell(f"echo {TOKEN}")
    claude.send(call)
    claude.send(claude.ended(call, "x\n" * 1_000_000 + TOKEN))
    assert TOKEN not in repr(journal := journal_of(repo))
    assert 1000 < len(journal[0][1][0].output) < 10_000


def test_the_stores_log_stays_short(claude, repo):
    for number in range(30):
        claude.send(claude.shell(f"echo {number} {'x' * 15_000}"))
    log = repo / project_directory(str(repo)) / "history.db-wal"
    assert not log.exists() or log.stat().st_size < 1 << 20
    assert len(journal_of(repo)) == 30


@pytest.mark.parametrize("name", NAMES)
def test_bad_input_passes_and_is_logged(repo, home, name):
    no_command = Harness(name, repo).shell(None)
    for payload in (b"", b"\xff{", b"[1]", no_command):
        done = run_hook(repo, name, payload)
        silence = {"cursor": {"permission": "allow"}, "opencode": {"action": "pass"}}.get(name)
        assert (done.returncode, json.loads(done.stdout or "null")) == (0, silence)
    lines = (home / "cortex" / "hook.log").read_text().splitlines()
    causes = ("not JSON", "not JSON", "not a JSON object", "has no command")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_odd_text_is_still_judged(claude, repo):
    assert claude.send(claude.shell("git push --force origin é\ud83d")).action == "deny"
    assert claude.send(claude.shell("sudo ls \ud83d")).action == "ask"
    assert len(journal_of(repo)) == 2


def test_an_unknown_agent_blocks_nothing(repo):
    done = run_hook(repo, "clod", {})
    assert done.returncode == 1 and b"claude, codex" in done.stderr


def test_a_locked_store_loses_only_the_record(claude, repo, home):
    claude.send(claude.shell("ls"))
    with contextlib.closing(sqlite3.connect(f"{project_directory(str(repo))}/history.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert [claude.send(claude.shell(text)).action for text in ("git push -f", "sudo ls")] == ["deny", "ask"]
    assert len(journal_of(repo)) == 1
    assert "locked" in (home / "cortex" / "hook.log").read_text()


def test_a_damaged_store_and_broken_settings_leave_the_guard_up(claude, repo, home):
    make_files(repo, {"cortex.toml": "mode = ", f"{project_directory(str(repo))}/history.db": "rubbish" * 100})
    assert [claude.send(claude.shell(text)).action for text in ("git push -f", "make")] == ["deny", "pass"]
    assert all(cause in (home / "cortex" / "hook.log").read_text() for cause in ("cortex.toml", "history.db"))


def test_a_notice_reaches_the_model_once(claude, repo):
    make_files(repo, {"cortex.toml": 'mode = "off"'})
    notes = []
    for call in (claude.shell("ls"), claude.shell("pwd")):
        claude.send(call)
        notes.append(claude.send(claude.ended(call)).note)
    assert "cortex trust" in notes[0] and notes[1] == ""


def test_the_hook_loads_no_slow_module(claude, repo):
    command = [CORTEX[0], "-v", *CORTEX[1:], "hook", "--agent=claude"]
    done = subprocess.run(command, cwd=repo, input=json.dumps(claude.shell("ls -l")), capture_output=True, text=True)
    loaded = {line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")}
    assert "cortex.hooks.dispatch" in loaded
    assert not loaded & {
        "click",
        "pathspec",
        "psutil",
        "uuid",
        "subprocess",
        "cortex.sandbox",
        "cortex.history",
        "cortex.feedback",
    }


@pytest.mark.parametrize("content", ["{", '{"format": 999}'])
@pytest.mark.parametrize("name", ["policy/ledger.json", "trust.json"])
def test_an_unreadable_record_leaves_the_built_in_rules_and_the_users_own(claude, repo, home, name, content):
    record = Path(project_directory(str(repo)), name)
    make_files(repo, {str(record): content, f"{settings_directory()}/cortex.toml": 'reflexes.deny = ["echo boo"]'})
    make_files(repo, {"cortex.toml": 'mode = "off"'})
    calls = [claude.shell(text) for text in ("git push -f", "echo boo", "make")]
    assert [claude.send(call).action for call in calls] == ["deny", "deny", "pass"]
    assert record.name in claude.send(claude.ended(calls[-1])).note
    between_turns(claude, "Stop")
    log = (home / "cortex" / "hook.log").read_text()
    assert record.name in log and "let through" not in log
    assert record.read_text() == content


def test_the_hook_takes_a_directory_like_every_command(claude, repo, tmp_path):
    make_files(repo, {"cortex.toml": 'reflexes.deny = ["echo boo"]'})
    payload = claude.shell("echo boo") | {"cwd": str(tmp_path)}
    assert b'"deny"' not in run_hook(tmp_path, "claude", payload).stdout
    assert b'"deny"' in run_hook(tmp_path, "claude", payload, "-C", str(repo)).stdout
