import contextlib
import json
import os
import re
import shlex
import shutil
import sqlite3
import sys

import pytest

from cortex import Session
from cortex.config.settings import Settings
from cortex.config.trust.policy import TrustedSettings
from cortex.hooks import NAMES
from cortex.install import diagnostics, installer, probes, stores, trial
from cortex.install.doctor import examine_project
from cortex.install.plan import Plan
from cortex.sandbox import backends
from support import CHECKOUT, cortex, make_files, tree_of

# What Codex 0.177.3 lists for this entry.
APPROVED = (
    "sh -c 'if test -x ~/.local/share/cortex/bin/cortex; then ~/.local/share/cortex/bin/cortex hook --agent codex "
    "--event PreToolUse; elif hash cortex 2>&-; then cortex hook --agent codex --event PreToolUse; fi; exit 0'",
    "sha256:b90dca08a2448e85a4c599a69291c6dfd55acb435ebfdd26d1ecd1dd507e70ed",
)


def install(root, *names, scope="project"):
    installer.install(plan := Plan(str(root)), names, scope, str(root))
    plan.apply()


def doctor(directory, *names):
    done = cortex(directory, "doctor", "--json", *(word for name in names for word in ("--agent", name)))
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    return report


def messages(report):
    return {agent["name"]: " | ".join(item["message"] for item in agent["findings"]) for agent in report["agents"]}


def diagnosed(name, root):
    return " | ".join(
        finding.message for finding in diagnostics.find(diagnostics.HarnessSettings(name, "project", str(root)))
    )


