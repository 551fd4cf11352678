"""Find the files that processes have mapped into memory as shared, on Linux. A write to one raises no file event."""

import os
import re
import time

_SHARED = re.compile(rb"(?m)^\S+ ...s \S+ \S+ \d+ +(/.*)$")  # a line of /proc/PID/maps

skipped: tuple[int, ...] = ()  # the hook server sets it to itself and its hook, which map no file of a workspace


class SharedMappings:
    """Those below some directories. It misses processes that this one cannot see, or may not inspect."""

    def __init__(self, directories: list[str]) -> None:
        self._prefixes = tuple(os.fsencode(os.path.join(one, "")).replace(b"\n", rb"\012") for one in directories)
        self._processes: dict[str, tuple[int, list[str]]] = {}  # the processor time and the files, by process id

    def paths(self) -> set[str]:
        """The files that are mapped now, or were at the previous call. Only processes that have run since are read."""
        before, self._processes = self._processes, {}
        for pid in {*filter(str.isdigit, os.listdir("/proc"))} - {*map(str, skipped)}:
            try:
                spent = time.clock_gettime_ns(~int(pid) << 3 | 2)  # as clock_getcpuclockid(3), which Python lacks
            except OSError:
                spent = -1  # it has ended, or /proc belongs to another pid namespace
            known = before.get(pid)
            self._processes[pid] = known if known and known[0] == spent >= 0 else (spent, self._read(pid))
        return {path for processes in (before, self._processes) for _, paths in processes.values() for path in paths}

    def _read(self, pid: str) -> list[str]:
        try:
            with open(f"/proc/{pid}/maps", "rb", buffering=0) as file:
                text = file.read()
        except OSError:
            return []
        lines = (line for line in text.split(b"\n") if b"s " in line) if any(map(text.count, self._prefixes)) else ()
        paths = (found[1] for line in lines if (found := _SHARED.match(line)) and found[1].startswith(self._prefixes))
        return [os.fsdecode(path.replace(rb"\012", b"\n")) for path in paths]
