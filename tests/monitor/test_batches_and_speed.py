"""Commands that only the steps around them show to be checks, or work on speed."""

import random

import msgspec
import pytest

from cortex.config.settings import Monitor
from cortex.monitor import scoring
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from happenings import bash, edit, rounds

BUILDS = {
    "mkdocs build": "INFO - Cleaning site directory\nINFO - Documentation built in 0.4 seconds",
    "make html": "build succeeded.\n\nThe HTML pages are in _build/html.",
    "hugo": "Start building sites …\n  Pages | 10\n  Static files | 3\nTotal in 45 ms",
    "./render 2>&1 | tail -3": "wrote 12 pages",
    "curl -s localhost/health": '{"up": true}',
}
FILES = {
    "one edit in each page": lambda n: f"docs/p{n}.md",
    "one long page": lambda n: "docs/guide.rst",
    "one edit in each file": lambda n: f"layouts/p{n}.html",
    "several edits in each file": lambda n: f"src/m{n // 4}.py",
    "several passes over the files": lambda n: f"src/m{n % 6}.py",
}
SLOW = {
    "pytest -q": "FAILED t.py::test_fast - AssertionError: took {:.1f}s, limit 2s\n1 failed in 30.31s",
    "python -m unittest": "FAIL: test_fast (t.T)\nAssertionError: limit 900s, took {:.1f}s\nRan 1 test in 1s\n\n"
    "FAILED (failures=1)",
    "go test": "--- FAIL: TestFast (30.00s)\n    a_test.go:9: took {:.1f}s, want 2s\nFAIL\nFAIL\tapp\t30.1s",
    "./gate.sh": "too slow: {:.1f} ms",
}


def rewrite(n, path):
    return Event("Edit", paths=[path], old=f"old{n}()", new=f"new{n}()")


def actions(judgements):
    return [found.action for found in judgements if found.action != "none"]


def timed(command, output, times, exit_code):
    return rounds(len(times), lambda n: [edit(n), bash(command, output.format(times[n]), exit_code)])


def solved(times):
    return timed("python3 solve.py", "loaded 1000 rows\ntimeout 60s\ncolumns 7\nanswer 42\nelapsed {:.2f}s", times, 0)


@pytest.mark.parametrize("command", BUILDS)
@pytest.mark.parametrize("files", FILES)
def test_the_check_of_a_batch_is_no_loop(judge, command, files):
    assert actions(judge(rounds(40, lambda n: [rewrite(n, FILES[files](n)), bash(command, BUILDS[command], 0)]))) == []


@pytest.mark.parametrize(("command", "suffix"), [("mkdocs build", "md"), ("make html", "py")])
def test_a_batch_without_exit_codes(judge, command, suffix):
    assert actions(judge(rounds(20, lambda n: [rewrite(n, f"p{n}.{suffix}"), bash(command, BUILDS[command])]))) == []


@pytest.mark.parametrize(("command", "output"), [("hugo", BUILDS["hugo"]), ("pytest -q", "5 passed in 0.1s")])
def test_an_edit_and_its_check_in_one_command(judge, command, output):
    events = rounds(20, lambda n: [bash(f"sed -i s/a{n}/b/ p{n}.html && {command}", output, 0)])
    assert actions(judge(events)) == []


@pytest.mark.parametrize(
    "steps",
    [
        lambda n: [rewrite(n, f"docs/p{n}.md"), bash("mkdocs build", "ERROR - no theme", 1)],
        lambda n: [rewrite(n, f"m{n % 3}.py"), bash("python show.py", "3", 0)],
        lambda n: [edit(n), rewrite(n, "NOTES.md"), bash("python show.py", "3", 0)],
        lambda n: [rewrite(n, f"m{n}.py"), bash("curl localhost", "500 Internal Server Error", 0)],
        lambda n: [*[rewrite(n, f"p{n}.md")] * (n < 3), bash("make html", BUILDS["make html"], 0)],
    ],
    ids=["a failure", "a few files", "notes beside the code", "an error page", "no more edits"],
)
def test_what_only_resembles_a_batch_is_a_loop(judge, steps):
    assert actions(judge(rounds(14, steps)))[:2] == ["nudge", "stop"]


@pytest.mark.parametrize("seed", range(20))
def test_a_time_that_falls_with_noise_is_no_loop(judge, seed):
    chance = random.Random(seed)
    assert actions(judge(solved([0.8 * 0.97**n * chance.uniform(0.92, 1.08) for n in range(30)]))) == []


def test_a_time_that_stops_falling_is_a_loop(judge):
    assert actions(judge(solved([0.8, 0.6, 0.4, *[0.3] * 20]))) == ["nudge", "stop"]


@pytest.mark.parametrize("command", SLOW)
@pytest.mark.parametrize("fall", [1, 0.1])
def test_a_failure_whose_time_falls_is_no_loop(judge, command, fall):
    assert actions(judge(timed(command, SLOW[command], [20.1 - fall * n for n in range(18)], 1))) == []


def test_times_are_compared_across_units(judge):
    times = ["3 min", "2m10s", "1m 5s", "50 seconds", "9s", "1,5s", "900ms", "20 ms", "800us", "900ns"]
    assert actions(judge(timed("./gate.sh", "too slow: {}", times, 1))) == []


@pytest.mark.parametrize("command", SLOW)
@pytest.mark.parametrize("times", [[20.1] * 10, range(20, 30), [20.1, 19.9, 20.3, 19.8, 20.2] * 2, [20, 25] * 5])
def test_a_failure_whose_time_does_not_fall_is_a_loop(judge, command, times):
    assert actions(judge(timed(command, SLOW[command], times, 1))) == ["nudge", "stop"]


@pytest.mark.parametrize(
    "output",
    [
        "FAILED t.py::test_fast - AssertionError: took 20.1s, limit 2s\n1 failed in {}.31s",
        "ERROR t.py - ImportError: no\n1 error in {}s",
        "=== slowest durations ===\n{}.00s call t.py::test_error\nFAILED t.py::test_error\n1 failed in 1s",
        "--- FAIL: TestLimit ({0}.00s)\n    a_test.go:9: no\nFAIL\nFAIL\tapp/errors\t{0}.1s",
        "FAIL src/limit.test.js ({0}.1 s)\n  ✕ is under the limit ({0} ms)\nTests: 1 failed, 1 total\nTime: {0} s",
        "[ERROR] Tests run: 1, Failures: 1, Time elapsed: {0} s\n[INFO] Total time: {0} s",
    ],
    ids=range(6),
)
def test_the_runners_own_time_is_no_progress(judge, output):
    assert actions(judge(timed("make test", output, range(30, 20, -1), 1))) == ["nudge", "stop"]


def test_a_time_that_falls_without_edits_is_no_progress(judge):
    assert actions(judge([bash("pytest -q", SLOW["pytest -q"].format(20 - n), 1) for n in range(4)])) == ["nudge"]


def test_the_memory_is_bounded_and_can_be_stored():
    memory = scoring.Memory()
    for event in rounds(100, lambda n: [rewrite(n, f"{n}.py"), bash(f"./run{n}", "a\nb\nelapsed 1s", 0)]):
        scoring.judge(memory, observe(event, str), Monitor())
    assert (len(memory.batches.paths), len(memory.batches.runs), len(memory.speed.series)) == (4, 24, 12)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(memory), type=scoring.Memory) == memory
