"""What an earlier Cortex stored must go on working. Each directory here was made by remake.py, and never changes."""

import contextlib
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from cortex import CortexError, Session
from cortex.agents import repository
from cortex.agents.engine import records
from cortex.agents.engine.engine import Engine
from cortex.config import loading
from cortex.config.directories import data_directory
from cortex.config.paths import project_directory
from cortex.config.trust.policy import AcceptedPolicy
from cortex.fabric import project_fabric
from cortex.history import snapshots
from cortex.install import probes
from cortex.policy.engine import PolicyEngine
from cortex.store.contents import Contents
from cortex.store.database import Database
from cortex.types import Operation
from hook_payloads import Harness, journal_of
from saved_agents import ended, started_steps, trail
from support import CHECKOUT, cortex, make_files, needs, tree_of, value

VERSIONS = sorted(Path(__file__).parent.glob("v*"))


def unpacked(directory):
    files = {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    return {
        name.removesuffix(".gz"): gzip.decompress(data) if name[-3:] == ".gz" else data for name, data in files.items()
    }


@pytest.fixture(params=VERSIONS, ids=lambda directory: directory.name)
def old(request, home, monkeypatch):
    """The project, with its data in place."""
    root = home / "project"
    for part, place in {"project": root, "records": project_directory(str(root)), "agents": repository.root()}.items():
        make_files(place, unpacked(request.param / part))
    for path in root.rglob("*"):
        path.chmod(0o755 if path.is_dir() or path.name == "a.txt" else 0o644)
    # Otherwise the fixtures would expire as they age.
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "1000000")
    monkeypatch.setenv("CORTEX_FABRIC_HALF_LIFE_DAYS", "1000000000")
    return root


@pytest.fixture(params=VERSIONS, ids=lambda directory: directory.name)
def second(request, root, monkeypatch):
    """The second project, with its data in place."""
    make_files(root, unpacked(request.param / "second/project"))
    make_files(project_directory(str(root)), unpacked(request.param / "second/records"))
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "1000000")
    return root


def data_of(root):
    return Path(project_directory(str(root)))


def test_a_project_finds_its_data_in_the_same_place():
    assert os.path.relpath(project_directory("/srv/my shop"), data_directory()) == "projects/my_shop-ec3c9a43f1b3"


@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_no_fixture_names_a_real_directory(directory):
    paths = rb"/(?:home|Users|root|tmp|var|private)/|" + re.escape(os.fsencode(f"{CHECKOUT}/"))
    assert [name for name, data in unpacked(directory).items() if re.search(paths, data)] == []


def test_state_loads_with_the_sdks_results(old):
    expected = {
        "sorted(state.plain.items())": (
            "[('bytes', b'\\xff'), ('date', datetime.date(2020, 1, 2)), ('list', [1, 2.5, None]), ('set', {'a'})]"
        ),
        "state.path.suffix, state.counter.most_common(1)": "('.txt', [('a', 2)])",
        "state.own[0].y, state.own[1].name, state.own[2].size, state.own[3]['new']": "(2, 'RED', 3, [0])",
        "state.stat.size, state.stat.is_file": "(8, True)",
        "state.match.file, state.match.line, state.match.text, *state.match.before": "('a.txt', 2, 'two', 'one')",
        "state.completed.ok, state.completed.stderr, state.completed.tests.total": "(True, 'note\\n', 2)",
        "state.tests.runner, state.tests.passed, state.tests.ok": "('pytest', 2, True)",
        "state.commit.author, state.commit.subject": "('Ada', 'First')",
        "state.status.branch, state.status.modified": "('main', [])",
        "state.job.name, state.waited.matched, state.waited.stdout": "('server', True, 'ready\\n')",
        "state.record.response, state.record.hits": "('coder', 9)",
        "isinstance(state.denied, Denied), bool(state.denied.rule and state.denied.reason)": "(True, True)",
        "isinstance(state.failed, CommandFailed), state.failed.returncode": "(True, 3)",
    }
    with Session(old, id="chat") as session:
        assert value(session, "{code: repr(eval(f'({code})')) for code in inputs}", inputs=expected) == expected


