import itertools
import json
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from croniter import croniter
from dbos import DBOS

from cortex.agents import cron, repository
from cortex.agents.engine import triggers
from cortex.types import CortexError
from saved_agents import ended, save, shell, trail, worker
from support import eventually, make_files

MARK = shell("mark", "echo {{input}} >> trail")
FILES = [{"type": "file", "paths": ["*.txt", "!skip/*"], "debounceSeconds": 0}]


@pytest.mark.parametrize(
    ("zone", "start", "schedule", "expected"),
    [
        ("America/New_York", "03-07", "@daily", ["03-07 09:00 -0500", "03-08 09:00 -0400"]),
        ("America/New_York", "10-31", "@daily", ["10-31 09:00 -0400", "11-01 09:00 -0500"]),
        ("America/New_York", "03-08", "30 2 * * *", ["03-08 03:00 -0400", "03-09 02:30 -0400"]),
        ("America/New_York", "11-01", "30 1 * * *", ["11-01 01:30 -0400", "11-02 01:30 -0500"]),
        ("America/New_York", "11-01", "@hourly", ["11-01 01:00 -0400", "11-01 01:00 -0500", "11-01 02:00 -0500"]),
        ("America/New_York", "03-08", "@hourly", ["03-08 01:00 -0500", "03-08 03:00 -0400", "03-08 04:00 -0400"]),
        ("Europe/Berlin", "10-25", "0,30 2 * * *", ["10-25 02:00 +0200", "10-25 02:30 +0200", "10-26 02:00 +0100"]),
        ("Australia/Lord_Howe", "04-05", "45 1 * * *", ["04-05 01:45 +1100", "04-06 01:45 +1030"]),
        ("Europe/Berlin", "03-27", "@weekdays", ["03-27 09:00 +0100", "03-30 09:00 +0200"]),
    ],
)
def test_cron_is_right_across_clock_changes(zone, start, schedule, expected):
    after = datetime.fromisoformat(f"2026-{start}").replace(tzinfo=ZoneInfo(zone))
    shown = itertools.islice(cron.times(schedule, after), len(expected))
    assert [f"{tick:%m-%d %H:%M %z}" for tick in shown] == expected
    # DBOS fires each of croniter's ticks, which reach us as text; one occasion makes one run.
    ticks, fired = croniter(cron.expression(schedule), after, second_at_beginning=True), {}
    while len(fired) < len(expected):
        tick = datetime.fromisoformat(str(ticks.get_next(datetime)))
        fired.setdefault(cron.occasion(schedule, tick), f"{tick:%m-%d %H:%M %z}")
    assert list(fired.values()) == expected


