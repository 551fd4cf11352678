"""The types R, I, C, M and P: each is learned live and in training, reaches a later session, and goes when stale."""

import json
import re
import sys
import time
import tomllib

import pytest

from cortex import Session
from cortex.monitor.events import Event
from fabric_support import Conversation, assert_training_agrees, learned, ran, told, train
from hook_payloads import run_hook
from support import cortex, free_port, make_files, value

GREEN, RED = "=== 3 passed in 0.10s ===", "=== 1 failed, 2 passed in 0.12s ==="
TESTS, SET_UP = "print(sh('sh run_tests.sh'))", "sh('sh bootstrap.sh').ok"
DOWN = "ConnectionRefusedError: cannot connect to localhost:{}"
EDIT = Event("Edit", paths=["a.py"], old="a", new="b")
CLEAN = "sh('git clean -fd build').ok"


@pytest.fixture
def project(repo):
    tests = f"test -e deps || {{ echo 'Error: no deps'; exit 1; }}; echo '{GREEN}'"
    make_files(repo, {"run_tests.sh": tests, "bootstrap.sh": "touch deps", "a.sh": "touch a", "b.sh": "echo made b"})
    return repo


def test_init_creates_the_store_once(root):
    first = json.loads(cortex(root, "fabric", "init", "--json").stdout)
    assert first["created"] and first["path"].endswith("fabric.db")
    assert told(root, "fabric.observe('R', {}, 1).hits") == "1"
    assert "exists already. Learned responses: 1." in cortex(root, "fabric", "init").stdout


# R and P


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([ran("uv run pytest -q 2>&1 | tail -5", 0, GREEN), ran("uv run pytest -q", 1, RED)], ["uv run pytest -q"]),
        ([ran("cd web && npm test", 0), ran("pytest tests/test_a.py", 0, GREEN)], ["cd web && npm test"]),
        ([ran("pytest -k one", 0, GREEN)], ["pytest -k one"]),
        ([ran("mypy ."), ran("make lint"), ran("./build.sh")], ["./build.sh", "make lint", "mypy ."]),
        ([ran("pytest --version"), ran("ruff format ."), ran("ruff check --fix"), ran("pytest --co")], []),
        ([ran("git stash && pytest", 0, GREEN), ran("cat log", 0, GREEN), ran("npm test | tail")], []),
    ],
)
def test_which_checks_are_learned(root, events, expected):
    train(root, events)
    assert sorted(learned(root, "R")) == [([command], 1, 0) for command in expected]


def test_a_second_session_is_told_the_check_and_its_set_up_and_the_first_is_not(project):
    first = told(project, TESTS, SET_UP, TESTS, "sh('./gone/pytest').ok", id="a") + told(project, "1", id="a")
    assert "before" not in first
    (project / "deps").unlink()
    with Session(project) as session:
        text = session.run("1").text
        assert "tests `sh run_tests.sh`" in text and "`sh bootstrap.sh`" in text and not (project / "deps").exists()
        assert session.run("2").text == "2"
        assert "this project has used `sh run_tests.sh`" in session.run("sh('./gone/pytest').ok").text
    assert_training_agrees(project)


def test_a_set_up_that_is_not_needed_and_a_check_that_has_gone_are_dropped(project):
    told(project, SET_UP, TESTS)
    assert "bootstrap" in told(project, TESTS)
    (project / "run_tests.sh").rename(project / "tests.sh")
    assert "bootstrap" not in told(project, TESTS)
    assert told(project, "1") == "1"
    assert (learned(project, "R"), learned(project, "P")) == (
        [(["sh run_tests.sh"], 2, 1)],
        [(["sh bootstrap.sh"], 1, 1)],
    )
    assert_training_agrees(project)


def test_the_set_up_leaves_out_the_task_itself(root):
    work = [ran("npm ci"), ran("git checkout -b install"), ran("node repro.js"), EDIT, ran("npm install left-pad")]
    train(root, [*work, ran("npm test"), ran("pip install x"), ran("pytest", 0, GREEN)])
    assert learned(root, "P") == [(["npm ci"], 1, 0)]
    train(root, [EDIT, ran("jest", 127, "jest: not found"), ran("npm ci"), ran("./generate.sh"), ran("npm test")])
    assert (["npm ci", "./generate.sh"], 1, 0) in learned(root, "P")


