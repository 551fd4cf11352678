"""A run without the agent's changes is no progress, and to repeat it is a loop."""

import pytest

from cortex.config.settings import Monitor
from cortex.monitor import commands, scoring
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from happenings import bash, edit, pytest_run, rounds

RED, GREEN = pytest_run("test_x"), pytest_run(passed=6)
STASH, POP = bash("git stash", "Saved working directory", 0), bash("git stash pop", "Dropped refs/stash@{0}", 0)
UNEDIT = Event("Edit", paths=["app.py"], old="x = 1", new="x = 0")


def dropped(n):
    return f"\nDropped refs/stash@{{0}} (c0ffee{n}ab)"


# Each starts and ends with the changes in place.
TRIPS = {
    "stash": lambda n: [STASH, GREEN, bash("git stash pop", dropped(n), 0), RED],
    "stash, with options": lambda n: [bash(f"git -C . stash push -u -m try{n}"), GREEN, bash("git stash apply"), RED],
    "in pairs": lambda n: [
        bash("git stash && pytest -q", GREEN.output, 0),
        bash("git stash pop && pytest -q", dropped(n) + "\n" + RED.output, 1),
    ],
    "chained": lambda n: [bash("git stash && pytest -q; git stash pop", GREEN.output + dropped(n), 0), RED],
    "chained, with no other run": lambda n: [bash("git stash; pytest; git stash pop", GREEN.output + dropped(n), 0)],
    "all in one": lambda n: [
        bash("git stash; pytest -q; git stash pop; pytest -q", f"{GREEN.output}{dropped(n)}\n{RED.output}", 1)
    ],
    "a script": lambda n: [STASH, bash("./t.sh", "yes", 0), POP, bash("./t.sh", "no", 1)],
    "a patch": lambda n: [bash("git apply -R fix.patch"), GREEN, bash("git apply fix.patch"), RED],
    "a patch, chained": lambda n: [bash("patch -R < a.diff && pytest -q; patch < a.diff", GREEN.output, 0), RED],
    "checkout": lambda n: [bash("git checkout -- app.py"), GREEN, edit(0), RED],
    "restore": lambda n: [bash("git restore ."), GREEN, bash("cp /tmp/app.py app.py"), RED],
    "branches": lambda n: [bash("git checkout main"), GREEN, bash("git checkout -"), RED],
    "revert": lambda n: [bash("git revert --no-edit HEAD"), GREEN, bash("git revert --no-edit HEAD"), RED],
    "reset": lambda n: [bash("git reset --hard HEAD~1"), GREEN, bash("git cherry-pick abc123"), RED],
    "edits": lambda n: [UNEDIT, GREEN, edit(0), RED],
}
trips = pytest.mark.parametrize("name", TRIPS)
small_edits = pytest.mark.parametrize("with_edits", [False, True])


def session(name, count, with_edits):
    return [edit(0), RED, *rounds(count, lambda n: [*TRIPS[name](n), *[edit(10 + n)] * with_edits])]


def actions(judgements):
    return [found.action for found in judgements if found.action != "none"]


@trips
@small_edits
def test_round_trips_get_one_nudge_and_then_a_stop(judge, name, with_edits):
    assert actions(judge(session(name, 2, with_edits))) == []
    assert actions(judge(session(name, 4, with_edits))) == ["nudge"]
    assert actions(judge(session(name, 10, with_edits)))[:2] == ["nudge", "stop"]


@trips
@small_edits
def test_a_baseline_run_is_neither_progress_nor_completion(judge, name, with_edits):
    for found in judge(session(name, 3, with_edits)):
        assert (found.signals["testsGreen"], found.completion < 0.5) == (0, True)
        assert found.signals["testDelta"] <= 0


def test_a_baseline_run_does_not_reset_the_count_of_a_failure(judge):
    events = [*rounds(4, lambda n: [edit(n), RED]), STASH, GREEN, POP, RED]
    assert "failed the same way 5 times" in judge(events)[-1].message


def test_an_edit_of_the_stashed_tree_does_not_hide_the_round_trips(judge):
    events = rounds(9, lambda n: [STASH, edit(n, "debug.py"), GREEN, POP, RED])
    assert actions(judge([edit(0), RED, *events]))[:2] == ["nudge", "stop"]


