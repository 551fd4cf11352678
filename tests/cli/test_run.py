import json
import os
import signal
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import version

import psutil
import pytest

from cortex import Result
from entry_points import SLEEPER, at_terminal, sleeper
from processes import is_gone
from support import CORTEX, cortex, eventually, make_files


def result(directory, *arguments, stdin=""):
    return json.loads(cortex(directory, "run", "--json", *arguments, stdin=stdin).stdout)


def test_version_and_help(root):
    assert cortex(root, "--version").stdout == f"cortex {version('cortex-mode')}\n"
    listed = cortex(root, "--help").stdout
    assert all(f"\n  {name} " in listed for name in ("run", "mcp", "log", "show", "check", "trust", "allow"))


@pytest.mark.parametrize("source", [["-c", "6 * 7"], ["program.py"], ["-"], []])
def test_a_program_comes_from_an_argument_a_file_or_standard_input(root, source):
    make_files(root, {"program.py": "6 * 7"})
    done = cortex(root, "run", *source, stdin="6 * 7")
    assert (done.returncode, done.stderr) == (0, "")
    assert "42" in done.stdout


def test_json_holds_the_whole_result(root):
    printed = result(root, "-c", "print('hi'); write('a.txt', 'x'); {'n': [1]}")
    assert printed.keys() == {field.name for field in fields(Result)} | {"ok"}
    assert (printed["ok"], printed["value"], printed["changed"]) == (True, {"n": [1]}, ["a.txt"])
    assert printed["output"] == "hi\n"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-c", "1 / 0"], "error"),
        (["-c", "sh('git push --force')"], "denied"),
        (["-c", "while True: pass", "--timeout", "0.2"], "timeout"),
    ],
)
def test_a_failed_program_exits_1(root, arguments, status):
    done = cortex(root, "run", "--json", *arguments)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, status)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n"), ("utf-8", "\r")]
)
def test_program_files_as_editors_save_them(root, encoding, line_end):
    make_files(root, {"p.py": "text = '''café\nau lait'''\ntext\n".replace("\n", line_end).encode(encoding)})
    assert result(root, "p.py")["value"] == "café\nau lait"


def test_inputs(root):
    printed = result(root, "-c", "dict(inputs)", "--input", "a=x=1\ny", "--input", "b=")
    assert printed["value"] == {"a": "x=1\ny", "b": ""}


def test_state_outlives_the_process_and_belongs_to_its_session(root):
    cortex(root, "run", "-c", "state['n'] = 1")
    assert result(root, "-c", "state.get('n')", "--session", "default")["value"] == 1
    assert result(root, "-c", "state.get('n')", "--session", "other")["value"] is None


def test_the_project_is_found_from_the_directory_given(repo, tmp_path):
    make_files(repo, {"top.txt": "top", "src/p.py": "read('top.txt')"})
    make_files(tmp_path, {"here.py": "read('top.txt')"})
    for arguments in (["-C", "project/src", "run", "p.py"], ["run", "here.py", "-C", "project/src"]):
        assert json.loads(cortex(tmp_path, *arguments, "--json").stdout)["value"] == "top"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "cannot read missing.py: No such file"),
        (["."], "Is a directory"),
        (["image.png"], "binary"),
        ([], "give a program"),
        (["image.png", "-c", "1"], "not both"),
        (["-c", "1", "--input", "body"], "NAME=TEXT"),
        (["-c", "1", "--timeout", "0"], "--timeout"),
        (["-c", "1", "--timeout", "nan"], "--timeout"),
        (["-c", "1", "-C", "nowhere"], "nowhere is not a directory"),
        (["-c", "1", "-C", "typo"], "the nearest is 'mode'"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(root, arguments, cause):
    make_files(root, {"image.png": b"\x89PNG\0\0\0\1\2", "typo/cortex.toml": "mdoe = 'off'"})
    done = cortex(root, "run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line


def test_an_endless_file_is_too_large(root):
    bounded = ["sh", "-c", 'ulimit -v 2000000 2>/dev/null; exec "$@"', "sh"]  # in case it is read whole
    done = subprocess.run([*bounded, *CORTEX, "run", "/dev/zero"], cwd=root, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "") and "too large" in line


@pytest.mark.parametrize("arguments", [[], ["rnu"], ["run", "--timeout", "soon"], ["show", "last"]])
def test_what_cannot_be_parsed_gets_the_usage(root, arguments):
    done = cortex(root, *arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("Usage: cortex")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("-Cmissing hook", 1), ("-C missing hook", 1), ("-C . -C missing hook", 1), ("-C hook doctor", 2)],
)
def test_a_bad_directory_does_not_make_a_hook_exit_as_if_it_refused(root, arguments, code):
    done = cortex(root, *arguments.split(), "--agent", "claude", stdin="{}")
    assert done.returncode == code and "is not a directory" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_turn_and_its_processes(root, number):
    with subprocess.Popen([*CORTEX, "run", "--json", "-c", SLEEPER], cwd=root, stdout=subprocess.PIPE) as host:
        family = [sleeper(root), *psutil.Process(host.pid).children(recursive=True)]
        host.send_signal(number)
        printed = json.loads(host.communicate()[0])
    assert (host.returncode, printed["status"]) == (128 + number, "cancelled")
    assert "before.txt" in printed["changed"]
    eventually(lambda: all(map(is_gone, family)))


def test_control_c_at_a_terminal(root):
    with at_terminal(root, "run", "-c", SLEEPER) as terminal:
        command = sleeper(root)
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert is_gone(command)
    assert "cancelled" in terminal.screen.lower()
    assert "KeyboardInterrupt" not in terminal.screen


def test_a_closed_pipe_is_quiet(root):
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in (["run", "-c", "1"], ["log"], ["show", "1"]):
        done = subprocess.run([*CORTEX, *arguments], cwd=root, stdout=writer, stderr=subprocess.PIPE, text=True)
        assert done.stderr == ""
    os.close(writer)


def test_closed_standard_streams_do_no_harm(root):
    done = subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *CORTEX, "run", "-c", "write('a', 'x')"], cwd=root)
    assert (done.returncode, (root / "a").read_text()) == (0, "x")


def test_output_cannot_drive_the_terminal(root):
    with at_terminal(root, "run", "-c", r"print('\x1b]0;title\x07[bold]')") as terminal:
        assert terminal.finish() == 0
    assert "[bold]" in terminal.screen
    assert "\x1b" not in terminal.screen


def test_slow_libraries_are_not_imported(root):
    command = [sys.executable, "-X", "importtime", *CORTEX[1:], "run", "-c", "1"]
    report = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "mcp", "pydantic"}