def change(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def test_an_installed_project_is_tried_and_left_as_it_was(repo, monkeypatch):
    make_files(repo, {"cortex.toml": "[limits]\ntimeout = 5\n"})
    monkeypatch.setenv("CORTEX_APPETITE", "cautious")
    install(repo, *NAMES)
    before = tree_of(repo)
    report = doctor(repo)
    assert report["server"] and report["hook"] and report["search"].startswith("ripgrep")
    assert report["settings"]["limits.timeout"] == {"value": 5, "source": str(repo / "cortex.toml")}
    assert report["settings"]["appetite"] == {"value": "cautious", "source": "CORTEX_APPETITE"}
    assert all(agent["wired"] and agent["can"]["deny"] for agent in report["agents"])
    assert {name for name, text in messages(report).items() if text} == {"codex", "gemini", "copilot"}
    assert "does not work" not in str(report)
    assert tree_of(repo) == before and cortex(repo, "log", "--json").stdout.strip() == "[]"


def test_the_text_gives_each_fix(repo):
    install(repo, "claude")
    make_files(repo, {"src/a": "", ".cursorrules": ""})
    done = cortex(repo / "src", "doctor")
    assert done.returncode == 0
    assert "`cortex install --agent claude --scope user`" in done.stdout
    assert "`cortex install --agent cursor`" in done.stdout


def test_commands_that_do_not_reach_cortex_are_found(repo, off_path):
    install(repo, "claude", "opencode")
    off_path()
    found = messages(doctor(repo, "claude", "opencode"))
    assert "let a force-push through" in found["claude"] and "server in .mcp.json does not work" in found["claude"]
    assert "does not work" in found["opencode"]
    cortex(repo, "install")
    assert doctor(repo, "claude", "opencode")["ok"]


def test_altered_entries_are_reported_and_never_run(repo, tmp_path):
    install(repo, *NAMES)
    change(repo / ".claude/settings.json", "; then ~", f"; then :; fi; : > {tmp_path}/ran; if :; then ~")
    change(repo / ".mcp.json", "; exec cortex", f"; : > {tmp_path}/ran; exec cortex")
    change(repo / ".cursor/hooks.json", '"timeout": 30', '"matcher": "Shell"')
    change(repo / ".cursor/hooks.json", '"stop"', '"sessionEnd"')
    change(repo / ".codex/config.toml", "startup_timeout_sec = 30", "enabled = false")
    change(repo / ".opencode/plugins/cortex.js", "30_000", "1")
    change(repo / ".gemini/settings.json", "{", "{{")
    make_files(repo, {".devin/hooks.json": "{}"})
    found = messages(doctor(repo))
    assert found["claude"].count("was not tried") == 2 and not (tmp_path / "ran").exists()
    assert "no hook for stop" in found["cursor"] and "match Shell" in found["cursor"]
    assert "server is turned off" in found["codex"]
    assert "not this Cortex's plugin" in found["opencode"]
    assert "line 1 column 2" in found["gemini"]
    assert ".devin/hooks.json takes the place of" in found["windsurf"]


@pytest.mark.parametrize(
    ("name", "file", "content", "expected"),
    [
        ("claude", ".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks in ~/.claude/settings.json"),
        ("claude", ".claude/settings.json", '{"disabledMcpjsonServers": ["cortex"]}', "the server is turned off"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n", "features.hooks"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "hooksConfig.enabled"),
        ("gemini", ".gemini/settings.json", '{"mcp": {"allowed": ["db"]}}', "leaves the server out"),
        ("copilot", ".copilot/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
    ],
)
def test_switches_are_spotted(repo, home, name, file, content, expected):
    install(repo, name)
    assert expected not in diagnosed(name, repo)
    make_files(home, {file: content})
    assert expected in diagnosed(name, repo)


@pytest.mark.parametrize(
    ("name", "file", "start", "is_read"),
    [
        ("claude", ".claude/settings.json", "// c\n{", False),
        ("claude", ".claude/settings.json", '\ufeff{"url": "http://a,]",', True),
        ("codex", ".codex/hooks.json", "\ufeff{", False),
        ("gemini", ".gemini/settings.json", "// c\n{", True),
        ("gemini", ".gemini/settings.json", '{"a": [1,],', False),
    ],
)
def test_syntax_that_the_client_does_not_take(repo, name, file, start, is_read):
    install(repo, name)
    change(repo / file, "{", start)
    assert ("does not read" not in diagnosed(name, repo)) == is_read


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "expected"),
    [
        ("claude", ".claude/settings.json", '"timeout": 30', '"timeout": 0.01', "only 0.01 s"),
        ("codex", ".codex/hooks.json", '"timeout": 30', '"timeout": "30"', "not a number"),
        ("gemini", ".gemini/settings.json", '"timeout": 30000', '"timeout": 30', "only 0.03 s"),
        ("copilot", ".github/hooks/cortex.json", '"timeoutSec": 30', '"timeoutSec": 2', "only 2 s"),
        ("cursor", ".cursor/hooks.json", '"version": 1,', "", 'no valid "version"'),
    ],
)
def test_hooks_that_cannot_work(repo, name, file, old, new, expected):
    install(repo, name)
    assert expected not in diagnosed(name, repo)
    change(repo / file, old, new)
    assert expected in diagnosed(name, repo)


@pytest.mark.parametrize(
    ("where", "files", "options", "advised"),
    [
        ("repo", {}, [], "cortex init --agent NAME"),
        ("repo", {"CLAUDE.md": ""}, [], "cortex init"),
        ("repo", {}, ["--agent", "codex"], "cortex init --agent codex"),
        ("home", {".claude/notes": ""}, [], "cortex init --scope user"),
    ],
)
def test_with_nothing_installed_it_advises_a_command_that_works(request, where, files, options, advised):
    make_files(directory := request.getfixturevalue(where), files)
    text = cortex(directory, "doctor", *options).stdout
    assert f"Run `{advised}`" in text.splitlines()[-1]
    for command in set(re.findall(r"Run `cortex (.*?)`", text)):
        done = cortex(directory, *command.replace("NAME", "gemini").split(), "--yes")
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("confinement", ["on", "off"])
def test_the_sandboxs_guarantees_are_shown(repo, monkeypatch, confinement):
    monkeypatch.setenv("CORTEX_CONFINEMENT", confinement)
    guarantees = doctor(repo, "claude")["guarantees"]
    assert guarantees == backends.select(Settings(confinement=confinement)).guarantees._asdict()
    (line,) = re.findall(r"^Guarantees +(.*)", cortex(repo, "doctor", "--agent", "claude").stdout, re.MULTILINE)
    stopped, _, possible = line.partition("commands can still: ")
    assert "write outside the allowed directories" in (stopped if guarantees["writes"] else possible)
    assert ("commands cannot" in line) == any(guarantees.values())


def test_copilot_obeys_claude_codes_switch(repo):
    install(repo, "copilot")
    make_files(repo, {".claude/settings.local.json": '{"disableAllHooks": true}'})
    assert "disableAllHooks in .claude/settings.local.json" in diagnosed("copilot", repo)


def test_trust_clears_the_findings(repo, home):
    install(repo, "gemini", "copilot")
    trust = {".gemini/trustedFolders.json": {str(repo.parent): "TRUST_FOLDER"}}
    trust[".copilot/config.json"] = {"trustedFolders": [str(repo)]}
    make_files(home, {name: json.dumps(content) for name, content in trust.items()})
    assert diagnosed("gemini", repo) == diagnosed("copilot", repo) == ""
    change(home / ".gemini/trustedFolders.json", "{", f'{{"{repo}": "DO_NOT_TRUST", ')
    assert "not trusted" in diagnosed("gemini", repo)


def test_codex_approves_a_hook_only_in_its_present_form(repo, home):
    install(repo, "codex")
    entry = {"type": "command", "command": APPROVED[0], "timeout": 30}
    (hooks := repo / ".codex/hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [entry]}]}}))
    state = f'[hooks.state."{hooks}:pre_tool_use:0:0"]\ntrusted_hash = "{APPROVED[1]}"\n'
    make_files(home, {".codex/config.toml": f'[projects."{repo}"]\ntrust_level = "trusted"\n{state}'})
    assert diagnosed("codex", repo) == ""
    change(hooks, '"timeout": 30', '"timeout": 31')
    assert "not approved" in diagnosed("codex", repo)


@pytest.mark.parametrize(
    ("settings", "level", "expected"),
    [
        ("mode = 3", "problem", "cannot be read"),
        ('mode = "observe"', "warning", "stop nothing"),
        ('confinement = "off"', "warning", "does not confine"),
        ('confinement = "off"\nrequire_confinement = true', "problem", "no program runs"),
    ],
)
def test_settings_that_weaken_or_stop_cortex(repo, home, settings, level, expected):
    make_files(home, {"cortex/cortex.toml": settings})
    assert [item.level for item in examine_project(str(repo)).findings if expected in item.message] == [level]


def test_secrets_are_not_shown_and_a_hooks_error_is(repo, home):
    make_files(home, {"cortex/cortex.toml": '[mcpServers.db]\ncommand = "db"\nenv = {KEY = "hunter2"}\n'})
    cortex(repo, "hook", "--agent", "claude", stdin="not json")
    found = examine_project(str(repo))
    assert found.settings["mcpServers"].value == ["db"] and "hunter2" not in repr(found)
    assert any("a hook recently failed" in item.message for item in found.findings)


def test_a_server_that_never_answers_is_ended(monkeypatch):
    monkeypatch.setattr(probes, "TIMEOUT_SECONDS", 0.2)
    assert probes.server(["sh", "-c", "sleep 600"]) == "no answer in 0.2 s"


def problems(findings):
    return " | ".join(f"{item.message} {item.fix}" for item in findings if item.level == "problem")


def test_a_program_is_tried_and_the_stores_are_checked(repo, home):
    cortex(repo, "run", "-c", "write('a', 'x')")
    report = doctor(repo, "claude")
    assert report["trial"] == dict.fromkeys(["command", "git", "search", "write", "rename", "undo"], True)
    history = next(home.rglob("history.db"))
    assert report["ok"] and report["stores"][str(history)]

    history.write_bytes(b"not a database" * 100)
    done = cortex(repo, "doctor", "--agent", "claude")
    assert done.returncode == 1 and "faulty: history.db" in done.stdout
    assert f"{history} is damaged: file is not a database" in done.stdout and "move it away" in done.stdout
    history.rename(home / "old.db")
    assert doctor(repo, "claude")["ok"]


def test_a_missing_program_is_named_with_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    tried = trial.run("on")
    assert [step for step, works in tried.works.items() if not works] == ["git"]
    assert "git: command not found" in problems(tried.findings) and "Install git" in problems(tried.findings)


def test_a_python_that_cannot_start_commands_fails_the_trial(tmp_path, monkeypatch):
    """The server and the hook still work on such a Python, so only the trial can notice."""
    broken = tmp_path / "python"
    code = "import sys, cortex.sandbox.supervisor as s, cortex.__main__ as m; del s.Supervisor.start; m.main()"
    broken.write_text(f'#!/bin/sh\nshift 3\nexec {sys.executable} -c {shlex.quote(code)} "$@"\n')
    broken.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(broken))
    tried = trial.run("on")
    assert not tried.works["command"] and "cannot run a command" in problems(tried.findings)
    assert f"install --force-reinstall {CHECKOUT}" in problems(tried.findings)


def execute(statement):
    def damage(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(statement)

    return damage


def overwrite_a_page(path):
    with path.open("r+b") as file:
        file.seek(4096 * 3)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize(
    ("store", "damage", "message"),
    [
        ("history.db", overwrite_a_page, "is damaged"),
        ("history.db", lambda path: os.truncate(path, 5000), "is damaged"),
        ("history.db", execute("DROP TABLE changes"), "lacks the tables changes"),
        ("history.db", execute("UPDATE contents SET data = x'00' WHERE packing = 0"), "missing or altered"),
        ("history.db", lambda path: shutil.rmtree(path.parent / "contents"), "do not undo large in turn 1"),
        ("history.db", execute("PRAGMA user_version = 99"), "newer Cortex (format 99)"),
        ("fabric.db", overwrite_a_page, "cortex fabric import"),
        ("trust.json", lambda path: path.write_text("{"), "run `cortex trust` again"),
        ("ledger.json", lambda path: path.write_text('{"accepted": 1}'), "is damaged"),
        ("wiring.json", lambda path: path.write_text("[]"), "not a JSON object"),
        ("runs.db", lambda path: path.write_text("rubbish" * 100), "Queued runs go"),
        ("agent.json", lambda path: make_files(path.parent, {"runs/job-1.json": ""}), "runs/job-1.json"),
    ],
)
def test_each_damaged_store_is_named_with_its_fix_and_left_alone(repo, home, store, damage, message):
    make_files(repo, {"small": "text", "large": "x" * 2_000_000, "cortex.toml": 'appetite = "bold"'})
    make_files(home, {"cortex/agents/job/agent.json": '{"prompt": "x"}', "cortex/agents/.engine/runs.db": ""})
    install(repo, "claude")
    TrustedSettings().write(str(repo))
    with Session(repo) as session:
        assert session.run("write('small', ''); sh('> large'); programs.save('one', '1', 'One')").ok
    sound = stores.examine(str(repo)).sound
    assert all(sound.values()) and store in map(os.path.basename, sound)

    damage(path := next(home.rglob(store)))
    before, checked = path.read_bytes(), stores.examine(str(repo))
    assert [name for name, is_sound in checked.sound.items() if not is_sound] == [str(path)]
    assert message in problems(checked.findings) and path.read_bytes() == before
