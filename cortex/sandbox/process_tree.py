"""Find and kill a process's descendants."""

import contextlib
import os
import signal
from collections.abc import Container

# The kernel's own lists cost microseconds, where psutil has to read every process of the machine.
_HAS_LISTS = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def children(pid: int) -> list[int]:
    if not _HAS_LISTS:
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
    found = [child for child in children(pid) if child not in spared]
    for member in found:  # grows as it goes
        found += children(member)
    return found


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """A negative id names a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_own(spared: Container[int] = ()) -> None:
    """Kill and reap this process's descendants. As a subreaper, it inherits those that fork in the meantime."""
    while strays := descendants(os.getpid(), spared):
        killable = set()
        for pid in strays:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killable.add(pid)
        reapable = killable.intersection(children(os.getpid()))
        if not reapable:
            return  # what is left runs as another user, through sudo
        for pid in reapable:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
