"""`kill -9` at random moments. A turn that was reported stays done, no file is half-written, and nothing runs on."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

from cortex import Session
from processes import descendants, is_gone
from support import eventually, make_files, value

HOST = """
import faulthandler
from cortex import Session

with Session('.', id='kills') as session:
    while True:
        faulthandler.dump_traceback_later(20, exit=True)
        result = session.run('''
n = state.n = state.get('n', 0) + 1
write('whole', f'{n:08}' * 20_000)
sh('setsid sleep 600 & touch marker', check=True)
n''')
        print(result.status, result.value, flush=True)
"""
# A word in the command line of each kind of process to kill.
VICTIMS = {"worker": "zygote", "supervisor": "supervisor_process"}


def ours(tag):
    """Each process that this test's hosts started, wherever it has been adopted."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("STRESS_TAG") == tag and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill_one(host, word, chance):
    """The process may not have been restarted yet, or may have ended by itself."""
    with contextlib.suppress(psutil.NoSuchProcess, IndexError):
        chance.choice(descendants(word, host.pid)).kill()
        return True
    return False


def reported(host, path):
    assert host.poll() is None, "the host died"
    return [line.split() for line in path.read_text().split("\n")[:-1]]


@pytest.mark.timeout(900)
def test_two_hundred_kills(root, home, tmp_path):
    chance, tag, log = random.Random(0), os.urandom(8).hex(), tmp_path / "log"
    make_files(root, {"whole": "00000000" * 20_000})
    for _ in range(50):
        with log.open("w") as out:
            host = subprocess.Popen(
                [sys.executable, "-c", HOST], cwd=root, stdout=out, env=os.environ | {"STRESS_TAG": tag}
            )
        try:
            family = set()
            for victim in [*chance.choices(list(VICTIMS), k=3), "host"]:
                seen = len(reported(host, log))
                eventually(lambda: any(line[0] == "ok" for line in reported(host, log)[seen:]), 60)  # noqa: B023
                time.sleep(chance.uniform(0, 0.05))
                family |= set(psutil.Process(host.pid).children(recursive=True))
                if victim != "host":
                    while not kill_one(host, VICTIMS[victim], chance):
                        time.sleep(0.01)
        finally:
            host.kill()
            host.wait()
        eventually(lambda: all(map(is_gone, family)) and not ours(tag))  # noqa: B023
        done = max(int(line.split()[1]) for line in log.read_text().split("\n")[:-1] if line.startswith("ok"))
        whole = (root / "whole").read_text()
        assert (whole == whole[:8] * 20_000, int(whole[:8]) >= done) == (True, True)
        assert {path.name for path in root.iterdir() if path.stat().st_size not in (0, len(whole))} == set()
        with Session(root, id="kills") as session:
            assert value(session, "state.n") >= done
    with contextlib.closing(sqlite3.connect(next(home.rglob("history.db")))) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with Session(root, id="kills") as session:
        assert "whole" in session.undo().changed
    assert (root / "whole").read_text()[:8] != whole[:8]
