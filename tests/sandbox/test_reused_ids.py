"""No signal reaches a stranger that has the id of a process that has ended.

Each scenario runs in a pid namespace of its own, where it can choose ids and where every process is the test's.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cortex.sandbox import backends, process_tree
from cortex.sandbox.backends import Profile
from cortex.sandbox.pool import Pool
from cortex.sandbox.supervisor import Supervisor
from processes import is_gone
from support import CHECKOUT, eventually

NAMESPACE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
UNCONFINED = Profile("unconfined", (), (), True)  # Landlock would stop some of these signals


def run_in_namespace(scenario, *wrapper):
    code = f"from test_reused_ids import *; {scenario.__name__}()"
    done = subprocess.run(
        [*NAMESPACE, "--mount-proc", *wrapper, sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": f"{CHECKOUT}/tests:{Path(__file__).parent}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def stranger(pid):
    """Gives the id to the leader of a new session, which must outlive the block."""
    eventually(lambda: not psutil.pid_exists(pid))
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.pid == pid
        yield
    assert process.returncode == 0


def a_command_that_left_a_daemon():
    with contextlib.closing(Supervisor()) as supervisor:
        daemon = ["sh", "-c", "setsid sh -c 'echo $$; exec sleep 60' &"]
        child, out, _ = supervisor.start_piped(UNCONFINED, daemon, "/", os.environb)
        left = int(os.read(out, 99))
        eventually(lambda: len(process_tree.children(psutil.Process(child.reaper).ppid())) == 2)  # the spare reaper
        with stranger(child.pid):
            child.stop()
        assert is_gone(left)


def a_command_whose_reaper_was_killed():
    with contextlib.closing(Supervisor()) as supervisor:
        child, _, _ = supervisor.start_piped(UNCONFINED, ["sleep", "60"], "/", os.environb)
        os.kill(child.reaper, signal.SIGKILL)
        supervisor.close()
        with stranger(child.pid):
            assert child.wait() == -signal.SIGKILL


def a_worker_whose_zygote_was_killed():
    with contextlib.closing(Pool("/", {}, backends.named("unconfined"))) as pool:
        worker = pool.take()
        os.kill(zygote := os.getsid(worker.pid), signal.SIGKILL)
        eventually(lambda: is_gone(zygote))
        os.kill(worker.pid, signal.SIGKILL)
        os.waitpid(worker.pid, 0)  # this is process 1, which has inherited it
        with stranger(worker.pid):
            pool.release(worker)


@pytest.mark.parametrize(
    "scenario", [a_command_that_left_a_daemon, a_command_whose_reaper_was_killed, a_worker_whose_zygote_was_killed]
)
def test_a_stranger_with_a_reused_id_is_spared(scenario):
    run_in_namespace(scenario)


def test_a_group_without_its_leader_is_killed_only_in_its_own_session():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", "cat <&0 &"], bufsize=0, start_new_session=True, **pipes) as leader:
        leader.wait()
        process_tree.kill_group(leader.pid, os.getpid())
        leader.stdin.write(b"alive\n")
        assert leader.stdout.readline() == b"alive\n"
        process_tree.kill_group(leader.pid, leader.pid)
        assert leader.stdout.read() == b""


def two_siblings():
    siblings = [subprocess.Popen(["sleep", "60"], start_new_session=True).pid for _ in range(2)]
    assert siblings == [2, 3] and process_tree.descendants(2) == []


def test_the_proc_of_another_namespace_is_not_believed():
    # In the outer namespace, whose /proc stays mounted, process 3 is a child of process 2.
    run_in_namespace(two_siblings, "sh", "-c", '"$@"; exit', "sh", *NAMESPACE)
