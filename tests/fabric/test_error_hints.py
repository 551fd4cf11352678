import json
import subprocess
import sys

import pytest

from cortex import Session
from cortex.feedback.actions import could_fix
from cortex.monitor.events import Event
from fabric_support import learned, ran, train
from hook_payloads import Harness
from support import cortex, make_files

ERROR = "ModuleNotFoundError: No module named 'yaml'"
FAIL, PASS = Event("Bash", "pytest", output=ERROR, exit_code=1), Event("Bash", "pytest", output="", exit_code=0)
OTHER = Event("Bash", "pytest", output="KeyError: 'HOST'", exit_code=1)
EDIT = Event("Edit", paths=["a.py"], old="a", new="b")
CHECK = "sh('sh check.sh').exit_code"
HINT = "Seen before"


FIX = ran("pip install pyyaml")


@pytest.fixture
def project(root):
    make_files(root, {"check.sh": "test -e ready || { echo 'Error: not generated' >&2; exit 1; }"})
    return root


def teach(root, fix="touch ready"):
    with Session(root) as session:
        texts = [session.run(code).text for code in (CHECK, f"sh('ls'); sh({fix!r}); sh('cat check.sh')", CHECK)]
    (root / "ready").unlink()
    return "\n".join(texts)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([FAIL, ran("ls"), FIX, ran("pip list"), PASS], [([FIX.command], 1, 0)]),
        ([FAIL, ran("pip install yaml", 1), FIX, PASS], [([FIX.command], 1, 0)]),
        ([FAIL, ran("make clean"), FAIL, FIX, PASS], [([FIX.command], 1, 0)]),
        ([FAIL, ran("pip install pyyaml && pytest")], [([FIX.command], 1, 0)]),
        ([FAIL, FIX, OTHER, ran("touch x"), PASS], [([FIX.command, "touch x"], 1, 0), (["touch x"], 1, 0)]),
        ([FAIL, FIX, PASS, FAIL, FAIL, FIX, ran("touch x"), PASS], [([FIX.command], 2, 0)]),
        ([FAIL, FIX, PASS, FAIL, FIX, FAIL], [([FIX.command], 1, 1)]),
        ([FAIL, FIX, PASS, FIX, PASS], [([FIX.command], 1, 0)]),
        ([FAIL, PASS], []),
        ([FAIL, ran("sleep 5"), ran("git status"), ran("pytest -k one"), PASS], []),
        ([FAIL, EDIT, FIX, PASS], []),
        ([FAIL, ran("cat > a.py <<E\nx = 1\nE"), PASS], []),
        ([FAIL, ran("setup " + "x" * 3000), FIX, PASS], []),
        ([FAIL, FIX, ran("pytest tests/other")], []),
    ],
)
def test_what_is_learned(root, events, expected):
    for _ in range(2):
        train(root, events)
    assert sorted(learned(root, "E")) == expected


def test_which_commands_could_be_a_fix():
    fixes = (
        "npm ci|mkdir -p out|echo ok > /tmp/x/flag|make|ruff format .|sleep 1 && touch x|docker compose up -d|"
        "find . -name '*.pyc' -delete|curl -o data.csv localhost/d|git config user.name Ada|chmod +x run.sh|"
        'python -c \'open("x", "w")\'|cd web && npm install|git submodule update --init|cp .env.example .env'
    )
    others = (
        "ls -la|cat a 2>/dev/null|git diff|git remote -v|python --version|node -v|pip show x|npm ls|whoami|env|mypy .|"
        "sleep 3|curl -s localhost/health|docker ps|ruff format --check .|python -c 'import x; print(x)'|uname -a|"
        "grep -rn format src|echo 'a > b'|git config user.name|cd src|which black|cat format.py|git log --format=%h"
    )
    assert [command for command in fixes.split("|") if not could_fix(command)] == []
    assert [command for command in others.split("|") if could_fix(command)] == []


def test_a_hint_comes_whole_and_masked_in_the_next_session_and_is_not_run(project):
    secret, tail = "ghp_" + "a1B2" * 9, "x" * 200
    assert HINT not in teach(project, f"T={secret} touch ready {tail}")
    text = cortex(project, "run", "-c", CHECK).stdout
    assert "fixed 1 time by" in text and f"touch ready {tail}" in text
    assert secret not in text and "cat check.sh" not in text
    assert not (project / "ready").exists()


def test_a_hint_counts_its_outcomes_and_stops_after_two_misses(project):
    teach(project)
    assert "fixed 1 time by" in teach(project)
    make_files(project, {"check.sh": "echo 'Error: not generated' >&2; exit 1"})
    with Session(project) as session:
        assert "fixed 2 times by" in session.run(CHECK).text
        assert "(and not fixed 1 time)" in session.run(f"sh('touch ready'); {CHECK}").text
        assert HINT not in session.run(f"sh('touch ready'); {CHECK}").text
    assert json.loads(cortex(project, "fabric", "train", "--json").stdout)["learned"] == 0
    assert learned(project, "E") == [(["touch ready"], 2, 2)]


def test_no_hint_for_an_error_that_the_program_got_past(project, session):
    teach(project)
    assert HINT not in session.run(f"{CHECK}; sh('touch ready'); {CHECK}").text
    assert learned(project, "E") == [(["touch ready"], 2, 0)]


def test_a_programs_own_error_teaches(root, session):
    for code in ("read('made')", "sh('touch made')", "read('made')", "fs.remove('made')"):
        session.run(code)
    assert "  touch made" in session.run("read('made')").text


def test_observe_mode_learns_silently(project, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "observe")
    assert HINT not in teach(project) + teach(project)
    assert learned(project, "E") == [(["touch ready"], 2, 0)]


def test_training_rebuilds_a_lost_store_from_the_journal(project, home):
    teach(project)
    next(home.glob("cortex/projects/*/fabric.db")).write_bytes(b"rubbish" * 1000)
    with Session(project) as session:
        result = session.run(CHECK)
    assert result.ok and "was damaged" in result.text
    assert [json.loads(cortex(project, "fabric", "train", "--json").stdout)["learned"] for _ in "12"] == [1, 0]
    assert learned(project, "E") == [(["touch ready"], 1, 0)]


def test_hooks_learn_and_hint(repo):
    agent = Harness("claude", repo)

    def note(command, output):
        agent.send(call := agent.shell(command))
        failure = call | {"hook_event_name": "PostToolUseFailure", "error": f"Exit code 1\n{output}"}
        return agent.send(failure if output == ERROR else agent.ended(call, output)).note

    assert HINT not in note("python app.py", ERROR) + note(FIX.command, "Installed") + note("python app.py", "hello")
    assert f"  {FIX.command}" in note("python other.py", ERROR)


def test_ordinary_turns_do_not_open_the_fabric(project, session, home):
    for code in ("1", "read('check.sh')", CHECK):
        session.run(code)
    assert list(home.glob("cortex/projects/*/fabric.db")) == []


def test_feedback_loads_the_fabric_only_when_it_is_needed():
    code = "import sys, cortex.feedback.service; print('cortex.fabric' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
