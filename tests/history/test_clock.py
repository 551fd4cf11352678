"""Turns are pruned by the time that has really passed, whatever the wall clock says."""

import contextlib
import time

import pytest

from cortex import CortexError, Session
from cortex.session.services import open_history
from cortex.store.database import Database
from cortex.store.journal import Journal, TurnEnd
from cortex.store.permits import Permits
from hook_payloads import Harness
from support import make_files, value

DAY = 24 * 3600
YEAR = 365 * DAY


@pytest.fixture
def database(root):
    with contextlib.closing(Database(str(root))) as opened:
        yield opened


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time
    return lambda offset: monkeypatch.setattr(time, "time", lambda: real() + offset)


def add_turn(database):
    journal = Journal(database)
    journal.finish(journal.begin("s", ""), TurnEnd("ok", 0, ""))


def pass_time(database, seconds):
    database.execute("UPDATE turns SET started = started - ?", (seconds,))


def left_by_a_session(root, database):
    Session(root).close()
    return [turn.turn for turn in Journal(database).turns(100)]


@pytest.mark.parametrize("jump", [YEAR, 31 * DAY, -YEAR])
def test_a_jump_within_a_session_prunes_and_misorders_nothing(root, database, set_clock, jump):
    with Session(root) as session:
        for offset in (0, jump, 0, jump):
            set_clock(offset)
            value(session, f"write('a', '{offset}')")
    with open_history(str(root)) as (history, _):
        assert history.prune().turns == 0
    assert left_by_a_session(root, database) == [4, 3, 2, 1]
    assert len(database.execute("SELECT DISTINCT turn FROM observations")) == 4


@pytest.mark.parametrize("jump", [0, YEAR, -YEAR])
@pytest.mark.parametrize("boot", [None, "earlier", ""], ids=["one boot", "another boot", "the first format"])
def test_turns_go_on_ageing_after_a_jump(root, database, set_clock, jump, boot):
    add_turn(database)
    database.execute("UPDATE turns SET boot = coalesce(?, boot)", (boot,))
    set_clock(jump)
    assert left_by_a_session(root, database) == [1]
    add_turn(database)
    pass_time(database, 20 * DAY)
    add_turn(database)
    assert left_by_a_session(root, database) == [3, 2, 1]
    pass_time(database, 20 * DAY)
    assert left_by_a_session(root, database) == [3]


def test_the_days_between_boots_count(root, database):
    for boot in "abcd":
        add_turn(database)
        database.execute("UPDATE turns SET boot = ? WHERE length(boot) > 1", (boot,))
        pass_time(database, 12 * DAY)
    assert left_by_a_session(root, database) == [4, 3]


def test_a_turn_from_the_future_does_not_stop_pruning(root, database):
    add_turn(database)
    pass_time(database, -YEAR)
    add_turn(database)
    pass_time(database, 40 * DAY)
    assert left_by_a_session(root, database) == []


def test_setting_the_clock_back_does_not_make_a_permit_last(database, set_clock):
    permits = Permits(database)
    permits.grant(permit := permits.offer("fingerprint", "rm"))
    set_clock(-YEAR)
    assert not permits.use("fingerprint")
    with pytest.raises(CortexError, match="nothing waits"):
        permits.grant(permit)
    set_clock(-60)
    assert permits.use("fingerprint")


def test_a_jump_does_not_end_the_wait_for_a_harnesss_edit(repo, set_clock):
    make_files(repo, {"a": "old"})
    claude = Harness("claude", repo)
    claude.send(claude.write(repo / "a", "new"))
    set_clock(YEAR)
    with open_history(str(repo)) as (history, _):
        history.prune()
    make_files(repo, {"a": "new"})
    with Session(repo) as session:
        assert session.undo(1).changed == ["a"]
