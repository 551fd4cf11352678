"""What differs between versions and builds of Python. `make test-pythons` runs this on conda-forge's 3.14."""

import re
import sys

from cortex import Session
from support import CHECKOUT, value

# By the first version that has each: a program, and its value.
NEWER = {
    (3, 12): {"type Pair[T] = tuple[T, T]\ndef same[T](a: T) -> T: return a\nreturn same(Pair.__name__)": "Pair"},
    (3, 14): {
        "name = 'x'\nt'a {name!r} b'.values": ["x"],
        "x: Undefined = 1\nif x:\n    y: Other = 2\nreturn x + y": 3,
        "import dataclasses\n@dataclasses.dataclass\nclass N:\n    n: N | None = None\nstate.n = N(N())\n1": 1,
        "state.n.n.n is None": True,
        "try:\n    1 / 0\nexcept ValueError, ZeroDivisionError:\n    return 1": 1,
        "write('a', 'x'); Path('a').copy('b', preserve_metadata=True).move('c'); read('c')": "x",
        "from compression import zstd\nzstd.decompress(zstd.compress(b'a')).decode()": "a",
    },
}
REFUSED = {
    (3, 14): {
        "t'{read.__globals__}'": "internals",
        "sh(t'echo {1}')": "a string or a list",
        "from concurrent import interpreters; interpreters.create()": 'sh("python',
        "from concurrent.futures import InterpreterPoolExecutor; InterpreterPoolExecutor()": 'sh("python',
    },
}


def applicable(table):
    return {
        code: want for version, cases in table.items() if sys.version_info >= version for code, want in cases.items()
    }


def test_newer_syntax_and_modules(session):
    programs = {"match [1]:\n    case [n]: return n": 1} | applicable(NEWER)
    assert {code: value(session, code) for code in programs} == programs
    refused = {"read.__globals__": "internals"} | applicable(REFUSED)
    assert [code for code, message in refused.items() if message not in (session.run(code).error or "")] == []


def test_asyncio_waits_for_a_process_without_blocking_its_loop(session):
    code = """
import asyncio
process = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
await asyncio.sleep(0.1)
len((await process.communicate(bytes(300_000)))[0]), process.returncode"""
    assert value(session, code, timeout=20) == [300_000, 0]


def test_waitid_reports_an_exit_and_a_signal(session):
    code = """
import subprocess
ends = [os.waitid(os.P_PID, subprocess.Popen(c, shell=True).pid, os.WEXITED) for c in ("exit 3", "kill -9 $$")]
[(end.si_code == os.CLD_EXITED, end.si_status) for end in ends]"""
    assert value(session, code) == [[True, 3], [False, 9]]


def test_a_command_has_a_session_and_a_process_group_to_itself(session):
    first, second = value(session, "[sh('exec ps -o pid=,pgid=,sid= -p $$').stdout.split() for _ in range(2)]")
    assert first[0] == first[1] and first[2] != second[2]


def test_a_program_has_the_users_time_zone(root, monkeypatch):
    monkeypatch.setenv("TZ", "XYZ-9")
    with Session(root) as session:
        assert value(session, "import time; time.tzname[0], time.localtime(0).tm_hour") == ["XYZ", 9]


def test_the_source_uses_nothing_that_a_common_build_lacks():
    functions = r"os\.(memfd_create|pidfd_open|copy_file_range|eventfd|splice|unshare|setns)\(|time\.tzset\("
    others = r"pidfd_send_signal\(|, setsid=True|fcntl\.F_\w*SEAL|os\.(P_PIDFD|RWF_|MFD_)"
    newer_sqlite = r"\bRETURNING\b|ON CONFLICT DO UPDATE"  # 3.35; Red Hat 9 and Debian 11 have 3.34
    sources = [*CHECKOUT.glob("cortex/**/*.py"), *CHECKOUT.glob("sdk/**/*.py")]
    pattern = re.compile(f"{functions}|{others}|{newer_sqlite}")
    assert sources and [(path.name, found[0]) for path in sources if (found := pattern.search(path.read_text()))] == []
