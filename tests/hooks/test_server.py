"""A hook that the hook server answers must do just what it would have done by itself, and must not depend on it."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cortex import Session
from cortex.config.directories import data_directory, settings_directory
from cortex.config.paths import RECORD, project_directory, read_record
from cortex.hooks import client
from cortex.sandbox import interpreters
from cortex.server.hook_socket import serving_hooks
from hook_payloads import Harness, journal_of
from processes import descendants, is_gone
from support import CHECKOUT, CORTEX, eventually, make_files, run_git, value

# A hook that waits for the server however loaded the machine is, and exits with 97 if it would judge by itself.
PATIENT = "import sys\nfrom cortex.hooks import client, main\nclient.READY_SECONDS = client.SILENCE_SECONDS = 60\n"
ONLY_SERVED = PATIENT + 'ask = client.ask\nclient.ask = lambda *call: ask(*call) or (97, b"", b"")\n'
SILENCE_SECONDS = 4  # for tests of that limit; a loaded machine can hold up a heartbeat for longer than the real one
SHORT_SILENCE = f"client.SILENCE_SECONDS = {SILENCE_SECONDS}\n"
# Runs in the server. It waits for a hook's request however long that takes, and first runs a hook's BEFORE_REPLY.
SERVER_SETUP = """
import os, signal, time
from cortex.hooks import client, server
client.SILENCE_SECONDS = 60
reply_to = server.reply_to
server.reply_to = lambda *call, **kept: exec(os.environ.get("BEFORE_REPLY", "")) or reply_to(*call, **kept)
"""
SECRET = "b7Qm2xK9vL4pT8wZ3nR6"
RULE = """
def on_tool_call(ctx):
    if ctx.command == {!r}:
        return {{"action": "deny", "reason": "Not here."}}
