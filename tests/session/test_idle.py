"""Idle sessions give back what they hold and wake unnoticed, and the sessions of a host share one zygote."""

import contextlib
import os
import random
import resource
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cortex import Session
from cortex.config.directories import settings_directory
from cortex.sandbox.zygote import SPARE_WORKERS
from cortex.session import idle
from cortex.store.open_sessions import marks
from cortex.util.secret_files import SecretFiles
from processes import descendants, is_gone
from support import cortex, eventually, free_port, is_listening, make_files, value

pytestmark = pytest.mark.usefixtures("no_other_sessions")

SHARED_PROCESSES = 1 + SPARE_WORKERS + 1  # the zygote, its workers, and a supervisor
RULE = """
def on_tool_call(ctx):
    if "forbidden" in (ctx.command or ""):
        return {"action": "deny", "reason": "not here"}
"""
SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("ready")
while True:
    with listener.accept()[0] as peer:
        if data := peer.recv(100):
            print("got", data.decode())
            peer.sendall(data)
"""
COUNTER = """
import json, sys
calls = 0
for line in sys.stdin:
    request = json.loads(line)
    calls += request["method"] == "tools/call"
    reply = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "counter", "version": "1"}},
        "tools/list": {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"call {calls}"}]},
    }.get(request["method"])
    if "id" in request:
        answer = {"result": reply} if reply else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def fall_asleep(session):
    session._runner.idle.sleep()


def processes():
    return set(psutil.Process().children(recursive=True))


def configure(text):
    make_files(settings_directory(), {"cortex.toml": text})


