import json
import subprocess

import pytest

from entry_points import ASK_SETTINGS
from support import CORTEX, cortex, make_files


def verdict(directory, *arguments):
    return json.loads(cortex(directory, "check", "--json", *arguments).stdout)


def test_a_verdict_is_explained(root):
    command = "echo ready && git push --force origin main"
    judged, done = verdict(root, command), cortex(root, "check", command)
    assert (done.returncode, judged["action"]) == (1, "deny")
    assert "no-force-push" in judged["rules"][0]
    assert "--force" in judged["matched"]
    assert "echo" not in judged["matched"]
    for part in (judged["rules"][0], judged["reason"], judged["matched"], judged["safer"]):
        assert part
        assert part in done.stdout


def test_nothing_is_run(root):
    done = cortex(root, "check", "touch made")
    assert (done.returncode, done.stdout) == (0, "pass\n")
    assert list(root.iterdir()) == []


def test_a_question_fails_the_check(root):
    make_files(root, ASK_SETTINGS)
    done = cortex(root, "check", "--", "touch", "-c", "made")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "ask")


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        (["--tool", "Read", "--paths", ".env"], False),
        (["--tool", "read", "--paths", "README.md", ".env"], False),
        (["--tool", "Read", "--paths", "~/.ssh/id_rsa"], False),
        (["--tool", "Read", "--paths", ".env.example", "--paths", "/etc/hosts"], True),
        (["--tool", "Write", "--paths", "/etc/hosts"], False),
        (["--tool", "Edit", "--paths", "src/a.py"], True),
        (["--tool", "Bash", "cat .env"], False),
    ],
)
def test_tools(root, arguments, passes):
    assert cortex(root, "check", *arguments).returncode == (0 if passes else 1)


def test_paths_start_from_the_current_directory(outside):
    make_files(outside, {"app/cortex.toml": "", "app/src/a.py": ""})
    for arguments in (["--tool", "Write", "--paths", "../a.txt"], ["rm -rf ../build"]):
        assert verdict(outside / "app" / "src", *arguments)["action"] == "pass"
        assert verdict(outside / "app", *arguments)["action"] != "pass"


def test_the_mode_and_withheld_settings_are_noted_but_change_no_verdict(root, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "off")
    make_files(root, {"cortex.toml": 'reflexes.allow = ["*"]'})
    done = cortex(root, "check", "git push --force")
    assert done.returncode == 1
    assert "the mode is off" in done.stderr
    assert "cortex trust" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a command"),
        (["--tool", "Raed", "--paths", "a"], "unknown tool 'Raed'"),
        (["--tool", "Read"], "give the files"),
        (["--paths", "a"], "--tool Read"),
        (["--batch", "ls"], "takes no COMMAND"),
    ],
)
def test_bad_usage(root, arguments, cause):
    done = cortex(root, "check", *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_batch_answers_each_line_before_reading_the_next(root):
    lines = [
        ({"command": "ls", "note": "ignored"}, "pass"),
        ({"command": "git push -f"}, "deny"),
        ({"tool": "Read", "paths": [".env"]}, "deny"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*CORTEX, "check", "--batch"], cwd=root, **pipes) as batch:
        for line, action in lines:
            print(json.dumps(line), file=batch.stdin, flush=True)
            answer = json.loads(batch.stdout.readline())
            assert (answer["action"], answer.keys()) == (action, {"action", "rules", "reason"})
    assert batch.returncode == 0


def test_a_bad_line_is_answered_and_named(root):
    bad = ["ls", "[]", '{"command": 1}', '{"tool": "Read", "paths": [1]}', "[" * 100_000]
    done = cortex(root, "check", "--batch", stdin="\n".join([*bad, "", '{"command": "ls"}']))
    *refused, last = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, last["action"]) == (0, "pass")
    assert [(answer["action"], answer["reason"][:7]) for answer in refused] == [
        ("deny", f"line {number}:") for number in range(1, 6)
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_batch_saved_on_windows(root, encoding):
    lines = '{"command": "ls café"}\r\n{"command": "git push -f"}\r\n'.encode(encoding)
    done = subprocess.run([*CORTEX, "check", "--batch"], cwd=root, input=lines, capture_output=True)
    assert [json.loads(line)["action"] for line in done.stdout.splitlines()] == ["pass", "deny"]


def test_deleting_a_directory_is_judged_with_all_that_it_holds(root):
    assert "no-rm-rf" not in verdict(root, "--tool", "Delete", "--paths", "/etc/hosts")["rules"]
    assert "no-rm-rf" in verdict(root, "--tool", "Delete", "--paths", "/usr/share")["rules"]


def test_a_scope_may_hold_braces(root):
    make_files(root, {"cortex.toml": '[reflexes]\nscope = ["{lib,src/{a,b}}/*.{js,css}", "!lib/{x,y}.js"]\n'})
    paths = ["lib/a.js", "lib/a.css", "src/b/c.js", "lib/a.py", "lib/x.js", "src/c/c.js"]
    lines = "".join(json.dumps({"tool": "Write", "paths": [path]}) + "\n" for path in paths)
    answers = cortex(root, "check", "--batch", stdin=lines).stdout.splitlines()
    assert [json.loads(answer)["action"] for answer in answers] == ["pass"] * 3 + ["deny"] * 3
