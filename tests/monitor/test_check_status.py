import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.config.settings import Monitor
from cortex.monitor import scoring
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from cortex.monitor.scoring import advise
from happenings import bash, edit, pytest_run, rounds

WORDS = [
    "\udcff",
    "é",
    "\0",
    "\n",
    " ",
    "'",
    '"',
    "&&",
    "|",
    "<<E",
    "git",
    "npm",
    "test",
    "Error: ",
    "1 failed in 1s",
    "#",
]
ANY_TEXT = st.lists(st.sampled_from(WORDS), max_size=8).map("".join)
MYPY_RED = bash("mypy", "a.py:1: error: Bad  [misc]\nFound 1 error in 1 file (checked 1 source file)")


@pytest.mark.parametrize(
    ("events", "blockers"),
    [
        ([edit(1), pytest_run()], []),
        ([edit(1), bash("./gradlew test", "BUILD SUCCESSFUL", 0)], []),
        ([edit(1), pytest_run("test_x", command="pytest -x"), edit(2), pytest_run(passed=9)], []),
        ([pytest_run()], ["no changes"]),
        ([edit(1)], ["tests not run"]),
        ([edit(1), bash("npm test | tail -1", "", 0)], ["tests not run"]),
        ([edit(1), pytest_run(), edit(2)], ["tests not run since the last edit"]),
        ([edit(1), pytest_run(), bash("sed -i s/a/b/ a.py")], ["tests not run since the last edit"]),
        ([edit(1), pytest_run("test_x"), pytest_run(passed=1, command="pytest b.py")], ["tests failing"]),
        ([edit(1), MYPY_RED, pytest_run()], ["typecheck failing"]),
        ([edit(1), pytest_run(), bash("python a.py", "ValueError: no")], ["an open error"]),
    ],
)
def test_completion_has_its_blockers(judge, events, blockers):
    last = judge(events)[-1]
    assert (last.blockers, last.completion >= 0.9) == (blockers, not blockers)


def test_progress_ranks_better_over_same_over_worse(judge):
    first = [edit(1), pytest_run("a", "b"), edit(2)]
    endings = pytest_run(passed=7), pytest_run("a", passed=6), pytest_run("a", "b"), pytest_run("a", "b", "c", passed=4)
    scores = [judge([*first, ending])[-1].progress for ending in endings]
    assert scores == sorted(set(scores), reverse=True)


@pytest.mark.parametrize(
    ("events", "is_told"),
    [
        ([pytest_run(), edit(1), pytest_run("test_x")], True),
        ([edit(1), MYPY_RED], True),
        ([pytest_run("test_x"), edit(1), pytest_run("test_x", "test_y")], True),
        ([pytest_run("test_x"), edit(1), pytest_run("test_x")], False),
        ([edit(1), pytest_run("test_x", passed=0), pytest_run(passed=1, command="pytest u.py")], True),
        ([pytest_run("test_x")], False),
        ([edit(1), pytest_run("test_x"), edit(2), pytest_run(passed=6)], False),
        (rounds(10, lambda n: [edit(n), pytest_run("test_x")]), False),  # it was told to stop
    ],
)
def test_an_agent_is_told_once_of_the_checks_that_it_turned_red(events, is_told):
    memory = scoring.Memory()
    for event in events:
        scoring.judge(memory, observe(event, str), Monitor())
    assert [bool(scoring.at_stop(memory)) for _ in range(2)] == [is_told, False]


def test_the_memory_is_bounded():
    memory, sizes = scoring.Memory(), []
    for event in rounds(1000, lambda n: [edit(n, f"{n}.py"), pytest_run(f"test_{n}", command=f"pytest {n}")]):
        scoring.judge(memory, observe(event, str), Monitor())
        sizes.append(len(msgspec.msgpack.encode(memory)))
    assert sizes[-1] < 1.1 * sizes[400]


def test_context_advice():
    def read(path):
        return Event("Read", paths=[path], output=path)

    events = [Event("User", output="fix the parser"), read("old.py"), read("parser.py"), bash("make", "Error: no", 2)]
    events += [*(read(f"{n}.txt") for n in range(30)), edit(1, "old.py")]
    advice = advise([observe(event, str) for event in events], 6)
    assert [one.decision for one in advice[:5]] == ["keep", "drop", "compress", "keep", "drop"]
    assert {one.decision for one in advice[-6:]} == {"keep"}


@given(st.sampled_from(["Bash", "Read", "Edit", "User", "code_mode"]), st.lists(ANY_TEXT, min_size=4, max_size=4))
def test_any_event_can_be_judged_and_stored(tool, texts):
    memory, seen = scoring.Memory(), observe(Event(tool, texts[0], texts[1:2], None, texts[2], "", texts[3]), str)
    found = scoring.judge(memory, seen, Monitor())
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(memory), type=scoring.Memory).step == 1
    assert msgspec.msgpack.encode([seen, found]) and 0 <= found.stuck <= 1