def test_idle_sessions_keep_only_shared_processes_and_wake_unnoticed(repo, monkeypatch):
    make_files(repo, {".reflex/own.py": RULE, "a.py": "def f(): pass\n"})
    host, before, threads = psutil.Process(), processes(), set(threading.enumerate())
    descriptors = host.num_fds()
    monkeypatch.setattr(idle, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(idle, "FEW_SESSIONS", 1)
    with Session(repo) as first, Session(repo) as second:
        for number, session in enumerate((first, second)):
            value(session, f"state.n = {number}; sh.start('true').wait(); grep('def'); outline('a.py')")
            value(session, f"write('{number}.txt', '')")
        eventually(lambda: len(processes() - before) == SHARED_PROCESSES and not descendants("own.py"))
        # The zygote's socket and stderr, the spare supervisor's socket, and the mark of both sessions.
        eventually(lambda: host.num_fds() <= descriptors + 4)
        eventually(lambda: {thread.name for thread in set(threading.enumerate()) - threads} <= {"cortex-limits"})
        assert list(marks(first._runner.services.database.directory).values()) == [True, True]
        assert second.undo().changed == ["1.txt"]
        result = first.run("state.n, sh('echo hi').stdout, len(grep('def f')), 'f' in str(outline('a.py'))")
        assert (result.value, result.text.count("\n")) == ([0, "hi\n", 1, True], 0), result.text
        assert second.run("sh('echo forbidden')").status == "denied"
    assert processes() <= before


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_a_job_goes_on_and_is_released_after_its_end(root, level):
    configure(f'sandbox = "{level}"')
    make_files(root, {"server.py": SERVER})
    port, before = free_port(), processes()
    with Session(root) as session:
        value(session, f"sh.start([{sys.executable!r}, 'server.py', '{port}'], name='s').wait(until='ready').matched")
        eventually(lambda: is_listening(port))
        fall_asleep(session)
        with socket.create_connection(("127.0.0.1", port), timeout=20) as peer:
            peer.sendall(b"ping")
            assert peer.recv(100) == b"ping"
        assert value(session, "sh.job('s').wait(until='got ping').matched")
        (server,) = descendants(f"server.py {port}")
        assert value(session, f"sh('kill {server.pid}').ok")
        eventually(lambda: fall_asleep(session) or len(processes() - before) == SHARED_PROCESSES)
        assert value(session, "sh.job('s').stop(); 'got ping' in sh.job('s').read()")
        if level == "strict":
            assert value(session, "sh('echo $http_proxy').stdout").startswith("http://127")


def test_rules_and_language_servers_stay_until_the_host_has_many_sessions(root, session, monkeypatch):
    counter = "seen = []\ndef on_tool_call(ctx):\n    seen.extend([1] * (ctx.command == 'true'))\n"
    counter += (
        "    if ctx.command == 'true' and len(seen) == 2:\n        return {'action': 'deny', 'reason': 'twice'}\n"
    )
    make_files(root, {".reflex/own.py": counter, "a.py": "class A:\n    def f(self): pass\nA().f()\n"})
    value(session, "sh('true').ok, len(refs('A.f'))")
    monkeypatch.setattr(idle, "FEW_SESSIONS", 1)
    helpers = [*descendants("own.py"), *descendants("ty server")]
    fall_asleep(session)
    assert len(helpers) == 2 and not any(map(is_gone, helpers))
    assert session.run("sh('true')").status == "denied"
    with Session(root):
        fall_asleep(session)
        eventually(lambda: all(map(is_gone, helpers)))


def test_an_mcp_server_keeps_its_state(root, tmp_path):
    make_files(tmp_path, {"counter.py": COUNTER})
    configure(f"[mcpServers.counter]\ncommand = '{sys.executable}'\nargs = ['{tmp_path}/counter.py']")
    with Session(root, approve=lambda _: True) as session:
        assert value(session, "tools.counter.count()") == "call 1"
        fall_asleep(session)
        assert value(session, "tools.counter.count()") == "call 2"


def test_calls_may_arrive_while_a_session_falls_asleep(root, monkeypatch):
    monkeypatch.setattr(idle, "IDLE_SECONDS", 0.002)
    before = processes()

    def use(seed):
        chance = random.Random(seed)
        with Session(root) as session:
            for number in range(6):
                code = f"state.n = state.get('n', -1) + 1; write('{seed}.txt', sh('echo {number}').stdout); state.n"
                assert value(session, code) == number
                time.sleep(chance.uniform(0, 0.008))
            assert f"{seed}.txt" in session.diff()
            assert f"{seed}.txt" in session.undo().changed
            time.sleep(chance.uniform(0, 0.008))

    for seed in range(1, 3):
        use(seed)
        assert (root / f"{seed}.txt").read_text() == "4\n"
    assert processes() <= before


def test_more_sessions_than_descriptors(tmp_path):
    code = """
import os, resource
from cortex import Session
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
sessions = []
for number in range(110):
    sessions.append(Session(".", id=str(number)))
    assert sessions[-1].run(f"state.n = {number}").ok
assert [session.run("state.n").value for session in sessions[::10]] == list(range(0, 110, 10))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_closed_session_holds_no_descriptor(root, session):
    value(session, "sh('touch a').ok")  # it starts what all sessions share
    closed, counts = [], []
    for _ in range(6):
        with Session(root) as other:
            value(other, "sh('touch a').ok")
        closed.append(other)
        counts.append(psutil.Process().num_fds())
    assert min(counts[3:]) <= max(counts[:3])


def test_reading_an_idle_sessions_id_marks_only_that_session(root):
    with Session(root) as first, Session(root) as second:
        fall_asleep(first)
        fall_asleep(second)
        directory = first._runner.services.database.directory
        sizes = {name: os.path.getsize(f"{directory}/open/{name}") for name in (second.id, first._runner.id)}
        assert list(sizes.values()) == [1, 0]
        first.close()
        assert marks(directory) == {second.id: True}


def test_secret_files_are_found_again_after_a_release(root):
    make_files(root, {"a/b/.env": "", "c/d/code.py": ""})
    with contextlib.closing(SecretFiles(str(root))) as files:
        assert files.current() == {f"{root}/a/b/.env"}
        files.release()
        (root / "a/b/.env").rename(root / "c/d/.env")
        assert files.current() == {f"{root}/c/d/.env"}
        make_files(root, {"a/.env": ""})
        assert files.current() == {f"{root}/c/d/.env", f"{root}/a/.env"}


def test_sessions_share_a_zygote_and_nothing_else(tmp_path, monkeypatch):
    code = "import own, glob\nos.getppid(), os.getcwd(), own.NAME, sorted(n for n in os.environ if 'ONLY_' in n)"
    with contextlib.ExitStack() as stack:
        sessions = {}
        for name in "ab":
            make_files(tmp_path / name, {"own.py": f"NAME = {name!r}"})
            with monkeypatch.context() as patch:
                for part in range(4):  # more than a socket's buffer holds
                    patch.setenv(f"ONLY_{name}{part}", "x " * 50_000)
                sessions[name] = stack.enter_context(Session(tmp_path / name))
        with ThreadPoolExecutor(2) as threads:
            seen = list(threads.map(lambda name: value(sessions[name], code), "abab" * 3))
        for name, found in zip("abab" * 3, seen, strict=True):
            assert found == [seen[0][0], str(tmp_path / name), name, [f"ONLY_{name}{part}" for part in range(4)]]
        sessions["a"].close()
        assert value(sessions["b"], "os.getppid()") == seen[0][0]


def test_each_worker_has_its_own_random_numbers_and_descriptors(root, session):
    with Session(root) as other:
        value(other, "1")
        code = "import random; random.random(), len(os.listdir('/proc/self/fd'))"
        numbers, descriptors = zip(*(value(session, code) for _ in range(6)), strict=True)
    # The standard streams, the channel twice, and the listing itself.
    assert (len(set(numbers)), set(descriptors)) == (6, {6})


def test_a_fork_of_the_host_gets_its_own_zygote(root):
    code = """
import os
from cortex import Session
with Session(".") as session:
    zygote = session.run("os.getppid()").value
    os.mkdir("other")
    if not (child := os.fork()):
        with Session("other") as own:
            result = own.run("os.getppid()")
        os._exit(not result.ok or result.value == zygote)
    assert os.waitpid(child, 0)[1] == 0 and session.run("os.getppid()").value == zygote
"""
    subprocess.run([sys.executable, "-c", code], cwd=root, check=True)


def test_cortex_run_uses_the_zygote_that_it_started_early(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LOG", "debug")
    done = cortex(root, "run", "-c", "6 * 7")
    assert ("42" in done.stdout, done.stderr.count("started the zygote")) == (True, 1)


def test_a_session_that_would_inherit_otherwise_gets_its_own_zygote(root, session):
    first = value(session, "os.getppid()")
    earlier = os.umask(0o077)
    try:
        with Session(root) as other:
            zygote, umask = value(other, "os.getppid(), os.umask(0)")
    finally:
        os.umask(earlier)
    assert (zygote != first, umask) == (True, 0o077)


def test_a_worker_that_cannot_be_made_fails_only_its_own_turn(root, session):
    zygote = psutil.Process(value(session, "os.getppid()"))
    limit = zygote.rlimit(resource.RLIMIT_NOFILE)
    zygote.rlimit(resource.RLIMIT_NOFILE, (3, limit[1]))
    eventually(lambda: "Too many open files" in session.run("1").text)
    zygote.rlimit(resource.RLIMIT_NOFILE, limit)
    assert eventually(lambda: session.run("os.getppid()").value) == zygote.pid
