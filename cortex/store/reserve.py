"""Disk space that is set aside, so that a turn can still be recorded when the disk is full.

It is one file in the data directory, for all projects. As the disk fills it shrinks, just enough for the next write,
since a command that is filling the disk would take whatever is free. It grows again when there is room.
"""

import os

from cortex.config.directories import data_directory
from cortex.util import log

SIZE = 640 << 10  # must hold a new project's database twice, in its log and in its file, and a first turn
HEADROOM = 160 << 10  # bytes that are kept free; enough for one transaction of the journal


class Reserve:
    def __init__(self) -> None:
        self._directory = data_directory()
        self._path = os.path.join(self._directory, "reserve")

    def size(self) -> int:
        try:
            return os.stat(self._path).st_size
        except OSError:
            return 0

    def free(self) -> float:
        """The free bytes on its disk. Infinite where the file system does not tell."""
        try:
            disk = os.statvfs(self._directory)
        except OSError:
            return float("inf")
        return disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")

    def balance(self, headroom: int) -> None:
        """Take as much as leaves `headroom` bytes free, up to `SIZE`."""
        size = self.size()
        if (wanted := int(max(0, min(SIZE, size + self.free() - headroom)))) != size:
            self._resize(size, wanted)

    def release(self) -> None:
        if size := self.size():
            self._resize(size, 0)

    def _resize(self, size: int, wanted: int) -> None:
        with log.log_errors("the reserve of disk space was not resized", OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                if wanted < size:
                    os.ftruncate(descriptor, wanted)
                else:  # a file system that compresses would set nothing aside for zeros
                    os.pwrite(descriptor, os.urandom(wanted - size), size)
            finally:
                os.close(descriptor)
