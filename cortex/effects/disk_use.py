"""Measure the disks that commands can write to, and how much of a disk's lost room a command accounts for.

The kernel does not say who took a disk's room, so `WriteMeter` gathers evidence. No one source covers every case:

| Evidence | Misses |
|---|---|
| The growth of the files that the command holds open | Files that are open only between two looks |
| The bytes of page cache that its processes dirtied | tmpfs, `fallocate`, and all systems but Linux |
| The bytes that they passed to `write` | It includes pipes and sockets, so it is used only on tmpfs and the like |
| Its calls of `write`, up to the number of new files on the disk of its working directory | Large files |
| New files without data in its working directories | All but `fallocate` |
| That its processes ran, and for how long in the kernel | It proves little, so it is used only for inodes |
"""

import contextlib
import errno
import itertools
import os
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

from cortex.config.zones import Zones, inside_any
from cortex.util.lazy import psutil

_PROC = "/proc"
_BLOCK = 4096  # bytes that even the smallest file takes
_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag
_MANY_FILES = 3  # a command that was seen writing this many is taken to write others between two looks
_MAX_FILES = 10_000
_MAX_ENTRIES = 2000  # of a working directory
_INODES_A_SECOND = 200_000  # the most that a process is thought to create
# Writes to these dirty no page cache that the kernel would count.
_UNCOUNTED = ("tmpfs", "zfs", "fuse", "9p", "virtiofs")


class Room(NamedTuple):
    """Bytes or inodes of one disk."""

    free: int  # for an ordinary user
    unused: int  # with root's reserve, so it goes on falling when `free` is 0
    total: int


class Disk(NamedTuple):
    device: int
    path: str  # a writable directory on it
    counts_writes: bool

    def rooms(self) -> tuple[Room, Room] | None:
        """Its bytes and its inodes. None if it has gone, is read-only, or does not tell."""
        try:
            found = os.statvfs(self.path)
        except OSError:
            return None
        if not found.f_blocks or found.f_flag & os.ST_RDONLY:
            return None
        blocks = (count * found.f_frsize for count in (found.f_bavail, found.f_bfree, found.f_blocks))
        return Room(*blocks), Room(found.f_favail, found.f_ffree, found.f_files)


def writable_disks(zones: Zones) -> list[Disk]:
    """One for each file system, also those mounted below a writable directory. Home is for a cache yet to be made."""
    directories = zones.writable
    kinds = {}
    with contextlib.suppress(OSError):
        kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    disks: dict[int, Disk] = {}
    for path in (*directories, *(point for point in kinds if inside_any(point, directories)), zones.home):
        with contextlib.suppress(OSError):
            if (device := os.stat(path).st_dev) not in disks:
                point = max((point for point in kinds if inside_any(path, [point])), key=len, default="")
                disks[device] = Disk(device, path, not kinds.get(point, "").startswith(_UNCOUNTED))
    return list(disks.values())


class _Counts(NamedTuple):
    """A process's totals, with those of the children that it has waited for."""

    dirtied: int = 0
    written: int = 0
    calls: int = 0
    written_by_children: int = 0
    kernel_time: float = 0
    switches: int = 0  # changes whenever it runs


