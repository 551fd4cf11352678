"""The note about new syntax errors, in real turns."""

import subprocess
import sys

from cortex.session import syntax_check
from support import run_git

BROKEN = "import os\n\n\ndef f(:\n    return os\n"


def test_any_writer_is_checked(session):
    programs = {
        "a.py": f"write('a.py', {BROKEN!r})",
        "b.py": f"with open('b.py', 'w') as file: file.write({BROKEN!r})",
        "c.py": f"sh({f'printf {BROKEN!r} > c.py'!r})",
    }
    for name, program in programs.items():
        result = session.run(program)
        assert result.ok
        assert f"New syntax error at {name}:4: invalid syntax\n    def f(:" in result.text


def test_old_errors_are_not_reported_after_an_edit_a_rename_or_a_copy(session, root):
    (root / "a.py").write_text(BROKEN)
    for program in (
        "edit('a.py', 'import os', 'import os\\nimport re')",
        "sh('mv a.py b.py')",
        "sh('mv b.py c.py && echo x = 1 >> c.py')",
        "sh('cp c.py d.py')",
        "write('sub/e.py', '# e\\n' + read('c.py'))",
    ):
        result = session.run(program)
        assert result.changed
        assert "syntax" not in result.text
    assert "f.py:1:" in session.run("write('f.py', 'if a\\n' + read('c.py'))").text


def test_failed_and_stopped_turns_are_checked_and_rolled_back_ones_are_not(session):
    assert "a.json:1:" in session.run("write('a.json', '[1,]'); 1 / 0").text
    stopped = session.run("write('b.go', 'package b\\nfunc (')\nwhile True: pass", timeout=1)
    assert stopped.status == "timeout"
    assert "b.go:2:" in stopped.text
    assert "syntax" not in session.run("write('c.json', '[1,]'); 1 / 0", atomic=True).text


def test_ignored_and_generated_files_are_left_out(repo, session):
    (repo / ".gitignore").write_text("out/\n*.gen.py\n")
    (repo / "build").mkdir()
    (repo / "build/tool.py").write_text("")
    run_git(repo, "add", ".")
    for names in (["out/a.py", "a.gen.py"], ["node_modules/a/a.js", "dist/a.js", "out/b.py", "b.gen.py", "a.min.js"]):
        result = session.run(f"for name in {names}: write(name, '(')")
        assert result.ok
        assert "syntax" not in result.text
    assert "build/tool.py:1:" in session.run("write('build/tool.py', '(')").text


def test_a_secret_file_is_not_quoted(session):
    result = session.run("write('secrets.yaml', 'a: 1\\nb: *hunter2\\n')")
    assert "secrets.yaml:2" in result.text
    assert "hunter2" not in result.text


def test_many_files_are_counted(session, monkeypatch):
    monkeypatch.setattr(syntax_check, "MAX_FILES", 12)
    text = session.run("for n in range(10, 24): write(f'{n}.json', '{')").text
    assert text.count("New syntax error at") == 3
    assert "in 9 more files: 13.json:1, " in text
    assert "not checked: 22.json, 23.json" in text


def test_no_content_fails_a_turn_or_hides_another_error(session, monkeypatch):
    monkeypatch.setattr(syntax_check, "SECONDS", 60)
    result = session.run(
        "write('a.py', 'a = ' + '-' * 30_000 + '1')\n"
        "write('b.py', 'a = 1\\n' * 200_000 + '(')\n"
        "write('c.toml', 'a = ' + '[' * 5000 + ']' * 5000)\n"
        "write('d.ts', bytes(range(256)))\n"
        "write('e.yaml', '[' * 900_000)\n"
        "write('z.json', '{')"
    )
    assert result.ok
    assert result.text.count("New syntax error") == 1
    assert "z.json:1:" in result.text


def test_a_turn_loads_only_what_it_needs(root):
    script = """
import sys
from cortex import Session
from cortex.effects.parsers import ParserPool

def loaded():
    return [name for name in sys.modules if "syntax_" in name or name.startswith(("ast_grep", "yaml", "tomlkit"))]

calls = []
ParserPool.call = lambda *arguments: calls.append(arguments)
with Session(sys.argv[1]) as session:
    assert session.run("write('a.txt', '(')").changed and loaded() == [], loaded()
    assert session.run("write('a.py', 'a = 1'); write('a.json', '{}')").changed and calls == []
    assert all(name.startswith("cortex.") for name in loaded()) and len(loaded()) == 3, loaded()
"""
    subprocess.run([sys.executable, "-c", script, root], check=True)
