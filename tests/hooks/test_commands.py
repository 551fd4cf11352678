"""A harness's own shell commands as turns that can be undone: alone, overlapping, unanswered and in the background."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime

import pytest

from cortex import Session
from cortex.config.directories import settings_directory
from cortex.history.collection import collect
from cortex.history.native import commands
from cortex.history.scanner import Scanner
from cortex.hooks import NAMES, adapter_for, dispatch, resources, shell_calls
from cortex.store.database import Database
from hook_payloads import Harness, journal_of
from processes import descendants, is_gone
from support import cortex, eventually, make_files, run_git, tree_of


class Agent(Harness):
    """A conversation whose hooks run in this process, which is many times quicker."""

    def __init__(self, root, name="claude", session="s"):
        super().__init__(name, root)
        self.session = session

    def send(self, payload):
        adapter, payload = adapter_for(self.name), payload | {"session_id": self.session}
        return dispatch.dispatch(adapter, adapter.parse(payload, ""), payload)

    def begin(self, command, **more):
        call = self.shell(command)
        call["tool_input"].update(more)
        self.send(call)
        return call

    def end(self, call, **more):
        return self.send(self.ended(call) | more).note

    def run(self, command):
        call = self.begin(command)
        bash(self.root, command)
        return self.end(call)

    def event(self, name, **more):
        self.send({"hook_event_name": name, "cwd": str(self.root), **more})


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(dispatch, "_STORE_SECONDS", 60)
    monkeypatch.setattr(dispatch, "_FIRST_SNAPSHOT_SECONDS", 60)
    yield
    while dispatch._left_open:
        dispatch._left_open.pop().close()


@pytest.fixture
def claude(repo):
    make_files(repo, {"a": "a\n", "b": "b\n", "notes": "mine\n"})
    return Agent(repo)


def bash(root, command):
    subprocess.run(["bash", "-c", command], cwd=root, check=True)


def query(root, statement):
    with contextlib.closing(Database(str(root))) as database:
        return database.execute(statement)


def changed(root):
    return [turn.changed for turn, _ in journal_of(root)]


def undo_all(root, order="turn"):
    """Undo newest first, by the order in which the turns began (`turn`) or ended (`sequence`)."""
    with Session(root) as session:
        for (turn,) in query(root, f"SELECT turn FROM checkpoints WHERE listed ORDER BY {order} DESC"):
            assert session.undo(turn).ok


@contextlib.contextmanager
def running(root, command):
    with subprocess.Popen(["bash", "-c", command], cwd=root, stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("name", NAMES)
def test_a_command_is_a_turn_that_can_be_undone(claude, repo, name):
    agent, before = Harness(name, repo), tree_of(repo)
    call = agent.shell(command := "mkdir d && mv a d && echo more >> b")
    agent.send(call)
    bash(repo, command)
    assert agent.send(agent.ended(call)).note == ""
    assert changed(repo) == [["a", "b", "d/a"]]
    if name == "claude":
        assert "+more" in cortex(repo, "show", "1").stdout
    assert cortex(repo, "undo").returncode == 0
    assert tree_of(repo) == before


@pytest.mark.parametrize("mode", ["enforce", "off"])
def test_a_command_that_fails_is_covered(claude, repo, mode):
    make_files(repo, {f"{settings_directory()}/cortex.toml": f'mode = "{mode}"'})
    call = claude.begin("make")
    bash(repo, "rm a")
    claude.send(call | {"hook_event_name": "PostToolUseFailure", "error": "Exit code 2"})
    assert changed(repo) == [["a"]]


def test_commands_that_only_read_or_are_refused_take_no_checkpoint(claude, repo):
    assert claude.run("cat a | wc -l") == ""
    assert claude.send(claude.shell("git push --force")).action == "deny"
    assert query(repo, "SELECT turn FROM checkpoints UNION SELECT turn FROM commands") == []
    assert query(repo, "SELECT snapshot FROM workspace") == [(None,)]


def test_a_tracked_file_in_an_ignored_directory_is_covered(claude, repo):
    make_files(repo, {".gitignore": "vendor/\n", "vendor/7": "old", "vendor/PG_VERSION": ""})
    run_git(repo, "add", "-f", "vendor/7")
    call = claude.begin("make")
    make_files(repo, {"vendor/7": "new"})
    claude.end(call)
    assert changed(repo) == [["vendor/7"]]


def test_gits_state_is_restored_and_looking_at_it_is_no_change(claude, repo):
    bash(repo, "git add . && git commit -qm One && echo edited >> a")
    before = tree_of(repo), run_git(repo, "status", "-sb"), run_git(repo, "stash", "list")
    claude.run("git stash -q && git switch -qc other")
    claude.run("touch -c -d 2001-01-01 b; git status > /dev/null")
    assert query(repo, "SELECT turn FROM checkpoints WHERE listed") == [(1,)]
    undo_all(repo)
    assert (tree_of(repo), run_git(repo, "status", "-sb"), run_git(repo, "stash", "list")) == before


def test_a_directory_outside_the_snapshot_is_saved_if_named_and_else_reported(claude, repo):
    make_files(repo, {".gitignore": "assets/\n", "assets/PG_VERSION": "no snapshot copies a database"})
    before = tree_of(repo)
    assert claude.run("rm -r assets") == ""
    undo_all(repo)
    assert tree_of(repo) == before
    call = claude.begin("make clean")
    bash(repo, "rm -r assets")
    assert "Undo cannot restore" in (note := claude.end(call)) and "assets/" in note


def test_a_change_outside_the_workspace_is_named(claude, outside):
    make_files(outside, {f"{settings_directory()}/cortex.toml": 'reflexes.allow = ["touch *"]'})
    assert f"outside the workspace: {outside}/new" in claude.run(f"touch {outside}/new")


def test_a_snapshot_runs_none_of_the_projects_programs(claude, repo, tmp_path, monkeypatch):
    make_files(repo, {"bin/git": f"#!/bin/sh\ntouch {tmp_path}/ran\n", "node_modules/x": "", "kept/x": ""})
    (repo / "bin" / "git").chmod(0o755)
    run_git(repo, "add", "kept")
    run_git(repo, "config", "core.fsmonitor", f"{repo}/bin/git")
    monkeypatch.setenv("PATH", f"{repo}/bin:bin:{os.environ['PATH']}")
    claude.run("touch new")
    assert changed(repo) == [["new"]]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("first", [0, 1])
def test_parallel_commands_get_the_paths_that_they_name(claude, repo, first):
    before, texts = tree_of(repo), ["mkdir -p d; echo 1 > d/one; sed -i.bak s/a/A/ a", "mkdir -p d; touch d/two; rm b*"]
    calls = list(map(claude.begin, texts))
    bash(repo, ";".join(texts))
    claude.end(calls[first])
    claude.end(calls[1 - first])
    assert changed(repo) == [["a", "a.bak", "d/one"], ["b", "d/two"]]
    undo_all(repo)
    assert tree_of(repo) == before


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_calls_can_be_undone_newest_first(claude, repo, seed):
    chance, before, calls = random.Random(seed), tree_of(repo), []
    agents = [claude, Agent(repo, session="t"), Agent(repo, "gemini", "u")]
    for step in range(30):
        agent, path = chance.choice(agents), chance.choice(["a", "b", "d/c", "d/e/f"])
        write = f"mkdir -p ./{os.path.dirname(path)}; echo {step} > {path}"
        match chance.choice(["begin", "write", "write", "end", "edit"]) if calls else "begin":
            case "begin":
                calls.append((agent, agent.begin(f"make {step}")))
            case "write":
                bash(repo, chance.choice([write, write, f"rm -rf {path.partition('/')[0]}"]))
            case "end":
                agent, call = calls.pop(chance.randrange(len(calls)))
                agent.end(call)
            case "edit":
                agent.send(edit := agent.write(repo / path, "text"))
                bash(repo, write)
                agent.end(edit)
    for agent, call in calls:
        agent.end(call)
    assert query(repo, "SELECT turn FROM checkpoints WHERE ended IS NULL UNION SELECT turn FROM commands") == []
    undo_all(repo, "sequence" if seed % 2 else "turn")
    assert tree_of(repo) == before


def test_a_command_beside_programs(claude, repo):
    before = tree_of(repo)
    with Session(repo) as session:
        session.run("1")
        call = claude.begin("make")
        bash(repo, "echo command >> a")
        session.run("edit('a', 'command', 'program'); sh('touch temporary own')")
        bash(repo, "rm temporary")
        claude.end(call)
    assert changed(repo) == [[], ["a"], ["a", "own", "temporary"], ["temporary"]]
    assert journal_of(repo)[-1][0].code == "# Later changes by turn 2, Bash: make"
    undo_all(repo)
    assert tree_of(repo) == before


def test_an_unanswered_command_leaves_a_running_program_its_changes(claude, repo):
    claude.begin("make")
    with Session(repo) as session:
        code = "sh('touch own; until [ -e go ]; do sleep 0.01; done; rm go')"
        (program := threading.Thread(target=session.run, args=(code,))).start()
        eventually((repo / "own").exists)
        claude.run("touch b2")
        (repo / "go").touch()
        program.join()
    assert changed(repo) == [[], ["own"], ["b2"]]


def test_equal_commands_with_no_id_are_covered_until_the_last_result(claude, repo):
    cursor = Agent(repo, "cursor")
    call = cursor.begin("make")
    cursor.send(call)
    for path in "ab":
        (repo / path).unlink()
        cursor.end(call)
    assert changed(repo) == [["a", "b"]]


def test_a_second_report_of_a_call_changes_nothing(claude, repo):
    call = claude.begin("make")
    bash(repo, "rm a")
    claude.send(call)
    claude.end(call)
    bash(repo, "rm notes")
    claude.end(call)
    assert changed(repo) == [["a"]]


def test_an_undo_during_a_command_does_not_lose_the_rest(claude, repo):
    before, call = tree_of(repo), claude.begin("make")
    bash(repo, "rm a")
    assert cortex(repo, "undo").returncode == 0
    bash(repo, "rm b")
    claude.end(call)
    assert cortex(repo, "undo").returncode == 0
    assert tree_of(repo) == before


@pytest.mark.parametrize("then", ["Stop", "UserPromptSubmit", "another command", "another conversation"])
def test_a_command_with_no_result_keeps_its_changes_and_gets_no_later_edit(claude, repo, then):
    claude.begin("make")
    bash(repo, "echo made >> a")
    if then == "another command":
        claude.run("echo again >> a")
    elif then == "another conversation":
        Agent(repo, session="t").event("UserPromptSubmit")
    else:
        claude.event(then)
    make_files(repo, {"notes": "edited"})
    Agent(repo, session="t").run("rm b")
    if then != "another conversation":
        claude.event("Stop")
    assert (changed(repo)[0], changed(repo)[-1]) == (["a"], ["b"])
    undo_all(repo)
    assert [(repo / name).read_text() for name in ("a", "b", "notes")] == ["a\n", "b\n", "edited"]


def test_a_declined_command_is_not_given_what_it_cannot_have_changed(claude, repo):
    claude.begin("rm a && echo done > b")
    make_files(repo, {"notes": "edited"})
    claude.event("UserPromptSubmit")
    assert changed(repo) == [[]]


def test_a_declined_removal_is_not_given_edits_to_what_it_names(claude, repo):
    make_files(repo, {"docs/old": "old", "docs/gone": ""})
    claude.begin("rm -r docs")
    bash(repo, "echo edited > docs/old; touch docs/new; rm docs/gone")
    claude.event("UserPromptSubmit")
    assert changed(repo) == [["docs/gone"]]


def test_a_process_that_starts_with_the_stop_is_not_a_declined_commands(claude, repo, monkeypatch):
    monkeypatch.setattr(commands, "_AT_ONCE", 60)
    claude.begin("sed -i s/a/A/ a")
    with running(repo, "read line"):
        claude.event("Stop")
        make_files(repo, {"a": "edited"})
        claude.event("UserPromptSubmit")
    assert changed(repo) == [[]]


def test_what_a_command_seems_to_write_after_a_stop_needs_force(claude, repo, monkeypatch):
    monkeypatch.setattr(commands, "_AT_ONCE", -1)
    claude.begin("sed -i s/a/A/ a")
    with running(repo, "read line"):
        claude.event("Stop")
        time.sleep(0.05)  # more than a tick of the files' clock
        make_files(repo, {"a": "edited"})
    assert "--force" in cortex(repo, "undo").stderr
    assert (repo / "a").read_text() == "edited"


@pytest.mark.parametrize("then", ["result", "stop", "nothing", "mkdir", "another project"])
def test_a_command_that_deletes_the_workspace_can_be_undone(claude, repo, tmp_path, then):
    before, call = tree_of(repo), claude.begin("make clean")
    shutil.rmtree(repo)
    if then == "result":
        assert "make an empty one at the same path and run `cortex undo 1`" in claude.end(call)
    elif then == "mkdir":
        repo.mkdir()
        assert "does not cover" not in claude.end(call)
    elif then == "another project":
        make_files(repo, {"other": ""})
        assert "move the new directory aside" in claude.end(call)
        repo.rename(tmp_path / "aside")
    if then in ("result", "stop"):
        claude.event("Stop")
    assert "removed" not in {finding.outcome for finding in collect(is_explicit=True)}
    repo.mkdir(exist_ok=True)
    assert cortex(repo, "undo").returncode == 0
    assert tree_of(repo) == before


@pytest.mark.parametrize("how", ["deleted after a result", "deleted after a stop", "renamed"])
def test_an_empty_directory_gets_no_history_unless_a_command_deleted_the_project(claude, repo, tmp_path, how):
    claude.run("rm a")
    if how != "deleted after a result":
        claude.begin("make")
    if how == "deleted after a stop":
        claude.event("Stop")
    repo.rename(tmp_path / "renamed") if how == "renamed" else shutil.rmtree(repo)
    repo.mkdir()
    assert changed(repo) == []


def test_a_command_says_that_its_copies_exceed_the_limit(claude, repo, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "2")
    make_files(repo, {"data": os.urandom(3 << 20)})
    assert claude.run("mv data data.bin") == ""
    assert "history.max_mb (2) has room for: data.bin." in claude.run("rm data.bin")


def test_a_declined_edit_does_not_take_a_commands_change(claude, repo):
    claude.send(claude.write(repo / "a", "declined"))
    claude.run("sed -i s/a/A/ a")
    claude.event("Stop")
    assert changed(repo) == [[], ["a"]]


def test_a_result_after_the_next_prompt_still_counts(claude, repo):
    call = claude.begin("make")
    claude.event("UserPromptSubmit")
    bash(repo, "rm a")
    claude.end(call)
    assert changed(repo) == [["a"]]


def test_the_transcript_tells_when_a_command_was_interrupted(claude, repo, tmp_path):
    call = claude.begin("make")
    make_files(repo, {"a": "made"})
    result = {"type": "tool_result", "tool_use_id": call["tool_use_id"]}
    line = {"message": {"content": [result]}, "timestamp": datetime.now(UTC).isoformat()}
    make_files(tmp_path, {"transcript": f"{{}}\n{json.dumps(line)}\n"})
    time.sleep(0.1)  # more than the clock's slack
    make_files(repo, {"notes": "edited"})
    claude.event("UserPromptSubmit", transcript_path=str(tmp_path / "transcript"))
    assert changed(repo) == [["a"]]


def test_edits_long_after_a_harness_was_killed_are_the_users(claude, repo, monkeypatch):
    claude.begin("make > b")
    make_files(repo, {"a": "made"})
    started = journal_of(repo)[0][0].started
    monkeypatch.setattr(commands, "_PRESUMED_RUNNING", time.time() - started)
    time.sleep(0.3)
    make_files(repo, {"notes": "edited", "b": "edited"})
    with Session(repo) as session, pytest.raises(Exception, match="--force"):
        session.undo(1)
    assert changed(repo) == [["a", "b"]]


def test_edits_while_a_command_waits_for_approval_are_the_users(claude, repo, monkeypatch):
    monkeypatch.setattr(shell_calls, "_START_SLACK", 0)
    call = claude.begin("make")
    time.sleep(0.05)
    make_files(repo, {"notes": "edited"})
    time.sleep(0.05)
    bash(repo, "rm a")
    claude.end(call, duration_ms=0)
    assert changed(repo) == [["a"]]


@pytest.mark.parametrize(("command", "more"), [("./job", {"run_in_background": True}), ("./job &", {})])
def test_a_background_command_is_followed_until_it_ends(claude, repo, command, more):
    call = claude.begin(command, **more)
    with running(repo, "read line; echo late > late") as job:
        claude.end(call)
        claude.run("rm a")
        job.communicate(b"\n")
    claude.run("rm b")
    make_files(repo, {"notes": "edited"})
    claude.event("Stop")
    assert changed(repo) == [["late"], ["a"], ["b"]]


def test_after_a_stop_a_background_command_gets_only_what_it_names(claude, repo):
    call = claude.begin("./serve > log &")
    with running(repo, "read line"):
        claude.end(call)
        claude.event("Stop")
        make_files(repo, {"log": "a request", "notes": "edited"})
        claude.event("UserPromptSubmit")
        other = claude.begin("make")
        make_files(repo, {"log": "two requests", "a": "made"})
        claude.end(other)
    assert changed(repo) == [["log"], ["a"]]


def test_a_command_whose_jobs_have_ended_is_not_followed(claude, repo):
    claude.run("sh -c 'rm a' & $(which true) & wait")
    make_files(repo, {"notes": "edited"})
    claude.event("Stop")
    assert changed(repo) == [["a"]]


def test_a_snapshot_that_is_too_slow_is_no_baseline_and_is_finished_elsewhere(claude, repo, monkeypatch):
    claude.run("ls")
    has_begun, scan, threads = threading.Event(), Scanner.scan, set(threading.enumerate())
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_STORE_SECONDS", 1.5)
        patch.setattr(Scanner, "scan", lambda *args: has_begun.wait() and scan(*args))
        call = claude.begin("make")
        (helper,) = descendants("catch_up")
        bash(repo, "rm a")
        has_begun.set()
        for thread in set(threading.enumerate()) - threads:
            thread.join()
    eventually(lambda: is_gone(helper))
    bash(repo, "rm b")
    assert "does not cover the command of turn 2" in claude.end(call)
    assert "does not cover the command of turn 2" in cortex(repo, "show", "2").stdout
    assert claude.run("rm notes") == ""
    assert changed(repo) == [[], [], ["notes"]]


def test_the_first_prompt_takes_the_first_snapshot(claude, repo):
    claude.event("UserPromptSubmit")
    assert query(repo, "SELECT snapshot IS NOT NULL FROM workspace") == [(1,)]


def test_a_locked_store_lets_the_command_run_and_says_so(claude, repo, monkeypatch):
    monkeypatch.setattr(resources, "_BUSY_MILLISECONDS", 1)
    with contextlib.closing(Database(str(repo))) as other, other.transaction():
        assert claude.send(first := claude.shell("make")).action == "pass"
        assert "may not cover" in claude.run("rm a")
    assert "does not cover" in claude.end(first)


def test_the_home_directory_is_not_copied(home):
    agent = Agent(home)
    agent.event("UserPromptSubmit")
    assert "does not cover" in agent.run("touch new")
    assert query(home, "SELECT snapshot FROM workspace") == [(None,)]


def test_a_plain_undo_names_the_uncovered_command_that_it_passes_over(claude, repo, monkeypatch):
    from cortex.history.native import commands

    claude.run("rm a")
    start = commands.start
    with monkeypatch.context() as patch:
        patch.setattr(commands, "start", lambda *args: start(*args[:-1], deadline=0))  # the snapshot comes too late
        claude.run("rm b")
    assert "have no checkpoint, so what they changed stays: 2" in cortex(repo, "undo").stdout
    assert [(repo / name).exists() for name in "ab"] == [True, False]
