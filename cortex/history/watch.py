"""Tell a scan which directories are as the previous scan left them, so that it can skip them. Linux only.

Events only choose where to look: what has changed is still decided by `lstat`, and the snapshot is the one that a full
scan would take. Each directory has a watch, which is set before it is read. So has each file, because a directory hears
nothing of a link that is made to one of its files, nor of a write through that link.

    Where events cannot be trusted                              What the scan looks at
    a queue has overflowed                                      everything
    a file system that is not known to be local                 everything, since there is no watch
    a mount point, or a directory for which no watch is left    all below it, each time
    a directory that is new, moved or replaced                  all below it, once
    a directory that has become ignored, or no longer is        the same
    a large ignored directory                                   its top, each time, since a rule may have changed
    a file with several links, or that is mapped as shared      its directory, each time
    a file that has changed, and so may be another one          its directory, once more
"""

import os
import stat

from cortex.config.projects.places import mount_types
from cortex.config.zones import inside, inside_any
from cortex.history import snapshots
from cortex.history.snapshots import Directory
from cortex.history.versions import with_parents
from cortex.util import file_events, log
from cortex.util.file_events import ATTRIBUTES, ENTRIES, WRITTEN, Fanotify, Inotify
from cortex.util.mappings import SharedMappings


class TreeWatch:
    """`tops` are the workspace and its git directory if that lies outside. Raises OSError if it cannot be watched.

    A scan calls `begin`, and then `enter` for each directory that is not `is_quiet`. Its first scan is a full one.
    """

    def __init__(self, tops: list[str]) -> None:
        self._tops, self._mounts = tops, _mounts_around(tops)
        if not (self._mounts and file_events.reports_all_changes(tops[0])):
            raise OSError(f"{tops[0]} is not known to be on a local file system")
        self._room = file_events.spare_watches("inotify")
        if not self._room:
            raise OSError("the user's other programs need the remaining watches")
        self._inotify = Inotify()
        self._file_queue: Inotify | Fanotify = self._inotify
        if file_room := file_events.spare_watches("fanotify"):
            with log.log_errors("files are watched by inotify too", OSError):
                self._file_queue = Fanotify(tops[0])
        self._file_room = file_room
        self._mappings = SharedMappings(tops)
        self._watches: dict[str, int] = {}
        self._directories: dict[int | bytes, str] = {}  # the reverse
        self._files: dict[int | bytes, tuple[str, str]] = {}  # the directory and the name
        self._has_lost_events = self._lacked_room = False
        # For this scan: the directories to enter, those among them with all below, and in each the files to watch anew.
        self._due: set[str] = set()
        self._doubted: set[str] = set()
        self._names: dict[str, set[str]] = {}
        self._polled: dict[str, set[str]] = {}  # the files whose watches do not suffice
        # The same for the next scan.
        self._next_names: dict[str, set[str]] = {}
        self._next_polled: dict[str, set[str]] = {}

    @property
    def is_at_limit(self) -> bool:
        """Whether the user has no watch left, for any program."""
        return self._inotify.is_at_limit or self._file_queue.is_at_limit

    def is_outdated(self) -> bool:
        """Whether a new watch should replace it. After lost events, deleted files still take up its room."""
        return (self._has_lost_events and self._lacked_room) or _mounts_around(self._tops) != self._mounts

    def begin(self) -> bool:
        """Take in the events up to now. Returns False if some were lost."""
        self._names, self._polled, self._next_names, self._next_polled = self._next_names, self._next_polled, {}, {}
        mapped = self._mappings.paths()  # first, since closing a mapping raises an event
        is_complete = self._read_events()
        self._has_lost_events |= not is_complete
        self._doubted = set()
        self._due = set(with_parents(*self._tops, *self._names, *self._polled, *map(os.path.dirname, mapped)))
        return is_complete

    def is_quiet(self, real: str) -> bool:
        """Whether nothing at or below the directory has changed since the previous scan."""
        return real not in self._due and real not in self._doubted and real in self._watches

    def doubt(self, real: str, old: Directory | None) -> None:
        """Have this scan look at all that the previous snapshot has below a directory."""
        if old and real not in self._doubted:
            self._doubted.update(os.path.normpath(path) for path, _ in snapshots.walk(old, real))

    def enter(self, real: str, old: Directory | None, *, writes: bool, files: bool) -> None:
        """Call it before looking at a directory.

        Without `writes` only its entries matter, and not what they hold. Without `files`, those get no watches.
        """
        known, names = self._watches.get(real), old.names if old and files else []
        watch = None
        if self._can_watch(real) and (known is not None or self._has_room(1, len(names))):
            watch = self._inotify.add_directory(real, ENTRIES | ATTRIBUTES | (WRITTEN if writes else 0))
        if watch is None or watch != known:
            self.doubt(real, old)
            self._remove(real)
        if watch is None:
            self.revisit(real)
            return
        if watch != known:
            self._watches.pop(self._directories.get(watch, ""), None)  # it has been moved here
            self._watches[real], self._directories[watch] = watch, real
            self._names.setdefault(real, set()).update(names)
        if files:
            named = self._names.get(real, set())
            polled = self._polled.get(real, set()) - named | {name for name in named if not self._add_file(real, name)}
            self._next_polled.update({real: polled} if polled else {})

    def revisit(self, real: str, *names: str) -> None:
        """Have the next scan look at a directory, and set watches on these files in it."""
        self._next_names.setdefault(real, set()).update(names)

    def close(self) -> None:
        self._inotify.close()
        self._file_queue.close()

    def _read_events(self) -> bool:
        is_complete, moved = True, set()
        for queue in {self._inotify, self._file_queue}:
            for key, mask, name in queue.events():
                if (directory := self._directories.get(key)) is not None:
                    names = self._names.setdefault(directory, set())
                    if mask & file_events.IGNORED:
                        del self._watches[self._directories.pop(key)]
                    elif name and mask & file_events.IS_DIRECTORY:
                        self._names.setdefault(f"{directory}/{name}", set())
                        if mask & file_events.MOVED_FROM:
                            moved.add(f"{directory}/{name}/")
                    elif name:
                        names.add(name)
                elif file := self._files.get(key):
                    self._names.setdefault(file[0], set()).add(file[1])
                    if mask & file_events.DELETED_SELF:
                        del self._files[key]
                elif mask & file_events.OVERFLOW or (queue is not self._inotify):  # or the file is not known
                    is_complete = False
        if moved:  # they may have left the workspace
            self._remove_below(tuple(moved))
        return is_complete

    def _remove_below(self, prefixes: tuple[str, ...]) -> None:
        for real in [one for one in self._watches if f"{one}/".startswith(prefixes)]:
            self._remove(real)

    def _add_file(self, real: str, name: str) -> bool:
        """Returns whether events will tell of its changes."""
        try:
            status = os.lstat(path := f"{real}/{name}")
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        if stat.S_ISDIR(status.st_mode):
            return True
        if path in self._mounts or not self._has_room(0, 1) or (key := self._file_queue.add_file(path)) is None:
            return False
        self._files[key] = real, name
        return status.st_nlink == 1

    def _remove(self, real: str) -> None:
        if (watch := self._watches.pop(real, None)) is not None:
            del self._directories[watch]
            self._inotify.remove(watch)

    def _can_watch(self, real: str) -> bool:
        """Only its parent's watch tells that a directory is still the same one."""
        if real in self._tops:
            return file_events.reports_all_changes(real)
        return os.path.dirname(real) in self._watches and real not in self._mounts

    def _has_room(self, directories: int, files: int) -> bool:
        directories, files = directories + len(self._watches), files + len(self._files)
        if self._file_queue is self._inotify:
            fits = directories + files <= self._room
        else:
            fits = directories <= self._room and files <= self._file_room
        self._lacked_room |= not fits
        return fits


def _mounts_around(tops: list[str]) -> dict[str, str]:
    """The type of each file system that is mounted above or inside these directories."""
    return {
        point: kind
        for point, kind in mount_types().items()
        if inside_any(point, tops) or any(inside(top, point) for top in tops)
    }
