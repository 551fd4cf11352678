"""Find and kill a process's descendants. Both the host and the supervisor process use this."""

import contextlib
import os
import signal
from collections.abc import Container

# Reading a list of children from /proc takes microseconds, whereas psutil reads every process of the machine.
_HAS_PROC_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def children(pid: int) -> list[int]:
    if not _HAS_PROC_CHILDREN:
        import psutil

        with contextlib.suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []
    found: list[int] = []
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{task}/children", "rb") as file:
                found += map(int, file.read().split())
    return found


def descendants(pid: int, spared: Container[int] = ()) -> list[int]:
    """All processes below `pid`, except its children in `spared` and those below them."""
    found = [child for child in children(pid) if child not in spared]
    for member in found:  # the list grows during the loop
        found += children(member)
    return found


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """Send a signal, unless the process has gone or belongs to another user. A negative id names a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_descendants(spared: Container[int] = ()) -> None:
    """Kill and reap this process's descendants, except its children in `spared` and those below them.

    The caller is a subreaper, so it inherits any process that is forked meanwhile, and the next round finds it.
    """
    while remaining := descendants(os.getpid(), spared):
        killable = set()
        for pid in remaining:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killable.add(pid)
        reapable = killable.intersection(children(os.getpid()))
        if not reapable:
            return  # what is left runs as another user, through sudo
        for pid in reapable:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
