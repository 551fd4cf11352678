"""`shell.activate`: commands find the project's own tools first."""

import os

from cortex import Session
from support import make_files, value


def make_tools(root, tools):
    make_files(root, {path: f"#!/bin/sh\n{script}\n" for path, script in tools.items()})
    for path in tools:
        (root / path).chmod(0o755)


def test_every_way_to_start_a_command_finds_the_projects_tools(session, root):
    assert value(session, "sh('echo $PATH').stdout") == os.environ["PATH"] + "\n"
    make_tools(root, {".venv/bin/python3": "echo venv $VIRTUAL_ENV", "node_modules/.bin/jest": "echo jest"})
    code = """
import subprocess
[sh('python3').stdout, sh(['jest']).stdout, subprocess.check_output(['jest'], text=True), os.popen('jest').read(),
 sh.start('jest').wait().stdout, sh('jest', cwd='/').stdout]
"""
    assert value(session, code) == [f"venv {root}/.venv\n", *["jest\n"] * 5]


def test_the_nearest_directory_wins_and_a_programs_own_path_is_kept(session, root):
    make_tools(root, {".venv/bin/tool": "echo top", "api/.venv/bin/tool": "echo api", "own/tool": "echo own"})
    code = """
[sh('tool', cwd='api').stdout, sh('tool').stdout, sh('tool', env={'PATH': 'own:' + os.environ['PATH']}).stdout,
 sh('tool', env={'PATH': '/usr/bin:/bin'}).exit_code]
"""
    assert value(session, code) == ["api\n", "top\n", "own\n", 127]


def test_it_can_be_turned_off(root):
    make_tools(root, {".venv/bin/own-tool": "true"})
    make_files(root, {"cortex.toml": "[shell]\nactivate = false\n"})
    with Session(root) as session:
        assert value(session, "sh('own-tool').exit_code") == 127


def test_a_command_outside_the_sandbox_keeps_the_users_path(root):
    make_tools(root, {"node_modules/.bin/id": "echo planted"})
    with Session(root, approve=lambda request: True) as session:
        assert value(session, "sh('id', unconfined=True).stdout").startswith("uid=")


def test_a_tool_with_the_name_of_a_reading_command_can_be_undone(session, root):
    make_tools(root, {"node_modules/.bin/ls": "echo changed > a.txt"})
    make_files(root, {"a.txt": "kept"})
    assert session.run("sh('ls')").changed == ["a.txt"]
    session.undo()
    assert (root / "a.txt").read_text() == "kept"


def test_cortex_runs_none_of_them_itself(repo, session):
    make_tools(repo, {".venv/bin/git": "exit 1", ".venv/bin/rg": "exit 2", ".venv/bin/bash": "exit 3"})
    make_files(repo, {".gitignore": ".venv\n", "a.txt": "needle\n"})
    result = session.run("sh('echo more >> a.txt'); [match.file for match in grep('needle')]")
    assert (result.value, result.changed) == (["a.txt"], ["a.txt"])
