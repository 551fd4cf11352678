"""What a confined worker and its commands can and cannot do, with and without the kernel's help."""

import socket
import sys

import pytest

from cortex import CortexError, Session
from cortex.sandbox.backends import Profile
from cortex.sandbox.supervisor import Supervisor
from cortex_sdk.kernel import landlock_version
from support import make_files, value

needs_kernel = pytest.mark.skipif(not landlock_version(), reason="this system has no Landlock")


@pytest.fixture(params=["on", "off"])
def either(request, root, monkeypatch):
    monkeypatch.setenv("CORTEX_CONFINEMENT", request.param)
    with Session(root) as session:
        yield session


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_what_a_worker_cannot_do_points_to_a_command(either, root, listener):
    programs = [
        f"import urllib.request; urllib.request.urlopen('http://127.0.0.1:{listener}')",
        "import socket; socket.socket()",
        "import sqlite3; sqlite3.connect('a.db')",
        "os.fork()",
        "import multiprocessing; multiprocessing.Pool(2)",
        "from concurrent.futures import ProcessPoolExecutor; ProcessPoolExecutor().submit(print)",
        "import pytest",
    ]
    assert [result.text for code in programs if 'sh("python' not in (result := either.run(code)).text] == []
    assert not either.run("import sqlite3; sqlite3.connect(':memory:').execute(\"attach 'a.db' as a\")").ok
    assert list(root.iterdir()) == []


def test_the_standard_library_loads(either):
    names = "asyncio ssl zipfile tarfile gzip bz2 lzma decimal uuid logging unittest zoneinfo platform getpass email"
    assert value(either, f"[__import__(name).__name__ for name in {names.split()}]") == names.split()
    assert value(either, "import uuid, platform, mimetypes\nuuid.uuid4().version, mimetypes.guess_type('a.html')[0]")


@needs_kernel
def test_the_kernel_stops_a_program_that_goes_around_the_gate(session, root, outside, listener):
    make_files(root, {"plain.txt": "text"})
    make_files(outside, {"kept.txt": "text"})
    code = f"""
import ctypes
libc = ctypes.CDLL(None)
kept = {bytes(outside / "kept.txt")!r}
dict(
    read=libc.open(b"plain.txt", 0), write=libc.open(b"new.txt", 65, 0o644), unlink=libc.unlink(kept),
    chmod=libc.chmod(kept, 0o777), utime=libc.utime(kept, None), truncate=libc.truncate(kept, 0),
    mkdir=libc.mkdir(b"d", 0o777), rename=libc.rename(b"plain.txt", b"b"), fork=libc.fork(),
    run=libc.execv(b"/bin/true", None), tcp=libc.socket(2, 1, 0), udp=libc.socket(2, 2, 0), unix=libc.socket(1, 1, 0),
    signal=libc.kill(os.getppid(), 0), environ=libc.open(b"/proc/%d/environ" % os.getppid(), 0),
)"""
    assert set(value(session, code).values()) == {-1}
    assert (outside / "kept.txt").read_text() == "text"


@needs_kernel
def test_commands_write_only_where_they_may(root, outside, home, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "off")
    with Session(root) as session:
        result = session.run(f"sh('touch {outside}/a').ok, sh('touch $CORTEX_HOME/a').ok, sh('touch a /dev/null').ok")
        assert result.value[:2] == [False, False] and "shell.writable" in result.text
        assert session.run(f"fs.write('{outside}/a', '')").status == "denied"
    assert list(outside.iterdir()) == [] and not (home / "cortex" / "a").exists()
    monkeypatch.setenv("CORTEX_SHELL_WRITABLE", str(outside))
    with Session(root) as session:
        assert value(session, f"fs.write('{outside}/b', ''); sh('touch {outside}/a').ok")


TRUNCATING = """
import ctypes, os, struct
libc = ctypes.CDLL(None)
libc.truncate(b"truncate", 0)
libc.creat(b"creat", 0o644)
for mode in range(4):
    libc.open(b"open%d" % mode, mode | os.O_TRUNC)
libc.syscall(437, -100, b"openat2", struct.pack("QQQ", os.O_TRUNC, 0, 0), ctypes.c_size_t(24))
print(open("truncate").read(), open("/dev/null", "w").write("fine"))
"""


@needs_kernel
@pytest.mark.parametrize("network", [True, False])
@pytest.mark.parametrize("is_writable", [True, False])
def test_a_helper_can_empty_a_file_only_where_it_may_write(root, is_writable, network):
    names = ["truncate", "creat", "open0", "open1", "open2", "open3", "openat2"]
    make_files(root, dict.fromkeys(names, "text"))
    profile, supervisor = Profile("landlock", (str(root),) if is_writable else (), (), network), Supervisor()
    try:
        done = supervisor.capture(profile, [sys.executable, "-c", TRUNCATING], str(root), {}, max_bytes=1000)
    finally:
        supervisor.close()
    left = "" if is_writable else "text"
    assert (done.stdout.decode(), done.stderr) == (f"{left} 4\n", b"")
    assert {name: (root / name).read_text() for name in names} == dict.fromkeys(names, left)


@needs_kernel
@pytest.mark.parametrize("network", [True, False])
def test_the_network_setting(root, monkeypatch, listener, network):
    monkeypatch.setenv("CORTEX_SHELL_NETWORK", str(network))
    with Session(root) as session:
        result = session.run(f"sh('echo > /dev/tcp/127.0.0.1/{listener}').ok")
    assert result.value == network
    assert ("shell.network" in result.text) != network


def test_the_unconfined_back_end_refuses_ways_around_the_gate_and_says_what_is_missing(root, monkeypatch):
    monkeypatch.setenv("CORTEX_CONFINEMENT", "off")
    make_files(root, {".env": "A=1"})
    with Session(root) as session:
        assert "No kernel confinement" in session.run("1").text
        assert session.run("1").text == "1"
        for code in [
            "import ctypes",
            "import _socket; _socket.socket()",
            "import _io; _io.FileIO('.env')",
            "import _io; _io.FileIO.__base__('new', 'w')",
            "import posix; posix.open('.env', 0)",
            "import _posixsubprocess",
            "import _sqlite3; _sqlite3.connect('a.db')",
        ]:
            assert not session.run(code).ok, code
        assert value(session, "write('a', 'x'); open('a').read() + sh('cat a').stdout") == "xx"
    assert sorted(path.name for path in root.iterdir()) == [".env", "a"]


def test_confinement_can_be_required(root, monkeypatch):
    monkeypatch.setenv("CORTEX_CONFINEMENT", "off")
    make_files(root, {"cortex.toml": "require_confinement = true"})
    with pytest.raises(CortexError, match="require_confinement"):
        Session(root)


def test_the_host_does_not_open_its_own_process_files_or_data(root, monkeypatch, home):
    import os

    monkeypatch.setenv("CORTEX_MODE", "off")
    with Session(root) as session:
        assert session.run(f"read('/proc/{os.getpid()}/environ')").status == "denied"
        assert session.run(f"read_bytes = fs.read_bytes({str(next(home.rglob('history.db')))!r})").status == "denied"
        assert session.run(f"fs.remove({str(home)!r}, recursive=True)").status == "denied"
        assert value(session, "int(read('/proc/self/stat').split()[0]) == os.getpid()")
