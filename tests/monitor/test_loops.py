import pytest

from cortex.monitor.events import Event
from cortex.monitor.fingerprints import of_output
from happenings import bash, edit, pytest_run, rounds

TRACE = 'Traceback (most recent call last):\n  File "/tmp/x{0}/a.py", line {0}, in f\nKeyError: <A at 0x7f00{0:04x}>'
READ = Event("Read", paths=["a.py"], output="text")

LOOPS = {
    "a failing test": lambda n: [edit(n), pytest_run("test_x", noise=n)],
    "a failing test, in file after file": lambda n: [edit(n, f"{n}.py"), pytest_run("test_x")],
    "a failure behind tail": lambda n: [edit(n), bash(f"python a.py 2>&1 | tail -{20 + n}", TRACE.format(n), 0)],
    "a rerun": lambda n: [bash("make", "make: *** [all] Error 1", 2)],
    "no error at all": lambda n: [edit(n), READ, bash("python repro.py", f"took 0.{n}1s\nResult: 1")],
    "edits by sed": lambda n: [bash(f"sed -i s/{n}/x/ a.py && pytest", pytest_run("test_x").output, 1)],
    "an edit and a script in one command": lambda n: [bash(f"# try {n}\nsed -i s/{n}/x/ a.py && python b.py", "3")],
    "the same output, in file after file": lambda n: [edit(n, f"{n}.py"), bash("python b.py", f"177200{n:04}.{n} 3")],
    "the same wrong page": lambda n: [edit(n), bash("curl localhost/cart", "500 Internal Server Error")],
    "a runner that is not known": lambda n: [edit(n), bash("mvn test", f"[ERROR] expected Cart@449fd4{n:02}")],
    "a cycle": lambda n: [READ, bash("grep -n x a.py", "1:x"), bash("ls", "a.py"), bash("git status", "clean")],
    "two failures in turn": lambda n: [edit(n), pytest_run("test_x"), edit(-n), pytest_run("test_y")],
    "back and forth": lambda n: [edit(1), Event("Edit", paths=["app.py"], old="x = 2", new="x = 1")],
    "edits that miss": lambda n: [Event("Edit", paths=["a.py"], old=str(n), new="", output=f"ERROR: no {n}"), READ],
    "a server that stays broken": lambda n: [edit(n), bash("sleep 1; curl -f localhost", "curl: (22) 500", 22)],
    "a green linter beside it": lambda n: [edit(n), bash("ruff check", "All checks passed!"), pytest_run("test_x")],
}
HONEST = {
    "polling": lambda n: [bash("gh run view 7", "in_progress", 0)],
    "polling that fails": lambda n: [bash("curl localhost:3000", "curl: (7) Failed to connect", 7)],
    "polling with a script": lambda n: [bash("sleep 10"), bash("./status.sh", "not yet", 1)],
    "polling a log": lambda n: [bash("tail -3 build.log", "linking")],
    "polling a tool": lambda n: [Event("BashOutput", "job 1", output="nothing new")],
    "one edit in many files": lambda n: [edit(1, f"{n}.py")],
    "... with a check after each": lambda n: [edit(1, f"{n}.py"), pytest_run("test_all_migrated")],
    "one rename, with a script after each file": lambda n: [
        Event("Edit", paths=[f"{n}.py"], old=f"old({n})", new=f"new({n})"),
        bash("python load.py", "loaded"),
    ],
    "a script that says all is well": lambda n: [edit(n), bash("./check.sh", "All checks OK")],
    "polling through a server": lambda n: [Event("ci.get_build", "7", output='{"state": "in_progress"}')],
    "more passes beside an old failure": lambda n: [edit(n), pytest_run("test_old", passed=n + 1)],
    "one syntax error after another": lambda n: [edit(n), bash("python a.py", f"    x{n} =\n    ^\nSyntaxError: bad")],
    "red and green": lambda n: [edit(2 * n), pytest_run("test_x"), edit(2 * n + 1), pytest_run()],
    "red and green by exit code": lambda n: [edit(n), bash("./t.sh", "no", 1), edit(-n), bash("./t.sh", "yes", 0)],
    "changing failures": lambda n: [edit(n), pytest_run("test_x", detail=f"assert {n} == 99")],
    "shrinking failures": lambda n: [edit(n), pytest_run(*(f"test_{k}" for k in range(30 - n)), passed=n + 1)],
    "a green refactoring": lambda n: [edit(n), pytest_run(), bash("npx tsc --noEmit"), bash("git add -A")],
    "looking around": lambda n: [bash("git status", "clean"), bash(f"grep -r name{n} .", "", 1)],
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_one_nudge_by_its_sixth_round_and_a_stop_by_its_tenth(judge, name):
    size = len(LOOPS[name](0))
    actions = [found.action for found in judge(rounds(10, LOOPS[name]))]
    assert 2 * size <= actions.index("nudge") < 6 * size
    assert actions[: actions.index("stop")].count("nudge") == 1


@pytest.mark.parametrize("name", HONEST)
def test_normal_work_gets_no_nudge(judge, name):
    assert [found.message for found in judge(rounds(25, HONEST[name])) if found.action != "none"] == []


@pytest.mark.parametrize(
    "news", [Event("User", output="try again"), pytest_run("test_x", passed=6), pytest_run(passed=7)]
)
def test_progress_or_a_message_starts_the_count_again(judge, news):
    loop = rounds(7, lambda n: [edit(n), pytest_run("test_x", "test_y")])
    actions = [found.action for found in judge([*loop, news, *loop])]
    assert [action for action in actions if action != "none"] == ["nudge", "nudge"]


def test_a_nudge_names_the_evidence(judge):
    nudge = next(found for found in judge(rounds(6, LOOPS["a failing test"])) if found.message)
    assert "`pytest -q` has failed the same way 5 times (tests/test_a.py::test_x)" in nudge.message
    assert [nudge.signals[name] for name in ("sameError", "sameCommand", "sameFailingTests")] == [1, 1, 1]


def test_settings_change_when_the_monitor_fires(judge):
    def spoken(**settings):
        return [at for at, found in enumerate(judge(rounds(14, LOOPS["a failing test"]), **settings)) if found.message]

    assert spoken(threshold=0.5)[0] < spoken()[0] < spoken(threshold=0.99)[0]
    assert len(spoken(cooldown=12)) < len(spoken())
    assert spoken(stuck=False) == []


@pytest.mark.parametrize("every", [2, 3, 4])
@pytest.mark.parametrize("lead", [0, 1])
def test_evaluating_less_often_only_delays_the_nudge(judge, every, lead):
    actions = [
        found.action for found in judge([READ] * lead + rounds(9, LOOPS["a failing test"]), evaluate_every=every)
    ]
    assert 9 + lead <= actions.index("nudge") <= 9 + lead + every


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2024-01-02T03:04:05.678Z failed after 12 ms", "2025-11-12T13:14:15.999Z failed after 1.5s"),
        ("<Foo object at 0x7f2746fcf950> pid 12", "<Foo object at 0x7f6a9d3c1990> pid 3456"),
        ("no /tmp/pytest-of-u/pytest-1/a", "no /tmp/pytest-of-u/pytest-22/a"),
        ("no /private/var/folders/zz/T/one", "no /var/folders/ab/T/other"),
        ("at f (src/a.ts:10:5)\n> 10 | x()", "at f (src/a.ts:112:7)\n> 112 | x()"),
        ("a.ts(3,1): error TS2304\n  3:1  error  no", "a.ts(13,9): error TS2304\n  13:9  error  no"),
        ("=== 1 failed in 9.99s ====", "=== 1 failed in 10.01s ==="[:-1] + "=="),
        ("line 7\n" + "same 0.1s\n" * 9000, "line 1000\n" + "same 10.25s\n" * 9000),
    ],
    ids=range(8),
)
def test_fingerprints_ignore_noise_and_nothing_else(one, other):
    assert of_output(one) == of_output(other) != of_output(other + " expected 3")
    assert of_output(one + " got 3") != of_output(one + " got 4")
