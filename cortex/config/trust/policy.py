"""Which version of a project's policy files is in force.

The version on disk is, unless it appeared while one of the agent's commands ran. For as long as one may be running,
its host keeps a locked marker file here. Whoever finds a change and a marker, be it a dead host's, records the change
as waiting, and the accepted content stays in force for every process until `cortex trust`. A harness's command has no
host of ours, so its marker is named after a token, and lasts until that is handed in or has grown old. The user
may have declined that command, so its marker lapses when the agent goes on. Should a result come after all, what has
changed since waits after all. A change of settings that only tightens them never waits.
"""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator, Mapping

import msgspec

from cortex.config import sources
from cortex.config.paths import project_directory
from cortex.config.settings import ONLY_TIGHTEN, SCALES
from cortex.config.trust.files import SETTINGS, File, Files, Scan
from cortex.types import CortexError
from cortex.util.files import stamp

FORMAT = 1
_HELD, _NAMED, _LAPSED = "running-", "token-", "lapsed-"
_TOKEN_LIFE = 15 * 60  # seconds; longer than harnesses let a command run


class Record(msgspec.Struct):
    format: int = FORMAT
    accepted: Files = {}
    waiting: list[str] = []  # files that differ on disk
    trusted: dict[str, str] = {}  # for each reflex that may do more than read, its fingerprint


class _Versioned(msgspec.Struct):
    format: int


class AcceptedPolicy:
    """Not for several threads at once."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._directory = os.path.join(project_directory(root), "policy")
        self._path = os.path.join(self._directory, "ledger.json")
        self._marker: tuple[str, int] | None = None
        self._stored: tuple[object, Record] = (None, Record())
        self._seen: object = None
        self._others_run = False
        self.scan = Scan(root)
        self.record = Record()
        self.update()

    def is_current(self) -> bool:
        """Whether `update` has nothing to find, on disk or from other processes."""
        return not self._others_run and self.scan.is_current() and stamp(self._directory) == self._seen

    def update(self) -> None:
        self._rescan()
        # Looked for after the scan: without the directory, no command had started by then.
        if os.access(self._directory, os.F_OK):
            with self._locked():
                self._reconcile()
        else:
            self.record, self._seen, self._others_run = Record(accepted=self.scan.files), None, False

    def commands_start(self, token: str = "") -> None:
        """Without a token, they are taken to have ended when this process has."""
        if self._marker and not token:
            return
        with self._locked():
            self._reconcile()
            self._save()
            path = os.path.join(self._directory, _name(token) if token else _HELD + os.urandom(8).hex())
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
            if token:
                os.close(descriptor)
                os.utime(path)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self._directory}/{_LAPSED}{_name(token)}")
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                self._marker = path, descriptor

    def commands_end(self, token: str = "") -> None:
        """A token also ends those below it: `a` ends `a/1` and `a/2`."""
        if token:
            if os.access(self._directory, os.F_OK):
                self._release(_name(token))
        elif self._marker:
            path, descriptor = self._marker
            try:
                self._release(os.path.basename(path))
            finally:
                self._marker = None
                os.close(descriptor)

    def commands_lapse(self, below: str = "", sparing: str = "") -> None:
        """Take it that the commands below a token, or all with a token, have never run."""
        if not self._others_run:
            return
        with self._locked():
            self._reconcile()
            self._save()
            for name in os.listdir(self._directory):
                if name.startswith(_name(below) if below else _NAMED) and name != _name(sparing):
                    with open(f"{self._directory}/{_LAPSED}{name}", "wb") as file:
                        file.write(msgspec.msgpack.encode(self.record.accepted))
                    os.unlink(f"{self._directory}/{name}")

    def proposed(self) -> dict[str, File | None]:
        """The waiting files as they are on disk; None for one that was deleted."""
        return {name: self.scan.files.get(name) for name in self.record.waiting}

    def accept(self, shown: Mapping[str, File | None], trusted: Mapping[str, str]) -> None:
        """Put in force exactly what the user was shown. What has changed again since then goes on waiting."""
        with self._locked():
            self._reconcile()
            accepted = {name: file for name, file in {**self.record.accepted, **shown}.items() if file}
            waiting = [name for name in self.record.waiting if accepted.get(name) != self.scan.files.get(name)]
            self.record = Record(FORMAT, accepted, waiting, dict(trusted))
            self._save()

    def reflex_dir(self) -> str:
        """A directory that holds the accepted reflexes: the project, or a copy while a change to them waits."""
        if all(name in SETTINGS for name in self.record.waiting):
            return self.root
        digest = hashlib.sha256(msgspec.json.encode(self.record, order="sorted")).hexdigest()
        copy = os.path.join(self._directory, "copies", digest[:16])
        if not os.path.isdir(copy):
            with self._locked():
                if not os.path.isdir(copy):
                    os.rename(self._copy(f"{copy}.{os.urandom(4).hex()}"), copy)
        return copy

    def _copy(self, target: str) -> str:
        os.makedirs(target)
        write_files(target, self.record.accepted)
        # What a reflex imports or reads by a relative path is linked in, apart from what waits.
        for directory in [directory.removeprefix(target) for directory, _, _ in os.walk(target)]:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in (f"{directory}/{entry}" for entry in os.listdir(self.root + directory)):
                    waits = any(f"/{other}/".startswith(f"{name}/") for other in self.record.waiting)
                    if not waits and not os.path.lexists(target + name):
                        os.symlink(self.root + name, target + name)
        return target

    def _release(self, prefix: str) -> None:
        with self._locked():
            self._revive(prefix)
            self._reconcile()
            if self.record.waiting:
                self._save()
            for name in os.listdir(self._directory):
                if name.removeprefix(_LAPSED).startswith(prefix):
                    os.unlink(os.path.join(self._directory, name))

    def _revive(self, marker: str) -> None:
        """A lapsed command did run, so the policy from before its lapse is the accepted one again."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            with open(lapsed := f"{self._directory}/{_LAPSED}{marker}", "rb") as file:
                earlier = msgspec.msgpack.decode(file.read(), type=Files)
            os.rename(lapsed, path := f"{self._directory}/{marker}")
            os.utime(path)
            self.record = msgspec.structs.replace(self._read(), accepted=earlier)
            self._save()

    def _rescan(self) -> None:
        if not self.scan.is_current():
            self.scan = Scan(self.root)

    def _reconcile(self) -> None:
        self._seen = stamp(self._directory)
        own = self._marker and self._marker[0]
        names = os.listdir(self._directory)
        markers = [f"{self._directory}/{name}" for name in names if name.startswith((_HELD, _NAMED))]
        lapsed = [f"{self._directory}/{name}" for name in names if name.startswith(_LAPSED)]
        dead = [path for path in markers if path != own and not _is_live(path)]
        self._others_run = any(path != own and path not in dead for path in markers)
        self._rescan()
        stored, disk = self._read(), self.scan.files
        suspects = {*stored.accepted, *disk} if markers else stored.waiting
        changed = sorted(name for name in suspects if stored.accepted.get(name) != disk.get(name))
        waiting = [
            name
            for name in changed
            if not _only_tightens(self.root, name, stored.accepted.get(name), disk.get(name))
            and (name in stored.waiting or not _came_after(f"{self.root}/{name}", markers))
        ]
        accepted = {name: file for name, file in disk.items() if name not in waiting}
        accepted |= {name: stored.accepted[name] for name in waiting if name in stored.accepted}
        self.record = Record(FORMAT, accepted, waiting, stored.trusted)
        # Inside a confined command the directory is read-only. The markers then stay, for the next process to act on.
        with contextlib.suppress(OSError):
            if waiting != stored.waiting or waiting != changed:
                self._save()
            for path in dead + [path for path in lapsed if not _is_live(path)]:
                os.unlink(path)

    def _read(self) -> Record:
        if (now := stamp(self._path)) is None:
            self._stored = (None, Record())
        elif now != self._stored[0]:
            with open(self._path, "rb") as file:
                content = file.read()
            try:
                if msgspec.json.decode(content, type=_Versioned).format > FORMAT:
                    raise CortexError(f"{self._path} was written by a newer Cortex; upgrade to use it")
                self._stored = (now, msgspec.json.decode(content, type=Record))
            except msgspec.DecodeError as error:
                raise CortexError(f"{self._path}: {error}; check the project's policy files, and delete it") from None
        return self._stored[1]

    def _save(self) -> None:
        if self.record != self._stored[1]:
            with open(f"{self._path}.draft", "wb") as file:
                file.write(msgspec.json.encode(self.record))
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self._path)
            self._stored = (object(), self.record)
            if not self.record.waiting and os.path.isdir(copies := os.path.join(self._directory, "copies")):
                import shutil  # slow to import, and seldom needed

                shutil.rmtree(copies, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            if not os.access(self._directory, os.F_OK):
                os.makedirs(os.path.dirname(self._directory), mode=0o700, exist_ok=True)
                os.makedirs(self._directory, mode=0o700, exist_ok=True)
            descriptor = os.open(self._directory, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may share the descriptor
                os.close(descriptor)
        except OSError as error:
            raise CortexError(f"{self._directory} cannot be used: {error.strerror}") from None


def write_files(directory: str, files: Files) -> None:
    """Make new files; one that exists is an error."""
    for name, file in files.items():
        path = os.path.join(directory, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.executable else 0o666), "wb"
        ) as new:
            new.write(file.content)


def _name(token: str) -> str:
    parts = token.encode("utf-8", "replace").split(b"/", 3)
    return _NAMED + "-".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)