def test_rarer_values_in_state_load(second):
    expected = {
        "state.task, state.level + 1, state.pair": "(Task(name='ship', tags=('a',)), 3, Pair(left=1, right=2))",
        "state.kind('a', ()) < state.task, state.function('abc'), state.keys_view": "(True, 3, ['a'])",
        "state.binary.stdout_bytes, state.unread.exit_code, state.unread.tests.failed": "(b'\\xff', 1, 1)",
        "state.failing.failing, state.failing.total": "(['t.py::test_a'], 3)",
        "[match.line for match in sorted(state.matches)]": "[1, 4, 5]",
        "type(state.transaction) is type(transaction())": "True",
    }
    with Session(second, id="chat") as session:
        assert value(session, "{code: repr(eval(f'({code})')) for code in inputs}", inputs=expected) == expected


def test_a_program_that_defines_its_class_again_gets_the_methods_back(second):
    program = """
        import dataclasses

        @dataclasses.dataclass(frozen=True)
        class Task:
            name: str
            tags: tuple

            def shout(self):
                return self.name.upper()

        state.task.shout()
    """
    with Session(second, id="chat") as session:
        assert value(session, program) == "SHIP"


def test_trusted_settings_and_servers_stay_trusted(second):
    loaded = loading.load(str(second), {})
    assert (loaded.settings.appetite, list(loaded.settings.mcpServers)) == ("bold", ["db"])


def test_the_log_lists_the_old_turns(old):
    turns = {turn["turn"]: turn for turn in json.loads(cortex(old, "log", "--json", "-n", "100").stdout)}
    assert list(turns) == list(range(len(turns), 0, -1))
    assert (turns[2]["session"], turns[2]["status"]) == ("chat", "ok")
    assert {"a.txt", "new.txt", "large.txt"} <= set(turns[2]["changed"])


def test_the_journal_is_read_and_goes_on(old):
    turn, operations = journal_of(old)[1]
    assert (turn.session, turn.status, [one.kind for one in operations]) == ("chat", "ok", ["write", "shell"])
    shown = json.loads(cortex(old, "show", "2", "--json").stdout)["diff"]
    assert "-two\n+2\n" in shown
    count = len(journal_of(old))
    with Session(old) as session:
        result = session.run("output(2)[-13:]")
    assert (result.value, result.turn) == ("line\nthe end\n", count + 1)
    assert journal_of(old)[-2][0].status == "interrupted"


def test_a_turn_is_undone_and_so_is_an_undo(old):
    with Session(old, id="chat") as session:
        assert session.undo(2).ok
        assert session.undo(6).changed == ["built"]
    assert ((old / "a.txt").read_text(), (old / "a.txt").stat().st_mode & 0o777) == ("one\ntwo\n", 0o644)
    assert (old / "large.txt").read_text() == "x" * (2 << 20)
    assert (old / "docs/b.txt").read_text() == "packed\n" * 100
    assert [(old / name).exists() for name in ("new.txt", "notes", "built")] == [False, False, True]


def test_a_harnesss_own_call_is_undone(old):
    (turn,) = [turn.turn for turn, _ in journal_of(old) if "native" in turn.session]
    assert cortex(old, "undo", str(turn)).returncode == 0
    assert not (old / "native.txt").exists()


def test_the_snapshot_is_read(old):
    """Directly, since a scan would quietly start afresh."""
    with contextlib.closing(Database(str(old))) as database:
        contents = Contents(database)
        top = snapshots.load(database.execute("SELECT snapshot FROM workspace")[0][0], contents)
        assert contents.read(snapshots.look_up(top, "notes/b.txt").content) == b"packed\n" * 100


def test_the_monitor_goes_on_counting_and_tracing(old):
    names = ("trace.jsonl", "dataset.jsonl")
    before = [(data_of(old) / name).read_text() for name in names]
    metrics = json.loads((data_of(old) / "metrics.json").read_text())
    assert "no luck" in cortex(old, "replay", "--session", "looping").stdout
    with Session(old, id="looping") as session:
        assert "failed the same way 4 times" in session.run("print(sh('echo error: no luck; exit 1'))").text
    for name, text in zip(names, before, strict=True):
        now = (data_of(old) / name).read_text()
        assert now.startswith(text) and now != text
        first, last = (json.loads(part.splitlines()[0]) for part in (text, now[len(text) :]))
        assert last.keys() >= first.keys() >= {"format"}
    newer = json.loads((data_of(old) / "metrics.json").read_text())
    assert newer.keys() >= metrics.keys() >= {"format"}
    assert newer["evaluations"] > metrics["evaluations"] > 0