"""


def hook(setup, ending="sys.exit(exit_code)"):
    """The command line of a hook that runs `setup` first."""
    return [sys.executable, "-I", "-c", f"{setup}exit_code = main.run(sys.argv[1:])\n{ending}"]


SERVED, ALONE = hook(ONLY_SERVED), [*CORTEX, "hook"]


def send(command, root, payload, agent="claude", **variables):
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    done = subprocess.run(
        [*command, "--agent", agent], cwd=root, input=data, capture_output=True, env=os.environ | variables, timeout=90
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def is_served(root, command=SERVED):
    return send(command, root, {})[0] == 0


def started_server(root):
    eventually(lambda: is_served(root))
    (process,) = descendants("cortex.hooks.server")
    return process


@pytest.fixture
def server(repo, monkeypatch):
    """The process of a hook server for `repo`."""

    def with_setup(module, *arguments, usual=interpreters.module_command, **options):
        setup = f"exec({SERVER_SETUP!r}); " if module == "cortex.hooks.server" else ""
        return [word.replace("m.main()", f"{setup}m.main()") for word in usual(module, *arguments, **options)]

    monkeypatch.setattr(interpreters, "module_command", with_setup)
    with serving_hooks(str(repo)):
        yield started_server(repo)


def is_refused(command, root, line="git push --force", **variables):
    return '"deny"' in send(command, root, Harness("claude", root).shell(line), **variables)[1]


def conversation(agent, root, command):
    """The replies to a series of events, between which the policy changes, and all that they leave behind."""
    harness, replies = Harness(agent, root), []

    def call(payload, effect=None, output=None, **variables):
        replies.append(send(command, root, payload, agent, **variables))
        make_files(root, effect or {})
        if output is not None:
            replies.append(send(command, root, harness.ended(payload, output), agent, **variables))

    make_files(root, {"a.txt": "old", ".env": f"API_KEY={SECRET}\n"})
    call(harness.shell("git push --force"))
    call(harness.read(root / ".env"))
    call(harness.write(root / "a.txt", "é\n"), {"a.txt": "é\n"}, "")
    call(harness.shell("make release"), {"built": "1"}, f"key {SECRET}")
    make_files(root, {"cortex.toml": '[reflexes]\ndeny = ["make release"]\n', ".reflex/own.py": RULE.format("ls")})
    call(harness.shell("make release"))
    call(harness.shell("ls"))
    make_files(root, {".reflex/own.py": RULE.format("pwd")})
    call(harness.shell("ls"), output="")
    call(harness.shell("./loosen"), {"cortex.toml": ""}, "")  # a command's change waits for trust
    call(harness.shell("make release"))
    call(harness.shell("git push -f"), CORTEX_MODE="observe")
    call(harness.shell("printenv X_TOKEN"), output="k3Jd8Hq1Zx7Vb5Nm", X_TOKEN="k3Jd8Hq1Zx7Vb5Nm")
    make_files(settings_directory(), {"cortex.toml": '[reflexes]\ndeny = ["date"]\n'})
    call(harness.shell("date"))
    os.unlink(f"{settings_directory()}/cortex.toml")
    call(harness.shell("date"))
    turns = [
        (turn.status, turn.text, turn.changed, [(one.target, one.action, one.outcome, one.output) for one in rows])
        for turn, rows in journal_of(root)
    ]
    text = re.sub(r"cortex allow \w+", "cortex allow ID", json.dumps([replies, turns]))
    return json.loads(text.replace(str(root), "ROOT"))


@pytest.mark.parametrize("agent", ["claude", "windsurf"])
def test_replies_and_records_are_the_same_both_ways(agent, repo, server, tmp_path, home):
    run_git(tmp_path, "init", "-q", "alone")
    replies, turns = conversation(agent, repo, SERVED)
    assert [replies, turns] == conversation(agent, tmp_path / "alone", ALONE)
    refused = [rows[0][0] for status, _, _, rows in turns if status == "denied"]
    assert refused[:5] == ["git push --force", ".env", "make release", "ls", "make release"]
    assert refused[-1] == "date" and turns[-1][0] == "ok"
    assert [changed for _, _, changed, _ in turns if changed] == [["a.txt"], ["built"], ["cortex.toml"]]
    assert SECRET not in str(turns) and "k3Jd8Hq1Zx7Vb5Nm" not in str(turns)
    assert not is_gone(server) and not (home / "cortex" / "hook.log").exists()


def test_a_served_command_can_be_undone_between_a_programs_turns(repo, server, session):
    harness = Harness("claude", repo)
    for number in range(2):
        value(session, f"sh('echo program {number} > a.txt').ok")
        send(SERVED, repo, call := harness.shell(f"./generate {number}"))
        make_files(repo, {"a.txt": "command", "new/b.txt": "b"})
        send(SERVED, repo, harness.ended(call))
        with Session(repo) as other:
            other.undo(journal_of(repo)[-1][0].turn)
        assert (repo / "a.txt").read_text() == f"program {number}\n" and not (repo / "new").exists()


def test_a_served_hook_imports_nothing_but_the_client(repo, server):
    setup = f"import sys; at_start = set(sys.modules)\n{ONLY_SERVED}"
    command = hook(setup, "assert not exit_code; print(*set(sys.modules) - at_start)")
    loaded = send(command, repo, Harness("claude", repo).shell("ls"))[1].split()
    assert {name for name in loaded if not name.startswith("cortex")} <= {"_socket", "marshal"}
    assert "cortex.hooks.client" in loaded and len(loaded) <= 8


def test_it_serves_the_projects_directories_and_no_others(repo, server, tmp_path):
    (inner := repo / "a" / "b").mkdir(parents=True)
    assert is_served(inner) and not is_served(tmp_path)
    assert send(SERVED, tmp_path, {}, CLAUDE_PROJECT_DIR=str(repo))[0] == 0


def test_a_stopped_server_is_not_waited_for_and_records_nothing_later(repo, server):
    server.suspend()
    try:
        assert is_refused(ALONE, repo)
    finally:
        server.resume()
    assert is_served(repo) and len(journal_of(repo)) == 1


@pytest.mark.parametrize("fate", ["SIGSTOP", "SIGKILL"])
def test_a_server_that_fails_during_a_call_leaves_it_to_the_hook(fate, repo, server):
    assert is_refused(hook(PATIENT + SHORT_SILENCE), repo, BEFORE_REPLY=f"signal.raise_signal(signal.{fate})")
    if fate == "SIGSTOP":
        eventually(lambda: server.status() == psutil.STATUS_STOPPED)
        server.resume()
    eventually(lambda: is_gone(server))
    assert len(journal_of(repo)) == 1


def test_a_slow_call_is_waited_for(repo, server):
    assert is_refused(hook(ONLY_SERVED + SHORT_SILENCE), repo, BEFORE_REPLY=f"time.sleep({SILENCE_SECONDS + 0.5})")


def test_a_server_that_finds_the_store_locked_answers_and_ends(repo, server):
    assert is_refused(SERVED, repo)
    with contextlib.closing(sqlite3.connect(f"{project_directory(str(repo))}/history.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert is_refused(SERVED, repo)
    eventually(lambda: is_gone(server))  # as the hook's own process would be, with its record undone
    assert is_refused(ALONE, repo)


def test_bad_input_is_logged_once_and_the_server_goes_on(repo, server, home):
    assert send(hook(PATIENT), repo, b"{ half") == (0, "", "")
    assert (home / "cortex" / "hook.log").read_text().count("not JSON") == 1
    assert is_refused(SERVED, repo) and not is_gone(server)


def test_a_history_that_was_moved_away_is_not_written_to(repo, server):
    assert is_refused(SERVED, repo)
    shutil.rmtree(project_directory(str(repo)))
    assert is_refused(SERVED, repo, "git push -f")
    assert [rows[0].target for _, rows in journal_of(repo)] == ["git push -f"]


def test_the_traces_and_the_projects_record_are_written_between_calls(repo, server):
    harness = Harness("claude", repo)
    send(SERVED, repo, call := harness.shell("./generate"))
    # The directory changes just before the reply, when its times cannot be relied on yet.
    send(SERVED, repo, harness.ended(call), BEFORE_REPLY="open('new', 'w').close()")
    (data,) = Path(data_directory(), "projects").iterdir()
    eventually(lambda: read_record(str(data / RECORD)).places[0].modified == repo.stat().st_mtime_ns)
    eventually((data / "metrics.json").exists)
    assert json.loads((data / "metrics.json").read_text())["toolCalls"] == 1


def test_rules_stay_loaded_but_one_that_failed_is_tried_again(repo, server):
    make_files(repo, {".reflex/own.py": "open('needed').close()\n" + RULE.format("ls")})
    assert not is_refused(SERVED, repo, "ls")
    make_files(repo, {"needed": ""})
    assert is_refused(SERVED, repo, "ls")
    processes = descendants("python_host", server.pid)
    assert is_refused(SERVED, repo, "ls") and processes == descendants("python_host", server.pid) != []


def test_a_prompt_loads_the_rules_again(repo, server):
    make_files(
        repo, {".reflex/own.py": "BAD = open('list').read()" + RULE.replace("{!r}", "BAD").format(), "list": "ls"}
    )
    assert is_refused(SERVED, repo, "ls")
    make_files(repo, {"list": "pwd"})
    send(SERVED, repo, {"hook_event_name": "UserPromptSubmit", "session_id": "s", "cwd": str(repo), "prompt": "Go on."})
    assert is_refused(SERVED, repo, "pwd")


def test_a_huge_payload_is_served_and_its_memory_given_back(repo, server):
    assert '"deny"' in send(SERVED, repo, Harness("claude", repo).shell("git push -f") | {"more": "x" * (5 << 20)})[1]
    eventually(lambda: is_gone(server))
    assert started_server(repo) != server


def test_another_install_is_not_served_and_an_upgrade_replaces_the_server(repo, tmp_path):
    shutil.copytree(CHECKOUT / "cortex", tmp_path / "other" / "cortex", ignore=shutil.ignore_patterns("web", "agents"))
    prefix = f"import sys; sys.path.insert(0, {str(tmp_path / 'other')!r})\n"
    host = f"""{prefix}
