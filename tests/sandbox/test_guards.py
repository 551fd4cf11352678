"""Limits on time and memory, crashes and cancellation: the session survives, and no process is left behind."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from cortex import Session
from cortex.sandbox.child import Child
from cortex.sandbox.ipc import REPORT
from processes import is_gone
from support import eventually, value

DETACH = "setsid env -i /bin/bash -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 & until [ -s pid ]; do :; done"


def written_pid(root):
    return int(eventually(lambda: (root / "pid").exists() and (root / "pid").read_text()))


@pytest.mark.parametrize(
    "stuck",
    [
        "while True: pass",
        "re.match('(a+)+$', 'a' * 99 + 'b')",
        "import time; time.sleep(600)",
        "sh('sleep 600')",
        "import subprocess; subprocess.run(['sleep', '600'])",
        "import asyncio; await asyncio.sleep(600)",
        "while True: read('a.txt')",
    ],
)
def test_a_timeout_keeps_the_line_the_output_and_the_changes(session, stuck):
    result = session.run(f"print('so far', end='')\nwrite('a.txt', 'x')\n{stuck}", timeout=1.5)
    assert (result.status, result.output, result.changed) == ("timeout", "so far", ["a.txt"])
    assert f"line 3: {stuck}" in result.error and "a.txt" in result.text
    assert value(session, "1") == 1


def test_a_program_cannot_put_off_its_timeout(session):
    code = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
    assert session.run(code, timeout=0.3).status == "timeout"


def test_a_call_with_its_own_timeout_pauses_the_turns_deadline(session):
    assert value(session, "sh('sleep 2', timeout=60).ok", timeout=1.5)
    assert value(session, "import subprocess; subprocess.run(['sleep', '2'], timeout=60).returncode", timeout=1.5) == 0
    code = "r = sh('echo early; sleep 600', timeout=1); r.timed_out, r.ok, r.stdout"
    assert value(session, code) == [True, False, "early\n"]


def test_memory(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_MEMORY_MB", "100")
    monkeypatch.setenv("CORTEX_LIMITS_COMMAND_MEMORY_MB", "100")
    with Session(root) as session:
        loops = ["for _ in range(500): a.append(bytes(10**6) + b'x')", "for n in range(5 * 10**6): a.append([n])"]
        for grow in [*loops, "'x' * 5 * 10**8"]:
            result = session.run(f"a = []; print('so far')\n{grow}")
            assert (result.status, result.output) == ("memory", "so far\n"), result.text
            assert "line 2" in result.error and "limits.memory_mb" in result.error
        lifted = "import resource, time\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))\na = b'x' * 4 * 10**8\n"
        assert session.run(lifted + "time.sleep(60)").status == "memory"
        threads = "from concurrent.futures import ThreadPoolExecutor as P; import time\n"
        assert value(session, threads + "len(list(P(64).map(time.sleep, [0.2] * 64)))") == 64
        hog = [sys.executable, "-c", "import time; a = b'x' * 3 * 10**8; time.sleep(60)"]
        ok, stderr = value(session, f"r = sh({hog}); r.ok, r.stderr")
        assert not ok and "limits.command_memory_mb" in stderr


@pytest.mark.parametrize("before", ["", '"A docstring."; from __future__ import annotations; '])
@pytest.mark.parametrize("after", ["", "return 1", "await asyncio.sleep(0)"])
def test_a_program_with_no_memory_left_for_a_traceback_names_its_line(root, monkeypatch, before, after):
    monkeypatch.setenv("CORTEX_LIMITS_MEMORY_MB", "20")
    monkeypatch.setattr("cortex.session.turn._MEMORY_SLACK", 1 << 30)  # as when a busy host checks too late
    with Session(root) as session:
        grow = "for _ in range(5 * 10**6): a = [a, 1.5 * len(a)]"
        result = session.run(f"{before}import asyncio; a = []\n{grow}\n{after}")
    assert result.status == "memory" and "line 2" in result.error, result.text
    assert "another exception" not in result.error


def test_a_program_that_is_stopped_while_it_reports_a_memory_error_names_its_line(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_MEMORY_MB", "100")
    at_exit = "atexit.register(threading.Event().wait); atexit.register(a.extend, bytes(15 * 10**6))"
    with Session(root) as session:
        result = session.run(f"import atexit, threading; a = []; {at_exit}\n'x' * 5 * 10**8\npass")
    assert result.status == "memory" and "at line 2: 'x' * 5 * 10**8" in result.error, result.text


@pytest.mark.parametrize(
    "rest",
    [
        "spin()",
        "import asyncio; await asyncio.sleep(0); spin()",
        "import threading as t; t.Thread(target=spin).start()",
    ],
)
def test_a_timeout_names_the_innermost_line(session, rest):
    result = session.run(f"def spin():\n    while True: len('')\n{rest}", timeout=1.5)
    assert result.status == "timeout" and "at line 2" in result.error, result.text


def test_a_crash_leaves_the_session_and_its_state(session):
    session.run("state.n = 1")
    for code in ["os._exit(0)", "os.kill(os.getpid(), 9)", "os.abort()", "import ctypes; ctypes.string_at(0)"]:
        result = session.run(f"state.n = 2; print('so far')\n{code}")
        assert (result.status, result.output) == ("crashed", "so far\n")
        assert value(session, "state.n") == 1
    assert "Segmentation fault" in result.error and "line 2" in result.error
    assert "RecursionError" in session.run("def f(): f()\nf()").error


def test_a_session_outlives_all_of_its_processes(root):
    before = set(psutil.Process().children(recursive=True))
    with Session(root) as session:
        value(session, "sh('true').ok")
        # The zygote may be forking a spare worker, which a single listing would miss. A stopped process cannot fork.
        for process in set(psutil.Process().children(recursive=True)) - before:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
                eventually(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))  # noqa: B023
        for process in set(psutil.Process().children(recursive=True)) - before:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            eventually(lambda: is_gone(process))  # noqa: B023
        assert value(session, "sh('echo back').stdout") == "back\n"
    assert set(psutil.Process().children(recursive=True)) <= before


def test_garbage_on_the_channel_ends_only_that_turn(session):
    generator = random.Random(1)
    for _ in range(20):
        head = generator.randbytes(generator.randrange(1, 40))
        frame = (1).to_bytes(4, "little") + len(head).to_bytes(4, "little") + bytes(4) + head
        data = generator.choice([frame, b"\xff" * 12])
        code = f"from cortex_sdk import channel\nchannel.connection.sendall({data!r})\nos._exit(0)"
        assert session.run(code).status == "crashed"
    assert value(session, "1") == 1


def test_a_program_that_never_reads_its_replies_still_times_out(session, root):
    (root / "big").write_bytes(bytes(1 << 20))
    code = "from cortex_sdk import channel, wire\nwhile True: channel.send(wire.Read(channel.absolute('big')))"
    assert session.run(code, timeout=1).status == "timeout"


@pytest.mark.parametrize("then", ["", "1 / 0", "os._exit(1)", "sh('sleep 600')"])
def test_no_process_outlives_its_turn(session, root, then):
    session.run(f"sh({DETACH!r}, timeout=60)\n{then}", timeout=1)
    assert is_gone(written_pid(root))


def test_cancelling(session, root):
    threading.Thread(target=lambda: (written_pid(root), session.cancel())).start()
    assert session.run(f"sh({DETACH + '; sleep 600'!r})").status == "cancelled"
    assert is_gone(written_pid(root))
    session.cancel()  # with no turn running, it does not touch the next one
    assert value(session, "1") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_a_killed_host(root, number):
    program = f"sh({DETACH!r})\nwhile True: pass"
    code = f"import cortex; cortex.Session({str(root)!r}).run({program!r})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as host:
        pids = [written_pid(root), *(child.pid for child in psutil.Process(host.pid).children(recursive=True))]
        host.send_signal(number)
    eventually(lambda: all(map(is_gone, pids)))


def test_commands_cannot_hang_a_turn_by_accident(session):
    assert value(session, "sh('cat; read x; echo done').stdout") == "done\n"
    assert value(session, "sh('sleep 600 & echo started').stdout") == "started\n"
    assert value(session, "import subprocess; subprocess.getoutput('sleep 600 & echo started')") == "started"
    assert value(session, "sh('true', input='x' * 10**7).ok")
    assert "EOFError" in session.run("input()").error
    assert "pipes" in session.run("sh('mkfifo pipe'); read('pipe')").error


def test_turns_leak_nothing(session):
    code = "write('a', 'x'); open('a').read(); sh('true'); os.system('true'); grep('x'); state.n = 1"
    value(session, code)
    before = len(os.listdir("/dev/fd"))
    for _ in range(15):
        value(session, code)
    assert len(os.listdir("/dev/fd")) <= before + 4


def test_what_a_killed_reaper_was_holding_ends_with_the_turn(session, root):
    def kill_reaper():
        eventually((root / "ran").exists)
        reaper = psutil.Process(written_pid(root)).parent()
        assert psutil.Process() in reaper.parents()  # an orphan's parent would be a stranger
        reaper.kill()
        (root / "go").touch()

    threading.Thread(target=kill_reaper).start()
    value(session, f"sh({DETACH!r}); write('ran', '')\nwhile not exists('go'): pass")
    assert is_gone(written_pid(root))


def test_orphans_are_killed_only_once_the_dying_reaper_has_lost_them():
    # This reaper is slow to die: its socket has closed, and it keeps its child for a moment longer.
    with subprocess.Popen(["bash", "-c", "sleep 0.3 & echo; wait"], stdout=subprocess.PIPE) as reaper:
        reaper.stdout.readline()
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(REPORT.pack(reaper.pid, reaper.pid) + REPORT.pack(0, 0))
        held = []
        assert Child(ours, lambda: held.append(psutil.Process(reaper.pid).children())).gone
    assert held == [[]]