def test_trust_holds_and_a_change_still_waits(old):
    (old / "audit").mkdir()
    with PolicyEngine(str(old)) as guard:
        commands = ("sudo ls", "make deploy", "make clean", "make audit")
        actions = [guard.judge(Operation("shell", command=command)).action for command in commands]
    assert actions == ["pass", "deny", "pass", "pass"]
    assert (old / "audit/seen").read_text() == "yes"
    assert list(AcceptedPolicy(str(old)).proposed()) == ["cortex.toml"]


def test_the_fabric_serves_hints_and_runs_programs(old):
    with project_fabric(old) as fabric:
        hit = fabric.lookup("R", {"lang": "en"})
    assert (hit.response, hit.hardened) == ("coder", True)
    with Session(old) as session:
        assert "\n  touch built" in session.run("print(sh('sh check.sh'))").text
        assert session.run("programs.run('double', word='a'); programs.run('shared', word='b')").output == "aa\nbb\n"
        assert {one["description"] for one in value(session, "programs.list()")} == {"Say it twice"}


def test_the_fabrics_export_is_imported(old, root):
    assert cortex(root, "fabric", "import", old / "export.json").returncode == 0
    with project_fabric(root) as fabric, Session(root) as session:
        assert [one.response for kind in "RE" for one in fabric.reflexes(kind)] == ["coder", ["touch built"]]
        assert session.run("programs.run('double', word='a')").output == "aa\n"


def test_runs_are_read_and_the_unfinished_one_resumes(old):
    (old / "go").touch()
    (earlier,), (job,), (inner,) = map(records.ids, ("last", "job", "inner"))
    with Engine() as engine:
        assert (engine.run(earlier).status, engine.run(job).status) == ("succeeded", "running")
        assert engine.events(earlier)[-1]["type"] == "run_finished"
        assert engine.start("last", idempotency_key="once") == earlier
        with engine.serve():
            run = ended(job)
            assert (run.status, run.output, ended(run.chain[0].run_id).status) == (
                "succeeded",
                "given kept",
                "succeeded",
            )
    assert trail(old) == ["last", "first", "second", "held", "held", "last"]
    assert started_steps(inner) == ["second", "wait", "wait"]