def _only_tightens(root: str, name: str, old: File | None, new: File | None) -> bool:
    """A new regular expression or a flood of patterns does not count: a hook that is slow lets the call through."""
    if name not in SETTINGS or new is None or len(new.content) > 1 << 14:
        return False
    try:
        before, after = (sources.from_file(f"{root}/{name}", file.content) if file else {} for file in (old, new))
    except CortexError:
        return False

    def is_tighter(key: str) -> bool:
        if key not in ONLY_TIGHTEN:
            return key in SCALES and after.get(key) == SCALES[key][-1]
        had, has = set(before.get(key, ())), set(after.get(key, ()))
        return had <= has and not any(item.startswith("re:") for item in has - had)

    return before != after and all(is_tighter(key) for key in before | after if before.get(key) != after.get(key))


def _came_after(path: str, markers: list[str]) -> bool:
    """Whether a file was changed when all of these had grown old, though nobody had been there to see it."""
    if not (os.path.exists(path) and all(os.path.basename(marker).startswith(_NAMED) for marker in markers)):
        return False
    return all(os.stat(path).st_ctime > os.stat(marker).st_mtime + _TOKEN_LIFE for marker in markers)


def _is_live(marker: str) -> bool:
    if not os.path.basename(marker).startswith(_HELD):
        return time.time() - os.stat(marker).st_mtime < _TOKEN_LIFE
    with open(marker, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