def test_a_session_id_starts_anew_after_a_long_pause(project, monkeypatch):
    told(project, SET_UP, TESTS, id="default")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 5 * 3600)
    assert "tests `sh run_tests.sh`" in told(project, "1", id="default")


@pytest.mark.parametrize(("name", "text"), [("CORTEX_MODE", "observe"), ("CORTEX_FABRIC_HINTS", "false")])
def test_it_can_learn_in_silence(project, monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    for _ in range(2):
        told(project, SET_UP, TESTS)
    assert told(project, "1", "sh('./gone/pytest').ok") == "1\nFalse"
    assert all(learned(project, kind) for kind in "RPC")


def test_hooks_tell_a_later_conversation_once(project):
    first, second, third = (Conversation(project, name) for name in "abc")
    assert "before" not in first.ran("npm ci") + first.ran("npm test") + first.ran("jest", "jest: not found", 127)
    assert re.search("tests `npm test`.*\n.*`npm ci`", second.signal("UserPromptSubmit"))
    assert second.ran("ls") == ""
    second.agent.send(second.agent.mcp("cortex", "code_mode", {"code": "1"}) | second.session)
    assert told(project, "1") == "1"
    assert "tests `npm test`" in third.ran("ls")
    assert "has used `npm test`" in third.ran("jest", "jest: not found", 127)


# I


def test_a_service_is_known_by_its_address_whichever_command_fails(root):
    port = free_port()
    client = (
        f"import socket, sys\nif socket.socket().connect_ex(('127.0.0.1', {port})): sys.exit({DOWN.format(port)!r})"
    )
    server = (
        f"import socket, time\ns = socket.create_server(('127.0.0.1', {port}))\nprint('up', flush=True)\ntime.sleep(60)"
    )
    make_files(root, {"client.py": client, "server.py": server})
    use, serve = f"sh('{sys.executable} client.py').ok", f"{sys.executable} server.py"
    start = f"sh.start({serve!r}).wait(until='up', timeout=30).matched"
    assert "before" not in told(root, use, start, use)
    text = told(root, f"fetch('http://127.0.0.1:{port}/')")
    assert f"localhost:{port} was brought back 1 time" in text and f"\n  {serve} &\n" in text
    assert_training_agrees(root)


def test_what_counts_for_a_service(root):
    down, up, start = ran("python a.py", 1, DOWN.format(5432)), ran("python a.py"), ran("docker compose up -d db")
    train(root, [down, start, down, ran("sleep 3"), up, ran("touch x"), up], [down, EDIT, ran("touch y"), up])
    assert learned(root, "I") == [([start.command], 1, 0)]
    train(root, [ran("curl -s 127.0.0.1:5432", 7), start, ran("curl localhost:5432/health")], [up, down, start, down])
    assert learned(root, "I") == [([start.command], 2, 1)]


def test_hooks_do_not_offer_one_services_fix_for_another(repo):
    first, second = Conversation(repo, "a"), Conversation(repo, "b")
    error = "Error: connect ECONNREFUSED 127.0.0.1:{}"
    first.ran("node a.js", error.format(6379), 1)
    first.ran("docker start redis")
    first.ran("node a.js", "done")
    assert second.ran("node a.js", error.format(5432), 1) == ""
    assert "  docker start redis" in second.ran("python b.py", DOWN.format(6379), 1)


# C


def offered(root):
    return re.findall(r'programs\.run\("(auto-\w+)"\)  # (.*)', told(root, "1"))


def test_a_program_that_recurs_is_offered_until_it_keeps_failing(project):
    code = "# Make a and b\nsh('sh a.sh', check=True)\nsh('sh b.sh', check=True).stdout"
    told(project, code, code)
    assert offered(project) == []
    told(project, code)
    assert_training_agrees(project)
    ((name, description),) = offered(project)
    assert description == "Make a and b" and "made b" in told(project, f"programs.run({name!r})")
    (project / "b.sh").unlink()
    told(project, f"programs.run({name!r})", code)
    assert offered(project) == []


def test_a_series_recurs_whatever_surrounds_it(project):
    told(project, "sh('touch one')", "sh('sh bootstrap.sh')", "sh('sh a.sh'); sh('ls')", "x = sh('sh b.sh')")
    agent = Conversation(project, "a")
    for command in ("sh bootstrap.sh", "sh a.sh", "sh b.sh"):
        agent.ran(command)
    agent.signal("Stop")
    train(project)
    ((name, description),) = offered(project)
    assert description == "sh bootstrap.sh; sh a.sh; sh b.sh"
    (project / "a").unlink()
    assert "made b" in told(project, f"programs.run({name!r})") and (project / "a").exists()


def test_a_series_in_files_needs_two_different_ones(root):
    series = [ran("./gen.sh"), ran("./pack.sh"), ran("./sign.sh")]
    train(root, series, series)
    assert learned(root) == []
    train(root, [ran("ls"), *series])
    assert [description for _, description in offered(root)] == ["./gen.sh; ./pack.sh; ./sign.sh"]


def test_what_recurs_leaves_room_for_what_was_saved(root):
    told(root, "programs.save('mine', '1', 'Mine')")
    train(root, *([ran(f"ls {file}"), ran(f"./gen {n}"), ran(f"./pack {n}")] for n in range(6) for file in "ab"))
    assert len(offered(root)) == 2 and "Mine" in told(root, "1")


def test_a_program_with_a_secret_or_an_approval_is_not_saved(project):
    for _ in range(2):
        secret = f"sh('sh a.sh ghp_{'a1B2' * 9}'); sh('sh b.sh')"
        told(project, secret, "write('x', '')", f"sh('sh a.sh'); {CLEAN}; sh('sh b.sh')", approve=lambda _: True)
    assert learned(project, "C") == []


# M


def questions(root, answer, *programs):
    asked = []
    text = told(root, *programs, approve=lambda request: asked.append(str(request)) or answer)
    assert "reflexes.allow" not in text
    return asked


def test_what_is_always_approved_is_proposed_to_the_user_alone(project):
    assert "reflexes.allow" not in "".join(questions(project, True, *[CLEAN] * 4))
    assert "cortex allow" in told(project, CLEAN)  # nobody answered, which is not a no
    (question,) = questions(project, True, CLEAN)
    assert "approved `git clean -fd build` 4 times" in question
    with Session(project) as session:
        assert value(session, "fabric.lookup('M', {'approved': 'git clean -fd build'})") is None
        assert "only Cortex records" in session.run("fabric.observe('M', {'approved': 'sudo x'}, 'sudo')").error
    assert_training_agrees(project)
    setting = cortex(project, "fabric", "list").stdout.rpartition(": ")[2]
    assert tomllib.loads(setting) and setting.strip() in question
    make_files(project, {"cortex.toml": setting})
    cortex(project, "trust", "--yes")
    assert questions(project, True, CLEAN) == []
    assert len(questions(project, False, "sh('git clean -fd build -x')")) == 1
    assert "reflexes.allow" not in cortex(project, "fabric", "stats").stdout


@pytest.mark.parametrize("answers", [(False, True, True, True), (True, True, True, False)])
def test_one_no_ends_the_proposal(project, answers):
    given = iter(answers)
    told(project, *[CLEAN] * 4, approve=lambda _: next(given))
    assert_training_agrees(project)
    assert [one[1:] for one in learned(project, "M")] == [(3, 1)]
    assert "reflexes.allow" not in questions(project, True, CLEAN)[0]


def test_nothing_is_proposed_that_the_pattern_would_not_settle(project):
    questions(project, True, "sh('touch x', unconfined=True)", "sh('git clean -fd build; git stash drop')")
    assert learned(project, "M") == []


def test_a_hook_counts_answers_and_proposes_outside_the_models_text(project):
    questions(project, True, CLEAN, CLEAN)
    Conversation(project, "a").ran("git clean -fd build", is_judged=True)
    agent = Conversation(project, "b")
    reply = json.loads(run_hook(project, "claude", agent.call("git clean -fd build")).stdout)
    assert "3 times" in reply["systemMessage"] and "reflexes.allow" not in str(reply["hookSpecificOutput"])
    assert reply["hookSpecificOutput"]["permissionDecision"] == "ask"
    agent.signal("UserPromptSubmit")
    assert [one[1:] for one in learned(project, "M")] == [(3, 1)]


def test_the_opening_lines_come_once_though_each_turn_has_its_own_process(project, monkeypatch):
    told(project, SET_UP, TESTS, "programs.save('t', '1', 'one'); programs.run('t')", id="a")
    first = told(project, "1", id="b")
    assert "Worked here before" in first and "Saved programs" in first
    assert cortex(project, "run", "--session", "b", "-c", "2").stdout.strip() == "2"
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 5 * 3600)
    assert told(project, "1", id="b") == first
