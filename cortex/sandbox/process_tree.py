"""Find, count and kill a process's descendants. Both the host and the supervisor process use this."""

import contextlib
import importlib
import os
import signal
from collections.abc import Collection, Container, Iterator

from cortex.util.lazy import psutil

# In a new pid namespace that has not mounted its own, /proc knows processes by other ids than `kill` does.
_IS_PROC_FOREIGN = os.path.exists("/proc/self") and os.readlink("/proc/self") != str(os.getpid())
# Reading a list of children from /proc takes microseconds, whereas psutil reads every process of the machine.
_HAS_PROC_CHILDREN = not _IS_PROC_FOREIGN and os.path.exists(f"/proc/self/task/{os.getpid()}/children")
if not _HAS_PROC_CHILDREN:
    importlib.import_module("psutil")  # now, since on macOS loading it in a forked process can crash that process


def children(pid: int) -> list[int]:
    if not _HAS_PROC_CHILDREN:
        return _all_children().get(pid, [])
    found: list[int] = []
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{task}/children", "rb") as file:
                found += map(int, file.read().split())
    return found


def descendants(pid: int, spared: Container[int] = ()) -> list[int]:
    """All processes below `pid`, except its children in `spared` and those below them."""
    return list(_walk(pid, spared))


def at_risk_of_loss(pid: int) -> list[int]:
    """The descendants that could not be found again if their parents ended. Only a system without /proc has any."""
    return [] if _HAS_PROC_CHILDREN else descendants(pid)


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """Send a signal, unless the process has gone or belongs to another user. A negative id names a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_child(pid: int, parent: int, number: int = signal.SIGKILL) -> None:
    """Signal a child of another process, which leads a session. If that has died, the id may be a stranger's by now."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if os.getsid(pid) == parent or pid in children(parent):
            os.kill(pid, number)


def kill_group(group: int, session: int) -> None:
    """Kill a session's process group. If that ended a while ago, its id may be a stranger's by now."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, 0)  # as a rule it has ended, which saves the search
        for pid in _all_pids():
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == group and os.getsid(pid) != session:
                    return
        os.killpg(group, signal.SIGKILL)


def kill_with_group(pid: int) -> bool:
    """Kill a process, and its group unless that is the caller's. Returns whether the process could be signalled.

    The kernel signals a whole group at once, so no member escapes by forking.
    """
    try:
        group = os.getpgid(pid)
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    if group > 1 and group != os.getpgrp():
        kill(-group)
    return True


def kill_descendants(spared: Container[int] = ()) -> None:
    """Kill and reap this process's descendants, except its children in `spared` and those below them.

    Each is killed as soon as it is found, since it would go on forking during the rest of the search. The caller is a
    subreaper, so it inherits any process that is forked meanwhile, and the next round finds it.
    """
    while killed := set(filter(kill_with_group, _walk(os.getpid(), spared))):
        reapable = killed.intersection(children(os.getpid()))
        if not reapable:
            return  # what is left runs as another user, through sudo
        for pid in reapable:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def last_pid() -> int | None:
    """The id that the kernel gave to the newest process or thread. None where the system does not tell."""
    try:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            return int(file.read(256).split()[4]) or None
    except (OSError, ValueError, IndexError):
        return None


class Census:
    """Finds the processes of many commands at once, with one cheap system call for each process of the machine.

    A reaper leads a session, and a session that is made below it holds only its descendants. So ancestors are looked
    up once for each session. That is far quicker than `descendants`, which matters when a thousand processes compete
    for the CPU. It also finds the orphans that a system without subreapers gives to init. Not thread-safe.
    """

    def __init__(self) -> None:
        self._reapers: set[int] = set()
        self._owners: dict[int, int] = {}  # each session's reaper, or 0

    def take(self, reapers: Collection[int]) -> dict[int, int]:
        """The reaper of each process below one of these, by process id. Zombies are included, and threads are not."""
        # A command runs for a moment before its reaper is known here, so a session may have been taken for nobody's.
        kept = {*reapers, 0} if self._reapers.issuperset(reapers) else set(reapers)
        known = {session: owner for session, owner in self._owners.items() if owner in kept}
        known |= {reaper: reaper for reaper in reapers}
        self._reapers, self._owners = set(reapers), {}
        found = {}
        for pid in _all_pids():
            with contextlib.suppress(OSError, psutil.Error):
                if (session := os.getsid(pid)) not in known:
                    _trace_sessions(pid, known)
                if session in known:  # else the process has just left it
                    self._owners[session] = known[session]
                    if known[session] and pid not in self._reapers:
                        found[pid] = known[session]
        return found


def _trace_sessions(pid: int, owners: dict[int, int]) -> None:
    """Add the sessions of a process and its ancestors to `owners`. Raises if one of them ends meanwhile."""
    sessions, owner = [], 0
    while pid:
        if (session := os.getsid(pid)) in owners:
            owner = owners[session]
            break
        sessions.append(session)
        pid = _parent(pid) if pid > 1 else 0
    owners.update(dict.fromkeys(sessions, owner))


def _parent(pid: int) -> int:
    if not _HAS_PROC_CHILDREN:
        return psutil.Process(pid).ppid()
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)  # psutil would read it three times
    try:
        return int(os.read(descriptor, 512).rpartition(b")")[2].split(None, 2)[1])
    finally:
        os.close(descriptor)


def _walk(pid: int, spared: Container[int]) -> Iterator[int]:
    """Yields a process only once its children are known, so that the caller may kill it."""
    table = {} if _HAS_PROC_CHILDREN else _all_children()
    below = children if _HAS_PROC_CHILDREN else lambda parent: table.pop(parent, [])
    found = [child for child in below(pid) if child not in spared]
    for member in found:  # the list grows during the loop
        found += below(member)
        yield member


def _all_children() -> dict[int, list[int]]:
    """Each process's children, without /proc.

    Such a system has no subreapers either, so an orphan counts as a child of its session's leader. For a command, that
    is its reaper.
    """
    table = {}
    for pid in _all_pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            table[pid] = process.ppid(), os.getsid(pid), process
    found: dict[int, list[int]] = {}
    for pid, (parent, session, process) in table.items():
        if session == pid or (parent in table and table[parent][1] == session):
            found.setdefault(parent, []).append(pid)
        else:
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:  # only its new parent can reap it
                    found.setdefault(session, []).append(pid)
    return found


def _all_pids() -> list[int]:
    try:
        return [pid for pid in psutil.pids() if pid and not _IS_PROC_FOREIGN]
    except (OSError, IndexError):  # psutil's answers to a missing and to an empty /proc
        return []