def test_committed_hooks_still_guard_and_are_removed_without_a_manifest(old, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
    (hook,) = json.loads((old / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"]
    payload = {"hook_event_name": "PreToolUse", "session_id": "chat", "tool_use_id": "1", "tool_name": "Bash"}
    payload |= {"cwd": str(old), "tool_input": {"command": "make deploy"}}
    done = subprocess.run(hook["command"], shell=True, cwd=old, input=json.dumps(payload).encode(), capture_output=True)
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert cortex(old, "uninstall", "--yes").returncode == 0
    for name in (".mcp.json", ".claude/settings.json", ".opencode/plugins/cortex.js"):
        assert not (old / name).exists()


@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_the_manifest_of_an_install_still_tells_what_was_there_before(directory, home):
    make_files(home, {"wired/cortex.toml": "", "wired/.mcp.json": (directory / "project/.mcp.json").read_bytes()})
    make_files(data_directory(), {"wiring.json": (directory / "wiring.json").read_text().replace("$HOME", str(home))})
    assert cortex(home / "wired", "uninstall", "--yes").returncode == 0
    assert json.loads((home / "wired/.mcp.json").read_text()) == {}


@pytest.fixture(params=[f"{one.name}/installed/{scope}" for one in VERSIONS for scope in ("project", "user")])
def installed(request, home, monkeypatch):
    """A home directory in which Cortex was installed for every harness. Returns the scope and the settings files."""
    program = Path(sys.executable).with_name("cortex")
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.defpath}")
    for name in ("CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME"):
        monkeypatch.delenv(name, raising=False)
    files = {
        name: data.decode().replace("$CORTEX", str(program)).replace("$HOME", str(home))
        for name, data in unpacked(Path(__file__).parent / request.param).items()
    }
    make_files(home, files | {"project/cortex.toml": ""})
    return Path(request.param).name, files


def tables_in(files):
    """Every JSON object and TOML table in these files, at any depth."""
    parsers = {".json": json.loads, ".toml": tomllib.loads}
    pending = [parse(text) for name, text in files.items() if (parse := parsers.get(Path(name).suffix))]
    while pending:
        if isinstance(item := pending.pop(), dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "copilot", "cursor", "windsurf"])
def test_installed_hook_commands_still_give_verdicts(installed, home, name):
    harness = Harness(name, home / "project")
    lines = [table.get("command") or table.get("bash") or "" for table in tables_in(installed[1])]
    event = "(?:[pP]reToolUse|BeforeTool|pre_run_command)"
    (line,) = [line for line in lines if re.search(f"hook --agent {name} --event {event}", line)]

    def is_refused(command):
        payload = json.dumps(harness.shell(command))
        done = subprocess.run(line, shell=True, cwd=harness.root, input=payload, capture_output=True, text=True)
        return done.returncode == 2 if name == "windsurf" else '"deny"' in done.stdout

    assert (is_refused("git push --force origin main"), is_refused("ls")) == (True, False)


def test_installed_server_commands_still_start(installed):
    commands = {(table["command"], *table["args"]) for table in tables_in(installed[1]) if "args" in table}
    assert {probes.server(command) for command in commands} == {""}


@needs("node")
def test_the_installed_opencode_plugin_still_works(installed, home):
    (text,) = [text for name, text in installed[1].items() if name.endswith("cortex.js")]
    script = """
        const plugin = await Cortex({ directory: process.cwd() });
        const call = [{ sessionID: "a", callID: "1", tool: "bash" }, { args: { command: "git push -f origin main" } }];
        const refusal = await plugin["tool.execute.before"](...call).catch((error) => error.message);
        console.log(JSON.stringify([refusal, await plugin.tool.code_mode.execute({ code: "6 * 7" }, call[0])]));
    """
    make_files(home, {"driver.mjs": text + script})
    done = subprocess.run(["node", home / "driver.mjs"], cwd=home / "project", capture_output=True, check=True)
    refusal, result = json.loads(done.stdout)
    assert "force" in refusal and "42" in result


def test_uninstall_removes_all_that_was_installed(installed, home):
    assert cortex(home / "project", "uninstall", "--scope", installed[0], "--yes").returncode == 0
    assert [name for name, (_, content) in tree_of(home).items() if content] == [".gitconfig"]
    assert list(tree_of(home / "project")) == ["cortex.toml"]


def open_events(_):
    with Engine() as engine:
        engine.events(records.ids("last")[0])


def import_export(root):
    done = cortex(root, "fabric", "import", "export.json")
    if done.returncode == 2:
        raise CortexError(done.stderr)


@pytest.mark.parametrize(
    ("pattern", "use", "words"),
    [
        ("history.db", lambda root: Session(root).run("1"), "history.db was written by a newer Cortex"),
        ("fabric.db", lambda root: project_fabric(root).reflexes(), "fabric.db was written by a newer Cortex"),
        ("runs.db", lambda _: Engine(), "runs.db holds runs in format-99, which needs a newer Cortex"),
        ("trust.json", lambda root: loading.load(str(root), {}), "trust.json was written by a newer Cortex"),
        ("ledger.json", lambda root: AcceptedPolicy(str(root)), "ledger.json was written by a newer Cortex"),
        ("export.json", import_export, "export.json: its format is 99"),
        (
            "job/agent.json",
            lambda _: repository.load("job"),
            "job is not valid:\n  format: the definition was written by a newer Cortex",
        ),
        ("last-*.json", open_events, "last-.*json was written by a newer Cortex"),
        ("last-*.jsonl", open_events, "log of last-.* was written by a newer Cortex"),
    ],
)
def test_a_newer_format_is_refused_by_name_and_left_alone(old, home, pattern, use, words):
    (path,) = home.rglob(pattern)
    if path.suffix == ".db":
        statement = "UPDATE application_versions SET version_name = 'format-99'"
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement if pattern == "runs.db" else "PRAGMA user_version = 99")
    else:
        found = json.loads(path.read_text().splitlines()[0] if path.suffix == ".jsonl" else path.read_text())
        assert found["format"] >= 1
        # Any key may have another shape by then.
        shapeless = {key: [] if key == "reflexes" else 0 for key in found}
        path.write_text(json.dumps(shapeless | {"format": 99}) + "\n")
    before = path.read_bytes()
    with pytest.raises(CortexError, match=words):
        use(old)
    assert path.read_bytes() == before
