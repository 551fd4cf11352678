import asyncio
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex import CortexError, Session
from support import value


def test_turns_of_one_session_run_in_order(session):
    async def main():
        codes = [f"import time; time.sleep({0.05 - n / 200}); state.setdefault('a', []).append({n})" for n in range(8)]
        return await asyncio.gather(*map(session.arun, codes))

    turns = [result.turn for result in asyncio.run(main())]
    assert turns == sorted(turns) and value(session, "state.a") == list(range(8))


def test_cancelling_a_task_cancels_only_its_turn(session, root):
    async def main():
        first, second, third = (
            asyncio.create_task(session.arun(code))
            for code in ("write('started', '')\nwhile True: pass", "write('never', '')", "3")
        )
        while not (root / "started").exists():
            await asyncio.sleep(0.01)
        second.cancel()
        await asyncio.wait([second])
        first.cancel()
        return (await third).value, first.cancelled(), second.cancelled()

    assert asyncio.run(main()) == (3, True, True) and not (root / "never").exists()


def test_processes_share_a_project(root):
    (root / "list").write_text("END")
    program = "state.n = state.get('n', 0) + 1"
    code = f"""
import cortex
with cortex.Session({str(root)!r}, id="shared") as shared, cortex.Session({str(root)!r}) as own:
    for _ in range(15):
        print(shared.run({program!r}).turn, own.run("edit('list', 'END', 'x END')").turn)"""
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(subprocess.check_output, [[sys.executable, "-c", code]] * 3))
    assert len(set(b" ".join(outputs).split())) == 90
    assert (root / "list").read_text().count("x") == 45
    with Session(root, id="shared") as session:
        assert value(session, "state.n") == 45


def test_bad_arguments(root, session):
    for options in [{"timeout": 0}, {"timeout": "5"}, {"timeout": float("nan")}, {"inputs": {"a": 1}}, {"inputs": []}]:
        with pytest.raises(CortexError, match=next(iter(options))):
            session.run("1", **options)
    with pytest.raises(CortexError, match="not a directory"):
        Session(root / "nope")
    session.close()
    with pytest.raises(CortexError, match="closed"):
        session.run("1")


def test_a_newer_or_damaged_store_is_named_and_left_alone(root, home):
    Session(root).close()
    path = next(home.rglob("history.db"))
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA user_version = 999")
    connection.close()
    with pytest.raises(CortexError, match="newer Cortex"):
        Session(root)
    path.write_bytes(b"rubbish" * 1000)
    with pytest.raises(CortexError, match="move it away"):
        Session(root)
    assert path.read_bytes() == b"rubbish" * 1000


def test_nothing_of_cortex_lands_in_the_workspace(session, root):
    value(session, "state.a = 1; print('x' * 10**6); sh('true'); glob('*')")
    assert list(root.iterdir()) == []


def test_a_notice_outlasts_a_cancelled_turn(root):
    (root / "cortex.toml").write_text('mode = "off"')

    async def main(session):
        turn = asyncio.create_task(session.arun("write('started', '')\nwhile True: pass"))
        while not (root / "started").exists():
            await asyncio.sleep(0.01)
        turn.cancel()
        return await session.arun("1")

    with Session(root) as session:
        assert "cortex trust" in asyncio.run(main(session)).text
