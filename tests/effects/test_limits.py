"""`limits.processes` and `limits.min_free_mb`. Every load here is bounded, and ends by itself if nothing stops it."""

import os
import re
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path

import pytest

from cortex import Session
from cortex.config.directories import settings_directory
from cortex.effects.limits import CommandLimits
from cortex.session.headless import Headless, SessionOverrides
from processes import descendants
from support import CHECKOUT, eventually, make_files, value

MIB = 1 << 20
LIMIT = 30
SLEEPERS = "for i in $(seq {}); do sleep 41.5 & done"
LOADS = {
    # 128 processes, each of which leaves its session.
    "doubling.py": "import os, time\nfor _ in range(7):\n    os.fork() or os.setsid()\ntime.sleep(40)",
    # Each fork's parent exits, so that all 64 are orphans.
    "orphans.py": """import os, time
if os.fork():
    time.sleep(40), os._exit(0)
for _ in range(6):
    if os.fork() and os.fork():
        os._exit(0)
    os.setsid()
time.sleep(40)""",
    "zombies.py": "import os, time\nfor _ in range(60):\n    os.fork() or os._exit(0)\ntime.sleep(40)",
    "threads.py": """import threading, time
for _ in range(100):
    threading.Thread(target=time.sleep, args=(0.4,)).start()""",
}


def python(script):
    return [sys.executable, "-S", str(script)]


def run(session, command):
    return value(session, f"r = sh({command!r}); r.exit_code, r.stderr")


def suggested(text):
    """The settings line at the end of a message."""
    return tomllib.loads(re.search(r"under \[limits\] in cortex.toml.*?: (.*)", text)[1])


@pytest.mark.parametrize("is_confined", [True, False])
def test_the_command_with_too_many_processes_is_stopped_and_no_other(root, monkeypatch, is_confined):
    monkeypatch.setenv("CORTEX_LIMITS_PROCESSES", str(LIMIT))
    if not is_confined:
        monkeypatch.setenv("CORTEX_CONFINEMENT", "off")
    make_files(root, LOADS)
    with Session(root) as session:
        # It has more processes than the offender needs to pass the limit.
        server = "for i in $(seq 17); do sleep 300 & done; echo ready; wait"
        value(session, f"sh.start({server!r}, name='server').wait(until='ready')")
        for load in ("doubling.py", "orphans.py", "zombies.py"):
            code, said = run(session, python(root / load))
            assert code == -9 and "(limits.processes)" in said and suggested(said) == {"processes": 2 * LIMIT}, load
            assert not descendants(load)
        assert run(session, python("threads.py")) == [0, ""]
        assert run(session, "for i in $(seq 100); do /bin/true; done") == [0, ""]

        code, said = run(session, SLEEPERS.format(20))
        assert code == -9 and "limits.processes" in said and not descendants("41.5")
        spawned = f"import subprocess; subprocess.run({python('doubling.py')}, capture_output=True, text=True).stderr"
        assert "limits.processes" in value(session, spawned)
        assert value(session, "sh.job('server').running")


def test_a_count_before_the_command_is_watched_does_not_hide_its_processes(root, monkeypatch):
    def watch_late(self, child, watched):
        eventually((root / "started").exists)
        self._count_processes()
        watch(self, child, watched)

    monkeypatch.setenv("CORTEX_LIMITS_PROCESSES", str(LIMIT))
    watch = CommandLimits.watch
    with Session(root) as session:
        monkeypatch.setattr(CommandLimits, "watch", watch_late)
        assert run(session, SLEEPERS.format(40) + "; touch started")[0] == -9