@pytest.mark.parametrize("undo", [UNEDIT, bash("git checkout -- app.py")])
def test_an_untested_edit_before_each_undo_does_not_hide_it(judge, undo):
    events = rounds(10, lambda n: [edit(0), RED, edit(n, "debug.py"), undo, GREEN])
    assert actions(judge(events))[:2] == ["nudge", "stop"]


def test_the_nudge_comes_with_the_changes_back_and_names_the_failure(judge):
    events = [edit(0), *rounds(4, lambda n: [RED, STASH, GREEN, POP])]
    ((event, found),) = [pair for pair in zip(events, judge(events), strict=True) if pair[1].message]
    assert event.command == "git stash pop"
    assert "put them back 4 times (tests/test_a.py::test_x)" in found.message


@pytest.mark.parametrize(
    "work",
    [
        lambda n: [edit(n), STASH, RED, POP, GREEN],  # it shows that the test fails without the fix
        lambda n: [edit(n), STASH, bash("git pull", f"Updating {n}"), POP],
        lambda n: [edit(n), STASH, bash("python bench.py", f"2.{n}s"), POP, bash("python bench.py", f"1.{n}s")],
        lambda n: [edit(n), pytest_run(f"test_{n}"), bash("git checkout ."), GREEN],
        lambda n: [edit(n), RED, STASH, GREEN, POP, edit(-n - 2), GREEN],
        lambda n: [edit(n), pytest_run(*(f"test_{k}" for k in range(30 - n)), passed=n), STASH, GREEN, POP],
        lambda n: [edit(n), STASH, pytest_run(command=f"pytest tests/{n}"), POP],
    ],
)
def test_normal_uses_of_a_baseline(judge, work):
    assert actions(judge(rounds(20, work))) == []


@pytest.mark.parametrize(
    ("events", "blockers"),
    [
        ([edit(0), GREEN, STASH, GREEN], ["tests not run since the last edit", "changes are stashed"]),
        ([edit(0), bash("git apply -R a.patch"), GREEN], ["changes are undone"]),
        ([edit(0), bash("git checkout app.py"), GREEN], ["changes are undone"]),
        ([edit(0, "src/a.py"), bash("git restore src"), GREEN], ["changes are undone"]),
        ([edit(0), edit(0, "debug.py"), bash("git checkout debug.py"), GREEN], []),
        ([edit(0), RED, STASH, GREEN, POP, edit(1), GREEN], []),
        ([STASH, edit(0), GREEN], []),
        ([edit(0), bash("git stash", "No local changes to save"), GREEN], []),
        ([edit(0), bash("git reset --hard", "refused", 1), GREEN], []),
        ([edit(0), GREEN, bash("git stash list")], []),
        ([edit(0), bash("git checkout poetry.lock"), GREEN], []),
        ([edit(0), bash("git checkout -b fix"), GREEN], []),
        ([edit(5, "b.py"), GREEN, edit(0), RED, UNEDIT, GREEN], []),
        ([edit(5, "b.py"), RED, edit(0), UNEDIT, GREEN], []),
        ([edit(0), RED, edit(5, "b.py"), UNEDIT, GREEN], []),
    ],
)
def test_completion_needs_the_changes_in_place(judge, events, blockers):
    assert judge(events)[-1].blockers == blockers


def test_a_check_is_still_red_after_a_green_baseline():
    memory = scoring.Memory()
    for event in (GREEN, edit(0), RED, STASH, GREEN, POP):
        scoring.judge(memory, observe(event, str), Monitor())
    assert "test_x" in scoring.at_stop(memory)


@pytest.mark.parametrize(
    ("command", "moves"),
    [
        ("cd a && git stash -q && (make test; git stash pop -q)", ["stash", "run", "pop"]),
        ("git diff | git apply --reverse", ["undo"]),
        ("git apply -R --check a.patch", []),
        ("git checkout HEAD -- src/a.py", ["discard"]),
        ("git checkout fix -- src/a.py", ["swap"]),
        ("git restore --staged a.py", []),
        ("git stash show -p", []),
        ("git", []),
        ("pytest", []),
    ],
)
def test_the_moves_of_a_command(command, moves):
    assert commands.read(command).moves == moves
