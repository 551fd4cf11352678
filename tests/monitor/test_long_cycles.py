"""Results that bring nothing new are counted over the whole session."""

import random
from itertools import pairwise

import msgspec
import pytest

from cortex.config.settings import Monitor
from cortex.monitor import scoring
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from happenings import bash, edit, pytest_run, rounds


def search(n):
    return bash(f"grep -rn name{n} src", f"src/a.py:1:def name{n}():")


def read(n):
    return Event("Read", paths=[f"src/m{n}.py"], output=f"class M{n}: ...")


def script(n):
    return bash(f"python show{n}.py", f"value {n}", 0)


def mixed(n):
    return (search, read, script, lambda n: bash(f"grep -r absent{n} .", "", 1))[n % 4](n)


def rewrite(n, path):
    """An edit that is like no other."""
    return Event("Edit", paths=[path], old=f"old{n}()", new=f"new{n}()")


def fired(judgements):
    return [(at, found.action) for at, found in enumerate(judgements) if found.action != "none"]


def cycle(action, period, count, seed):
    """Rounds of the same actions in any order, with small edits and the odd new result among them."""
    chance, events = random.Random(seed), []
    for number in range(count):
        one = [*map(action, range(period))]
        one += [edit(100 * number + 2 * n, chance.choice(["a.py", "b.py"])) for n in range(1 + period // 5)]
        one += [read(f"_{number}_{n}") for n in range(period) if chance.random() < 0.1]
        events.append(chance.sample(one, len(one)))
    return events


@pytest.mark.parametrize("action", [search, read, script, mixed])
@pytest.mark.parametrize(("period", "within"), [(3, 9), (5, 6), (12, 4), (50, 3), (150, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_cycle_gets_one_nudge_and_then_a_stop(judge, action, period, within, seed):
    events = cycle(action, period, 2 * within, seed)
    (first, nudge), *later = fired(judge(rounds(len(events), events.__getitem__)))
    assert len(events[0]) < first < sum(map(len, events[:within]))
    assert (nudge, {action for _, action in later}) == ("nudge", {"stop"})


@pytest.mark.parametrize("edits", [0, 1])
def test_messages_about_a_cycle_are_far_apart(judge, edits):
    events = rounds(20, lambda n: [*map(search, range(10)), *[edit(n)] * edits])
    steps = [at for at, _ in fired(judge(events))]
    assert len(steps) > 2 and min(later - earlier for earlier, later in pairwise(steps)) >= 12


@pytest.mark.parametrize(
    "between",
    [
        lambda n: [edit(n), pytest_run()],
        lambda n: [edit(n), Event("Read", paths=["app.py"], output=f"x = {n}")],
        lambda n: [rewrite(n, f"scratch{n}.py")],
        lambda n: [edit(n), Event("TodoWrite", "find it", output="ok")],
        lambda n: [edit(n), *(read(f"_{n}_{k}") for k in range(5))],
        lambda n: [bash("sleep 1"), edit(n)],
        lambda n: [edit(n), bash("git status", "M app.py")],
    ],
)
def test_other_work_in_a_cycle_does_not_hide_it(judge, between):
    actions = [action for _, action in fired(judge(rounds(16, lambda n: [*map(search, range(5)), *between(n)])))]
    assert actions[:2] == ["nudge", "stop"]


@pytest.mark.parametrize(
    "action",
    [
        lambda n: bash(f"grep -rn name{n} .", "src/a.py:1: if job.pending:"),
        lambda n: bash(f"cat m{n}.py", "running = True"),
        lambda n: bash(f"git diff HEAD~{n}", "+x"),
        lambda n: bash(f"./list{n}.sh", "done", 0),
    ],
)
def test_a_cycle_that_resembles_polling_or_checks(judge, action):
    assert fired(judge(rounds(8, lambda n: [*map(action, range(10)), edit(n)])))


def test_the_nudge_names_what_was_repeated(judge):
    nudge = next(found for found in judge(rounds(6, lambda n: [*map(search, range(5)), edit(n)])) if found.message)
    assert "10 steps have only repeated results" in nudge.message
    assert "`grep -rn name2 src`, `grep -rn name3 src`, `grep -rn name4 src`" in nudge.message
    assert nudge.signals["toolRepetition"] == 1


def test_edits_without_effect_add_up_over_several_scripts(judge):
    events = rounds(16, lambda n: [edit(n), read(n), script(n // 4)])
    (at, _), *later = fired(judgements := judge(events))
    assert "7 runs after an edit have given a result that you already had" in judgements[at].message
    assert [action for _, action in later] == ["stop"]


@pytest.mark.parametrize(
    "news",
    [[Event("User", output="go on")], [pytest_run("test_x"), pytest_run()], [read(n) for n in range(20)]],
    ids=["a message", "progress", "new results"],
)
def test_a_cycle_that_was_left_starts_with_a_nudge_again(judge, news):
    def loop(start):
        return rounds(5, lambda n: [*map(search, range(start, start + 5)), edit(start + n)])

    assert [action for _, action in fired(judge([*loop(0), *news, *loop(10)]))] == ["nudge", "nudge"]


STATUS, LEFT = bash("git status --short", "M src"), bash("grep -rn old_name src", "src/compat.py:1:old_name = 1")
NORMAL = {
    "one edit in many files": lambda n: [edit(1, f"{n}.py"), LEFT, STATUS, bash("ls", "src"), pytest_run()],
    "different edits in many files": lambda n: [rewrite(n, f"{n}.py"), LEFT, STATUS],
    "several edits in each file": lambda n: [rewrite(n, f"{n // 3}.py"), LEFT],
    "several passes over the files": lambda n: [edit(n // 8, f"{n % 8}.py"), LEFT],
    "sed in many files": lambda n: [bash(f"sed -i s/a/b/ m{n}.py"), LEFT],
    "many patches": lambda n: [bash(f"git apply {n}.patch"), LEFT, pytest_run()],
    "a silent check": lambda n: [rewrite(n, f"{n}.py"), bash("python -c 'import app'", "", 0)],
    "the same output before and after": lambda n: [script(n), rewrite(n, f"{n}.py"), script(n)],
    "one file and its status": lambda n: [edit(n), STATUS],
    "notes beside passing tests": lambda n: [read("notes"), edit(n), pytest_run(noise=n)],
    "an index beside new files": lambda n: [read("index"), read(n)],
    "polling many jobs": lambda n: [bash("sleep 30"), *(bash(f"cat job{k}/state", "busy") for k in range(8))],
    "polling a log and a directory": lambda n: [bash("tail build.log", "linking"), bash("ls dist", "a.o")],
    "reading everything a second time": lambda n: [read(n % 60)],
}


@pytest.mark.parametrize("name", NORMAL)
def test_normal_work_is_no_cycle(judge, name):
    assert fired(judge(rounds(120, NORMAL[name]))) == []


@pytest.mark.parametrize("seed", range(10))
def test_a_long_healthy_session(judge, seed):
    chance = random.Random(seed)

    def work(n):
        new = [search(n), read(n), rewrite(n, f"{n % 7}.py"), script(n)]
        old = [read(chance.randrange(4)), search(0), pytest_run(noise=n), STATUS]
        return [*chance.sample(new, 3), *chance.sample(old, chance.randrange(3))]

    assert fired(judge(rounds(200, work))) == []


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("python bench.py", "checksum 42\nrows 1000\ntook {}s"),
        ("time python app.py", "42\n\nreal\t0m{0}s\nuser\t0m{0}s\nsys\t0m0.004s"),
        ("time grep -c x big.txt", "42\nreal 0m{}s"),
        ("time pytest -q", "5 passed in {}s"),
        ("python -m timeit 'f()'", "100 loops, best of 5: {} msec per loop"),
        ("hyperfine ./app", "Benchmark 1: ./app\n  Time (mean): {} ms ± 0.1 ms\n  10 runs"),
        ("./app big.csv", "processed 1000 rows in {} seconds"),
        ("node run.js", "input big.json\nruns 10\nmedian {}ms"),
        ("curl -s -o /dev/null -w '%{time_total}s' localhost", "{}s"),
    ],
)
@pytest.mark.parametrize("way", ["edits", "no edits", "two variants", "with a check of the output"])
def test_work_on_speed_is_no_loop(judge, command, output, way):
    def work(n):
        variant = Event("Write", paths=["app.py"], new=f"x = {n % 2}")
        steps = {"edits": [edit(n)], "no edits": [], "two variants": [variant]}.get(way, [edit(n), script(0)])
        return [*steps, bash(command, output.format(f"1.{n * 7 % 5}"), 0)]

    assert fired(judge(rounds(40, work))) == []


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("time pytest tests/test_perf.py", "FAILED tests/test_perf.py::test_x\n1 failed in 0.{}s", 1),
        ("python bench.py", "ValueError: no rows after 0.{}s", 1),
        ("python repro.py", "got 3 in 0.{}s", 0),
    ],
)
def test_durations_do_not_excuse_a_failure(judge, command, output, exit_code):
    events = rounds(6, lambda n: [edit(n), bash(command, output.format(n), exit_code)])
    assert [action for _, action in fired(judge(events))] == ["nudge"]


def test_the_memory_of_results_is_bounded():
    memory, sizes = scoring.Memory(), []
    for number in range(2000):
        scoring.judge(memory, observe(read(number), str), Monitor())
        sizes.append(len(msgspec.msgpack.encode(memory)))
    assert sizes[-1] < 1.02 * sizes[500] < 10_000