def test_what_runs_in_the_background_is_held_to_the_limit(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_PROCESSES", str(LIMIT))
    later = "until [ -e {0} ]; do sleep 0.02; done; " + SLEEPERS.format(60) + "; wait"
    with Session(root) as session:
        program = f"""import time
pid = sh({f"({later.format('now')}) >/dev/null 2>&1 & echo $!"!r}).stdout.strip()
write('now', '')
while sh(f'kill -0 {{pid}}').ok:
    time.sleep(0.05)"""
        result = session.run(program)
        assert result.ok and not descendants("41.5"), result.text
        assert "left running went past a limit" in result.text and "limits.processes" in result.text

        value(session, f"job = sh.start({later.format('go') + ' # the job'!r}, name='greedy')")
        (root / "go").touch()
        eventually(lambda: not descendants("# the job") and not descendants("41.5"))
        result = session.run("sh.job('greedy').wait().exit_code")
        assert result.value == -9 and "'greedy' went past a limit" in result.text and "limits.processes" in result.text


def test_a_job_goes_on_counting_when_the_settings_change(session):
    value(session, f"job = sh.start({SLEEPERS.format(40) + '; echo ready; wait'!r}); job.wait(until='ready').matched")
    make_files(settings_directory(), {"cortex.toml": f"[limits]\nprocesses = {LIMIT}\n"})
    assert "limits.processes" in value(session, "sh.job('job1').wait(timeout=30).stdout")


def test_a_command_with_hundreds_of_processes_gets_the_lowest_priority(session):
    wait = "for try in $(seq 400); do [ $(nice) = 19 ] && break; sleep 0.05; done; nice"
    assert value(session, f"sh('nice').stdout, sh({SLEEPERS.format(270) + '; ' + wait!r}).stdout") == [
        f"{os.nice(0)}\n",
        "19\n",
    ]


def test_a_saved_agents_command_is_held_to_the_limit(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_PROCESSES", str(LIMIT))
    headless = Headless(str(root), SessionOverrides())
    try:
        headless.begin("run", "agent")
        result = headless.command(SLEEPERS.format(60) + "; wait", b"", (), lambda: False)
    finally:
        headless.close()
    assert result.exit_code == -9 and "limits.processes" in result.stderr


def test_an_idle_session_does_not_poll(session, monkeypatch):
    value(session, "sh('sleep 0.05').ok")
    limits = session._runner.services.shell.limits
    eventually(lambda: limits._is_asleep)
    looks = []
    monkeypatch.setattr(CommandLimits, "_running", lambda self: looks.append(self) or {})
    value(session, "import time; time.sleep(0.2)")
    assert limits not in looks


def test_on_the_machines_own_disk_only_a_large_writer_is_stopped(root, monkeypatch):
    """The disk is below the mark whatever others do to it. The writer tries again, in case they free room meanwhile."""
    monkeypatch.setenv("CORTEX_LIMITS_MIN_FREE_MB", "1e9")
    with Session(root) as session:
        assert run(session, "git init -q && head -c 1000000 /dev/zero > small && git status && ls && rm small")[0] == 0
        slowly = "for i in $(seq 50); do head -c 4000000 /dev/zero; sleep 0.01; done > big"
        code, said = run(session, f"for try in $(seq 10); do {slowly}; rm big; done")
        assert code == -9 and "(limits.min_free_mb)" in said
    (root / "big").unlink(missing_ok=True)


@pytest.fixture
def on_small_disk(tmp_path):
    """Calls a function of this module with a tmpfs of its own, which is mounted below the temp directory."""

    def call(scenario, options):
        (disk := tmp_path / "disk").mkdir()
        code = f"from test_limits import *; {scenario.__name__}(Path({str(disk)!r}))"
        script = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
        done = subprocess.run(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk, sys.executable, "-c", code],
            env=os.environ | {"PYTHONPATH": f"{CHECKOUT}/tests:{Path(__file__).parent}", "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    return call


def free(disk):
    return os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize / MIB


def empty(disk):
    for path in disk.iterdir():
        path.unlink()


# Each would take all of the disk, at a pace that leaves a busy machine the time to look.
WRITERS = {
    "stream.py": "file = open('out', 'wb', 0)\ndef step(n): file.write(bytes(1 << 20))",
    "deleted.py": "file = open('out', 'wb', 0); os.unlink('out')\ndef step(n): file.write(bytes(1 << 20))",
    "allocate.py": "def step(n):\n    with open(str(n), 'w') as file: os.posix_fallocate(file.fileno(), 0, 1 << 20)",
    "children.py": "def step(n): os.system(f'head -c 1048576 /dev/zero > {n}')",
    "printed.py": "def step(n): os.write(1, bytes(1 << 20))",
    "small.py": """def step(n):
    for m in range(256):
        with open(f'{n}-{m}', 'wb') as file: file.write(b'x')""",
}


def writers(disk):
    os.environ["CORTEX_LIMITS_MIN_FREE_MB"] = "240"
    (root := disk.parent / "project").mkdir()
    for name, source in WRITERS.items():
        pace = "for n in range(250):\n    step(n), time.sleep(0.005 if n < 40 else 0.05)"
        (root / name).write_text(f"import os, time\nos.chdir({str(disk)!r})\n{source}\n{pace}")
    with Session(root) as session:
        logger = f"while :; do echo line >> {disk}.log; echo line; sleep 0.02; done"
        value(session, f"job = sh.start({logger!r}, name='server')")
        for name in WRITERS:
            program = f"""import subprocess
out = open({str(disk / "printed")!r}, 'w')
subprocess.run({python(name)}, stdout=out, stderr=subprocess.PIPE, text=True).stderr"""
            said = value(session, program) if name == "printed.py" else run(session, python(name))[1]
            assert "(limits.min_free_mb)" in said and str(disk) in said, (name, said)
            assert 0 < suggested(said)["min_free_mb"] < 240
            assert 120 < free(disk) <= 241 or name == "deleted.py", (name, free(disk))
            empty(disk)
        assert value(session, "sh.job('server').running")

        # Another program takes the disk far below the mark, beside a command that is busy and writes a little.
        def fill():
            eventually((disk / "log").exists)
            with open(disk / "other", "wb", 0) as file:
                for _ in range(40):
                    file.write(bytes(4 * MIB))
                    time.sleep(0.005)
            (disk / "done").touch()

        threading.Thread(target=fill).start()
        busy = f"cd {disk}; yes > /dev/null & until [ -e done ]; do echo line >> log; sleep 0.01; done; kill $!"
        result = session.run(f"sh({busy!r}).exit_code")
        assert result.value == 0 and "was stopped" not in result.text, result.text
        assert run(session, f"cd {disk}; ls; head -c 5000000 /dev/zero > small; rm other") == [0, ""]

        empty(disk)
        # It may be over before the first look, and is then named in a note.
        result = session.run(f"sh('cd {disk}; fallocate -l 100M one').ok")
        assert "limits.min_free_mb" in result.text, result.text


def test_a_command_that_fills_a_disk_is_stopped_and_no_other(on_small_disk):
    on_small_disk(writers, "size=256m")


def small_disk(disk):
    """Like Docker's /dev/shm, it is smaller than the default mark."""
    (root := disk.parent / "project").mkdir()
    with Session(root) as session:
        assert run(session, f"head -c 20000000 /dev/zero > {disk}/shared; sleep 0.1; rm {disk}/shared") == [0, ""]
        fill = f"for i in $(seq 64); do head -c 1048576 /dev/zero; sleep 0.0$((i < 32 ? 0 : 9)); done > {disk}/big"
        assert "limits.min_free_mb" in run(session, fill)[1] and 0 < free(disk) < 33
        empty(disk)
        slowly = "for i in $(seq 3701 5 4000); do touch $(seq $i $((i + 4))); sleep 0.02; done"
        code, said = run(session, f"cd {disk}; touch $(seq 3700); {slowly}; sleep 1")
        assert code == -9 and "more files (limits.min_free_mb)" in said, said
        empty(disk)
    os.environ["CORTEX_LIMITS_MIN_FREE_MB"] = "0"
    with Session(root) as session:
        assert run(session, f"head -c 60000000 /dev/zero > {disk}/big; sleep 0.1") == [0, ""]


def test_a_small_disk_stays_usable_and_its_inodes_count(on_small_disk):
    on_small_disk(small_disk, "size=64m,nr_inodes=4000")


def checkpoint(disk):
    os.environ |= {"CORTEX_LIMITS_MIN_FREE_MB": "50", "CORTEX_HOME": str(disk / "data")}
    (root := disk / "project").mkdir()
    with Session(root) as session:
        fill = "for i in $(seq 96); do head -c 1048576 /dev/urandom; sleep 0.0$((i < 44 ? 0 : 9)); done > big"
        result = session.run(f"sh({'echo kept > small; ' + fill!r}).stderr")
        assert "limits.min_free_mb" in result.value and result.changed == ["big", "small"], result.text
        assert run(session, "echo changed > small") == [0, ""]
        assert free(disk) + (root / "big").stat().st_size / MIB > 90  # no copy of it has taken the rest
        session.undo()
        assert (root / "small").read_text() == "kept\n"
        session.undo()
        assert not list(root.iterdir())


def test_the_checkpoint_leaves_the_room_that_was_kept_free(on_small_disk):
    on_small_disk(checkpoint, "size=96m")