@pytest.mark.parametrize("schedule", ["* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "R * * * *", "@never"])
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(CortexError):
        cron.expression(schedule)


def test_schedules_follow_the_definition_in_local_time(client, root, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")

    def live():
        return [(found["schedule"], found["cron_timezone"]) for found in DBOS.list_schedules()]

    save(root, "job", MARK, triggers=[{"type": "cron", "schedule": "@weekdays"}])
    with client.serve():
        assert live() == [("0 9 * * 1-5", "Asia/Tokyo")]
        save(root, "job", MARK, triggers=[{"type": "cron", "schedule": "5 4 1 1 *"}])
        eventually(lambda: live() == [("5 4 1 1 *", "Asia/Tokyo")])
        repository.set_enabled("job", False)
        eventually(lambda: live() == [])


@pytest.mark.parametrize(
    ("zone", "winter", "summer"),
    [
        ("EST5EDT,M3.2.0,M11.1.0", -5, -4),
        ("AEST-10AEDT,M10.1.0,M4.1.0/3", 11, 10),
        ("AAA3BBB", -3, -2),
        ("JST-9", 9, 9),
        ("<+0530>-5:30", 5.5, 5.5),
        (":Europe/Paris", 1, 2),
        (":/usr/share/zoneinfo/Asia/Tokyo", 9, 9),
        ("", 0, 0),
    ],
)
def test_tz_is_read_as_the_c_library_reads_it(monkeypatch, zone, winter, summer):
    monkeypatch.setenv("TZ", zone)
    ticks = [next(cron.times("0 9 * * *", datetime(2030, month, 5, tzinfo=cron.local_zone()))) for month in (1, 7)]
    assert [(tick.hour, tick.utcoffset().total_seconds() / 3600) for tick in ticks] == [(9, winter), (9, summer)]


@pytest.mark.parametrize("zone", ["Mars/Base", "EST5EDT,M99", "/etc/passwd", "../etc/passwd"])
def test_a_tz_that_is_no_zone_is_named(monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    with pytest.raises(CortexError, match=f"TZ={zone} is no time zone"):
        cron.local_zone()


def test_the_scheduler_gets_a_posix_zone(client, root, monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    save(root, "job", MARK, triggers=[{"type": "cron", "schedule": "@daily"}])
    with client.serve():
        (schedule,) = DBOS.list_schedules()
        assert f"{datetime(2030, 7, 1, tzinfo=ZoneInfo(schedule['cron_timezone'])):%z}" == "-0400"


def test_a_tick_runs_once_however_often_it_is_delivered_and_not_when_late_or_disabled(engine, root):
    save(
        root,
        "job",
        MARK,
        triggers=[{"type": "cron", "schedule": "0 0 29 2 *", "input": "tick-{{agent}} {{run}} {{now}}"}],
    )
    (schedule,) = eventually(DBOS.list_schedules)

    def deliver(seconds_ago):
        triggers.fire_tick(str(now - timedelta(seconds=seconds_ago)), schedule["context"], engine._enqueue)

    now = datetime.now(UTC)
    for seconds_ago in (0, 0, 3600):
        deliver(seconds_ago)
    DBOS.trigger_schedule(schedule["schedule_name"]).get_result(polling_interval_sec=0.05)
    repository.set_enabled("job", False)
    deliver(60)
    assert [ended(run.id).trigger for run in engine.runs("job")] == ["cron", "cron"]
    assert trail(root)[::3] == ["tick-job", "tick-job"]
    assert set(trail(root)[1::3]) == {run.id for run in engine.runs("job")}
    assert datetime.fromisoformat(trail(root)[2]) >= now.replace(microsecond=0)


def test_a_broken_definition_is_reported_once_and_harms_no_other(engine, root, reports):
    save(root, "bad", MARK, triggers=FILES)
    save(root / "absent", "homeless", MARK, triggers=FILES)
    (repository.directory("bad") / "agent.json").write_text("{")
    save(root, "good", MARK, triggers=FILES)
    watching(engine, "good")
    (root / "a.txt").touch()
    assert ended(eventually(lambda: engine.runs("good"))[0].id).status == "succeeded"
    assert engine.runs("bad") == []
    assert engine.problems().keys() == {"bad", "homeless"}
    assert sum("not JSON" in line for line in reports) == 1
    save(root, "bad", MARK)
    eventually(lambda: "bad" not in engine.problems())


def test_a_server_warns_once_and_enabling_gives_a_webhook_its_secret(engine, root, reports):
    dropped = json.dumps({"cwd": str(root), "steps": [MARK], "triggers": [{"type": "webhook"}]})
    make_files(repository.root(), {"Bad_Id/agent.json": dropped, "job/agent.json": dropped})
    eventually(lambda: any("job: warning: triggers[0].secret" in line for line in reports))
    save(root, "later", MARK, prompt="Hi")
    eventually(lambda: any("later: warning" in line for line in reports))
    assert [sum(words in line for line in reports) for words in ("job: warning", "Bad_Id: rename")] == [1, 1]
    repository.set_enabled("job", True)
    assert repository.load("job").triggers[0].has_secret


def test_patterns_written_as_in_a_shell_fire(engine, root):
    (root / "later").mkdir()
    patterns = {"dot": "./later/*.txt", "whole": f"{root}/later/*.txt", "braces": "*.{md,txt}"}
    for name, pattern in patterns.items():
        save(root, name, MARK, triggers=[{**FILES[0], "paths": [pattern], "input": "{{agent}}:{{input}}"}])
    watching(engine, *patterns)
    (root / "later/a.txt").touch()
    eventually(lambda: set(trail(root)) == {f"{name}:later/a.txt" for name in patterns})


def watching(engine, *agents):
    eventually(lambda: {key[0] for key in list(engine._triggers._watches)} == set(agents))


def settled(engine, *agents):
    """Their runs, once no more come."""
    runs = None
    while runs != (runs := [run for name in agents for run in engine.runs(name)]) or not all(r.finished for r in runs):
        time.sleep(1)
    return runs


def test_a_file_trigger_does_not_loop_on_what_its_run_and_its_chain_write(engine, root):
    (root / "skip").mkdir()
    save(root, "next", shell("write", "date >> chained.txt"))
    writer = shell("write", "date >> a.txt; date > b.txt; touch c.txt; rm c.txt")
    save(root, "job", MARK, writer, triggers=FILES, chain=[{"agentId": "next"}])
    watching(engine, "job")
    for name in ("other.md", "skip/x.txt", "a.txt"):
        (root / name).touch()
    eventually(lambda: trail(root))
    assert len(settled(engine, "job", "next")) == 2
    (root / "b.txt").unlink()
    eventually(lambda: len(trail(root)) > 1)
    assert len(settled(engine, "job", "next")) == 4
    assert trail(root) == ["a.txt", "b.txt"]


def test_the_files_of_a_directory_that_is_moved_in_count(engine, root, tmp_path):
    make_files(tmp_path, {"batch/deep/a.txt": "", "batch/b.md": ""})
    save(root, "job", MARK, triggers=FILES)
    watching(engine, "job")
    (tmp_path / "batch").rename(root / "batch")
    assert eventually(lambda: trail(root)) == ["batch/deep/a.txt"]


def test_agents_that_trigger_each_other_stop_in_the_end(engine, root):
    for name, other in ("ab", "ba"):
        save(root, name, shell("write", f"date >> {other}.txt"), triggers=[{**FILES[0], "paths": [f"{name}.txt"]}])
    watching(engine, "a", "b")
    (root / "a.txt").touch()
    eventually(lambda: engine.runs("b"))
    assert len(settled(engine, "a", "b")) <= 9


def test_a_change_starts_one_run_with_two_workers_and_after_one_is_killed(client, root):
    save(root, "job", MARK, triggers=FILES)
    with worker() as first, worker():
        (root / "a.txt").touch()
        eventually(lambda: trail(root))
        assert len(settled(client, "job")) == 1
        first.kill()
        eventually(lambda: (root / "b.txt").touch() or time.sleep(0.5) or "b.txt" in trail(root))