from cortex.sandbox import interpreters
from cortex.server.hook_socket import serving_hooks
usual = interpreters.module_command
def with_prefix(*given, **options):
    return [{prefix!r} + word if "import" in word else word for word in usual(*given, **options)]
interpreters.module_command = with_prefix
with serving_hooks("."):
    sys.stdin.read()
"""
    other = hook(prefix + ONLY_SERVED)
    with subprocess.Popen([sys.executable, "-I", "-c", host], cwd=repo, stdin=subprocess.PIPE):
        eventually(lambda: is_served(repo, other))
        assert not is_served(repo) and is_refused(ALONE, repo)
        rules = tmp_path / "other" / "cortex" / "hooks" / "replying.py"
        rules.write_text(rules.read_text().replace("return reply.exit_code,", "return 5,"))
        assert send(other, repo, {})[0] == 97
        eventually(lambda: send(other, repo, {})[0] == 5)


@pytest.mark.parametrize("command", ["mcp", "bridge"])
def test_hooks_reach_the_socket_and_confined_commands_do_not(command, repo, session):
    with subprocess.Popen([*CORTEX, command], cwd=repo, stdin=subprocess.PIPE) as host:
        server = started_server(repo)
        (name,) = os.listdir(client.address_directory())
        path = client.socket_path(name)
        assert (os.stat(path).st_nlink, os.stat(path).st_mode & 0o777) == (0, 0o600)
        make_files(repo, {"reach.py": f"import socket\nprint(socket.socket(socket.AF_UNIX).connect_ex({path!r}))"})
        reach = f"{sys.executable} reach.py"
        assert subprocess.check_output(reach.split(), cwd=repo) == b"0\n"
        assert value(session, f"sh({reach!r}).stdout") == "13\n"
        host.kill()
    eventually(lambda: is_gone(server))
    assert is_refused(ALONE, repo)
    with serving_hooks(str(repo)):
        assert name not in os.listdir(client.address_directory())
    assert not os.listdir(client.address_directory())