class WriteMeter:
    """Follows one command. After each `measure`, `bytes_taken` and `inodes_taken` cover the time since the last.

    The first period begins at `since`. `is_new` says that the command did too, so that its counters were then zero.
    """

    def __init__(self, since: float, is_new: bool) -> None:
        self._has_baseline = is_new
        self._looked = self._period_start = since
        self._counts: dict[int, _Counts] = {}
        self._added = _Counts()
        self._has_run = False  # in this period
        self._is_counted = False  # whether the system tells how much its processes write
        self._sizes: dict[tuple[int, int], int] = {}  # by device and inode
        self._works_on: set[int] = set()  # the devices of its working directories
        self._grown: Counter[int] = Counter()  # bytes in this period, by device
        self._changed: defaultdict[int, set[int]] = defaultdict(set)  # the inodes that it was seen writing, by device

    @property
    def has_processes(self) -> bool:
        """Whether the last `measure` found any."""
        return bool(self._counts)

    def measure(self, pids: Collection[int], outputs: Iterable[int], disks: Collection[Disk]) -> None:
        """`outputs` are the descriptors to which the host writes on the command's behalf."""
        self._period_start, self._looked = self._looked, time.time()
        self._grown.clear()
        before, self._counts = self._counts, {}
        for pid in pids:
            with contextlib.suppress(OSError, psutil.Error):
                self._counts[pid] = self._count(pid)
        # A process's counts pass to the parent that waits for it, so only the sums can be compared.
        sums = (
            [sum(column) for column in zip(_Counts(), *one.values(), strict=True)] for one in (self._counts, before)
        )
        added = _Counts(*(max(now - then, 0) for now, then in zip(*sums, strict=True)))
        self._added = added if self._has_baseline else _Counts()
        self._has_run = self._counts != before
        self._has_baseline = True
        for descriptor in outputs:
            self._note(descriptor, disks)
        for path in itertools.chain.from_iterable(map(_open_for_writing, pids)):
            self._note(path, disks)
        if self._has_run:
            directories = _working_directories(pids)
            self._works_on = set(directories.values())
            for path in _preallocated(directories, self._period_start - _CLOCK_SLACK, self._sizes):
                self._note(path, disks)

    def bytes_taken(self, disk: Disk, lost: int, new_files: int) -> int:
        """The most that it can have taken from a disk, which lost `lost` bytes and got `new_files` in the period."""
        added, files = self._added, len(self._changed.get(disk.device, ()))
        if self._changed and not files:
            return 0  # it writes to another disk
        if not self._is_counted:
            written = lost if files >= _MANY_FILES and self._has_run else 0
        elif disk.counts_writes:
            written = added.dirtied
        elif files >= _MANY_FILES:
            written = added.written + added.calls * _BLOCK
        else:  # a small file is open so briefly that a look may never find one
            small_files = min(added.calls, new_files) if disk.device in self._works_on else 0
            written = added.written_by_children + small_files * _BLOCK
        return max(written, self._grown[disk.device])

    def inodes_taken(self, lost: int) -> int:
        """Any command that ran may have taken them. The result is higher for one that was busy in the kernel."""
        return lost + int(self._added.kernel_time * _INODES_A_SECOND) if self._has_run else 0

    def _count(self, pid: int) -> _Counts:
        process = psutil.Process(pid)
        with process.oneshot():
            times, switches = process.cpu_times(), sum(process.num_ctx_switches())
        counts = _Counts(kernel_time=times.system + times.children_system, switches=switches)
        with contextlib.suppress(OSError, KeyError, ValueError):
            # In this order, a write between the two reads is not taken for a child's.
            whole, own = _io_fields(f"{_PROC}/{pid}/io"), _io_fields(f"{_PROC}/{pid}/task/{pid}/io")
            counts = counts._replace(
                dirtied=whole[b"write_bytes:"] - whole[b"cancelled_write_bytes:"],
                written=whole[b"wchar:"],
                calls=whole[b"syscw:"],
                written_by_children=max(whole[b"wchar:"] - own[b"wchar:"], 0) if process.num_threads() == 1 else 0,
            )
            self._is_counted = True
        return counts

    def _note(self, file: str | int, disks: Collection[Disk]) -> None:
        """Count a file's growth. All of one that is first seen counts, if it has changed in this period."""
        with contextlib.suppress(OSError):
            if not stat.S_ISREG((status := os.stat(file)).st_mode):
                return
            key, size = (status.st_dev, status.st_ino), status.st_blocks * 512
            is_fresh = status.st_ctime >= self._period_start - _CLOCK_SLACK
            grown = size - self._sizes.get(key, 0 if is_fresh else size)
            if len(self._sizes) >= _MAX_FILES:
                del self._sizes[next(iter(self._sizes))]
            self._sizes[key] = size
            if grown > 0 or is_fresh:
                device = _device_of(file, status.st_dev, disks)
                self._grown[device] += max(grown, 0)
                if len(self._changed[device]) < _MANY_FILES:
                    self._changed[device].add(status.st_ino)


def _device_of(file: str | int, device: int, disks: Collection[Disk]) -> int:
    """On overlayfs and in a btrfs subvolume, a file's device may differ from its disk's. Then the size tells."""
    if all(disk.device != device for disk in disks):
        found = os.statvfs(file)
        for disk in disks:
            if (rooms := disk.rooms()) and rooms[0].total == found.f_blocks * found.f_frsize:
                return disk.device
    return device


def _io_fields(path: str) -> dict[bytes, int]:
    with open(path, "rb", buffering=0) as file:
        return {name: int(number) for name, number in map(bytes.split, file.read(1024).splitlines())}


def _open_for_writing(pid: int) -> Iterator[str]:
    """Paths that lead to a process's open files. Those in /proc also reach files that have been deleted."""
    with contextlib.suppress(OSError, psutil.Error):
        if not os.path.isdir(directory := f"{_PROC}/{pid}/fd"):
            yield from (file.path for file in psutil.Process(pid).open_files() if getattr(file, "mode", "") != "r")
            return
        for number in os.listdir(directory):
            with contextlib.suppress(OSError):
                if os.lstat(link := f"{directory}/{number}").st_mode & stat.S_IWUSR:  # shows how it was opened
                    yield link


def _working_directories(pids: Iterable[int]) -> dict[str, int]:
    """Each with its device."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError, psutil.Error):
            directory = psutil.Process(pid).cwd()
            found[directory] = os.stat(directory).st_dev
    return found


def _preallocated(directories: Iterable[str], since: float, known: Container[tuple[int, int]]) -> Iterator[str]:
    """The files in these directories that have changed since then, and have blocks but no data."""
    for directory in directories:
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            if os.stat(directory).st_mtime < since - 1:
                continue  # it has no new file
            for entry in itertools.islice(entries, _MAX_ENTRIES):
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    is_candidate = stat.S_ISREG(status.st_mode) and status.st_blocks and status.st_ctime >= since
                    is_known = (status.st_dev, status.st_ino) in known
                    if is_candidate and (is_known or not status.st_size or _has_no_data(entry.path)):
                        yield entry.path


def _has_no_data(path: str) -> bool:
    """It waits for a `fallocate` that is under way. During the first one, the file's size is still 0."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.lseek(descriptor, 0, os.SEEK_DATA)
    except OSError as error:
        return error.errno == errno.ENXIO
    finally:
        os.close(descriptor)
    return False
